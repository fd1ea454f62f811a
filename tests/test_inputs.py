"""What predict makes of its inputs."""

import json
import shutil

import numpy as np
import pytest
import torch
from made import stripes
from PIL import Image

import avidity
from avidity.cli.output import print_predictions
from avidity.data.arrays import one_or_many
from avidity.data.images import Canvas
from avidity.inference import predict

X, Y = stripes(6)


@pytest.mark.parametrize("form", ["array", "tensor", "first", "list", "grey", "larger", "npy"])
def test_one_image_gets_one_answer(photo_run, tmp_path, form):
    np.save(tmp_path / "one.npy", X[1])
    given = {
        "array": X[1],
        "tensor": torch.from_numpy(X[1]),
        "first": torch.from_numpy(X[1]).permute(2, 0, 1),
        "list": X[1].tolist(),
        "grey": X[1, ..., 0],
        "larger": X[1].repeat(3, 0).repeat(2, 1),
        "npy": tmp_path / "one.npy",
    }[form]
    assert avidity.load(photo_run).predict(given).tolist() == ["[bold]é"]


@pytest.mark.parametrize(
    ("shape", "canvas", "read_as"),
    [
        ((20, 12, 12), (12, 12, 3), (20, 12, 12, 1)),
        ((3, 12, 12), (12, 12, 1), (3, 12, 12, 1)),
        ((50, 40, 3), (40, 3, 1), (50, 40, 3, 1)),
        ((64, 64, 13), (12, 12, 3), (1, 64, 64, 13)),
        ((13, 20, 20), (13, 13, 13), (1, 20, 20, 13)),
        ((3, 3, 3), (3, 3, 3), (1, 3, 3, 3)),
    ],
)
def test_the_training_images_tell_one_image_from_a_stack(shape, canvas, read_as):
    assert one_or_many(np.zeros(shape), "X", Canvas(*canvas, "uint8")).pixels().shape == read_as


@pytest.mark.parametrize("width", [432, 30_000])
def test_flattened_images_are_not_taken_for_one(photo_run, width):
    with pytest.raises(avidity.AvidityError, match="flattened"):
        avidity.load(photo_run).predict(np.zeros((6, width), np.uint8))


@pytest.mark.parametrize(("shape", "count"), [((6, 40), 6), ((40,), 1), ((6, 1, 40), 6)])
def test_each_row_is_a_signal_for_a_model_of_signals(shape, count):
    assert one_or_many(np.zeros(shape), "X", Canvas(1, 40, 1, "float32")).pixels().shape == (count, 1, 40, 1)


@pytest.mark.parametrize("gap", [float("nan"), np.float32("nan"), None])
def test_a_missing_label_or_group_is_refused(photo_run, gap):
    model, names = avidity.ImageClassifier(steps=1, pretrained=False), ["cat", "dog", gap, "cat", "dog", "cat"]
    for call in (
        lambda: model.fit(X, names),
        lambda: model.fit(list(zip(X, names, strict=True))),
        lambda: model.fit(X, Y, groups=names),
        lambda: model.fit(X, Y, groups=np.array([1, 1, gap, 2, 2, 3])),
        lambda: avidity.load(photo_run).score(X, names),
    ):
        with pytest.raises(avidity.AvidityError, match=r"(Label|Group) 2 of \w+ is missing"):
            call()


def test_every_input_gets_a_row_or_a_message(photo_run, tmp_path, capsys):
    Image.fromarray(X[0]).save(good := tmp_path / "good.png")
    (tmp_path / "folder" / "inner").mkdir(parents=True)
    (tmp_path / "empty").mkdir()
    shutil.copy(good, tmp_path / "folder")
    shutil.copy(good, tmp_path / "folder" / "inner" / "scan.0001")
    partly = X[:3].astype(np.float32)
    partly[0, 0, 0], partly[2, 0, 0] = np.nan, -9999
    for name, array in {"unit": X / 255, "bands": X[..., :2], "partly": partly, "cut": X, "text": ["a"]}.items():
        np.save(tmp_path / f"{name}.npy", array)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "cut.npy").read_bytes()[:200])
    for name in ("junk.npy", "junk.zip", "junk.csv", "junk.parquet", "junk.npz"):
        (tmp_path / name).write_text("junk")
    bad = ["gone.png", "empty", *(path.name for path in tmp_path.glob("*.*") if path != good)]
    inputs = [tmp_path / "folder", *(tmp_path / name for name in bad), good]
    assert print_predictions(predict(photo_run, inputs), proba=False, as_json=True) >= len(bad)
    out, err = capsys.readouterr()
    answered = [tmp_path / "folder" / "good.png", tmp_path / "partly.npy[1]", good]
    assert [row["input"] for row in json.loads(out)] == list(map(str, answered))
    assert not [name for name in [*bad, "scan.0001", "partly.npy[0]", "partly.npy[2]"] if name not in err]


def test_other_files_in_a_folder_are_named_but_are_no_error(photo_run, tmp_path, capsys):
    Image.fromarray(X[0]).save(tmp_path / "good.png")
    (tmp_path / "LICENSE").write_text("free")
    assert print_predictions(predict(photo_run, [tmp_path]), proba=False, as_json=False) == 0
    assert "LICENSE" in capsys.readouterr().err
    with pytest.warns(UserWarning, match="LICENSE"):
        assert len(avidity.load(photo_run).predict(tmp_path)) == 1
