"""Test images are never trained on, and labels never guessed wrongly, however things are named."""

import io
import itertools
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from made import read, save_folders, save_npz, stripes
from PIL import Image

from avidity.data.sources import open_source
from avidity.errors import AvidityError
from avidity.settings import DataSettings

X, Y = stripes(12, size=(6, 6))


def png(image):
    Image.fromarray(image).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def write_table(path, columns, rows=range(12)):
    """Each column is given as cells between commas, which repeat."""
    cells = {
        name: list(itertools.islice(itertools.cycle(text.split(",")), len(rows))) for name, text in columns.items()
    }
    if path.suffix == ".parquet":
        pq.write_table(pa.table({"image": [png(X[row]) for row in rows], **cells}), path)
        return path
    for row in rows:
        (path.parent / f"{row}.png").write_bytes(png(X[row]))
    lines = zip([f"{row}.png" for row in rows], *cells.values(), strict=True)
    path.write_text("\n".join(map(",".join, [["file", *cells], *lines])))
    return path


def sizes(path):
    return {part: len(load().labels) for part, load in open_source(str(path), DataSettings()).items()}


@pytest.mark.parametrize("name", ["all.csv", "all.parquet", "train-00000-of-00001.parquet"])
@pytest.mark.parametrize(
    ("columns", "validation"),
    [
        ({"set": "train,train,dev,test"}, 3),
        ({"Usage": "Training,Training,PublicTest,PrivateTest"}, 0),
        ({"kind": "TRAIN,trainval,Hold-out,held out"}, 0),
        ({"kind": "train,train,eval,eval"}, 0),
        ({"kind": "train,train,eval,test"}, 3),
        ({"kind": "train,train,dev,eval"}, 3),
        ({"kind": "trainset,trainset,testset,testset"}, 0),
        ({"kind": "seg_train,seg_train,seg_test,seg_test"}, 0),
        ({"kind": "train,train,test_seen,test_unseen"}, 0),
        ({"is_test": "0,False,1,True"}, 0),
        ({"isTrain": "yes,yes,no,no"}, 0),
        ({"is_training_image": "1,1,0,0"}, 0),
        ({"train": "1,1,0,0"}, 0),
        ({"holdout": ",,x,x"}, 0),
        ({"split": "train", "test": "0,0,1,1"}, 0),
        ({"split": "train,train,test,test", "test": "0,1", "label": "a,b,c"}, 0),
        ({"is_valid": "0,0,1,0", "is_test": "0,0,0,1"}, 3),
        ({"split": "train,train,val,test", "is_train": "1,1,0,0", "set": "train"}, 3),
    ],
)
def test_a_table_s_parts_are_obeyed_however_they_are_spelled(tmp_path, name, columns, validation):
    path = write_table(tmp_path / name, {"species": "a,b,c"} | columns)
    assert sizes(path) == {"train": 6, "test": 6 - validation} | ({"val": validation} if validation else {})
    assert np.array_equal(read(path).store.pixels[:6], X[[0, 1, 4, 5, 8, 9]])
    assert len(read(path).labels) == 6 + validation


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"kind": "train,test,tarin" + ",train" * 9}, "Line 4 .* 'tarin' under kind"),
        ({"kind": "train,test,other,other,other,other"}, "Line 4 .* 'other'"),
        ({"set": "train,tset"}, "Line 3 .* 'tset'"),
        ({"set": "train,not train"}, "Line 3 .* 'not train'"),
        ({"train/test": "0,1"}, "Line 2 .* '0'"),
        ({"set": "train,"}, "Line 3 .* nothing under set"),
        ({"kind": "test,,,"}, "Line 3 .* nothing under kind"),
        ({"fold": "test,0,1,2"}, "Line 3 .* '0'"),
        ({"is_test": "0,1,ture"}, "Line 4 .* Write 1 or 0"),
        ({"is_test": "0,1,"}, "Line 4 .* nothing under is_test"),
        ({"split": "train,train,test", "is_test": "0,1,1"}, "Line 3 .* different parts"),
    ],
)
def test_a_row_whose_part_is_unclear_is_named(tmp_path, columns, message):
    with pytest.raises(AvidityError, match=message):
        read(write_table(tmp_path / "all.csv", {"label": "a,b,c"} | columns))


@pytest.mark.parametrize(
    "columns",
    [
        {"mode": "train,train,bus"},
        {"object": "train,test tube,car"},
        {"word": "train,test,cat,dog,fox,owl"},
        {"group": "test,control"},
        {"stage": "egg,development"},
        {"status": "valid,"},
        {"notes": "taken on a train,failed the test,"},
        {"fold": "0,1,2"},
        {"test": "PCR,antigen"},
        {"test": "0,1,2"},
        {"test_passed": "0,1"},
        {"is_valid": "1,1,1,0"},
        {"bus": "1,0,0", "car": "0,1,0", "train": "0,0,1"},
        {"label": "train,test"},
    ],
)
def test_an_ordinary_column_may_hold_the_name_of_a_part(tmp_path, columns):
    assert sizes(write_table(tmp_path / "all.csv", {"label": "a,b,c"} | columns)) == {"train": 12}


@pytest.mark.parametrize(
    "columns",
    [
        {"x": "1,2", "y": "3,4", "species": "a,b"},
        {"y": "3,4", "species": "a,b"},
        {"X": "1,2", "Y": "3,4"},
        {"class": "Aves,Insecta", "genus": "a,b"},
        {"patient_id": "P1,P2", "split": "train"},
        {"fold": "0,1"},
        {"is_test": "0,1"},
    ],
)
def test_a_doubtful_label_column_is_asked_for(tmp_path, columns):
    with pytest.raises(AvidityError, match="--label"):
        read(write_table(tmp_path / "all.csv", columns))


@pytest.mark.parametrize(
    ("columns", "label"),
    [
        ({"y": "a,b"}, None),
        ({"y": "a,b", "patient": "1,2,3"}, None),
        ({"x": "1,2", "y": "3,4", "class": "a,b"}, None),
        ({"category": "train,train,test", "species": "a,b"}, None),
        ({"valid": "a,b"}, None),
        ({"Y": "3,4", "y": "a,b"}, "y"),
    ],
)
def test_a_clear_label_column_is_found(tmp_path, columns, label):
    assert read(write_table(tmp_path / "all.csv", columns), data={"label": label}).classes == ("a", "b")


def test_na_is_a_missing_label_among_numbers_and_a_class_among_words(tmp_path):
    assert read(write_table(tmp_path / "all.csv", {"label": "EU,NA"})).classes == ("EU", "NA")
    with pytest.raises(AvidityError, match=r"Line 4 .* has no label"):
        read(write_table(tmp_path / "all.csv", {"label": "0,1,NA"}))


def test_no_other_column_stands_in_for_lists_of_labels(tmp_path):
    columns = {"image": list(map(png, X)), "labels": [[0, 1]] * 12, "camera": ["a", "b"] * 6}
    pq.write_table(pa.table(columns), tmp_path / "all.parquet")
    with pytest.raises(AvidityError, match="lists or records under labels"):
        read(tmp_path / "all.parquet")


@pytest.mark.parametrize(
    "names", [("trainset", "devset", "testset"), ("Training", "dev", "PrivateTest"), ("train", "eval", "holdout")]
)
def test_folders_shards_and_arrays_share_the_names_of_parts(tmp_path, names):
    arrays = {}
    (tmp_path / "shards").mkdir()
    for name, rows in zip(names, (range(6), range(6, 10), range(10, 12)), strict=True):
        save_folders(tmp_path / "folders" / name, X[rows], Y[rows])
        write_table(tmp_path / "shards" / f"{name}-0.parquet", {"label": "a,b"}, rows)
        arrays |= {f"x_{name}": X[rows], f"y_{name}": Y[rows]}
    archive = shutil.make_archive(tmp_path / "data", "zip", tmp_path, "folders")
    for path in (tmp_path / "folders", tmp_path / "shards", archive, save_npz(tmp_path / "data.npz", **arrays)):
        assert sizes(path) == {"train": 6, "val": 4, "test": 2}


def test_a_shard_whose_column_says_test_is_not_trained_on(tmp_path):
    for name in ("train", "val"):
        write_table(tmp_path / f"{name}.parquet", {"label": "a,b", "split": "test"})
    with pytest.raises(AvidityError, match="assigns its rows to test"):
        read(tmp_path)


def test_arrays_of_images_that_are_not_read_are_named(tmp_path):
    data = read(save_npz(tmp_path / "data.npz", x_train=X, y_train=Y, x_tset=X, y_tset=Y))
    assert "are not read: x_tset" in data.record.notes[0]


@pytest.mark.parametrize("part", [".", "train"])
@pytest.mark.parametrize(
    "name", ["test1", "Test 2", "testA", "testset", "test_images", "PublicTest", "holdout", "val2017", "eval", "a/test"]
)
def test_test_images_among_the_classes_are_refused(tmp_path, part, name):
    save_folders(tmp_path / part, X, Y, ("a", "b", name))
    with pytest.raises(AvidityError, match="meant for testing"):
        read(tmp_path)


@pytest.mark.parametrize(
    "names",
    [
        *(("a", "b", name) for name in ("unlabeled", "Unlabelled images", "to_predict", "toPredict", "to-label")),
        ("train/a", "train/b", "train/unlabeled"),
        ("seg_train/a", "seg_train/b", "seg_pred/seg_pred"),
    ],
)
def test_images_without_labels_are_left_out(tmp_path, names):
    data = read(save_folders(tmp_path, X, Y, names))
    assert (data.classes, len(data.labels)) == (("a", "b"), 8)
    assert "without labels" in data.record.notes[0]


@pytest.mark.parametrize(
    "names",
    [
        ("contest", "protest", "testis"),
        ("bus", "test_tube", "train"),
        ("Dev", "Eva", "Valerie"),
        ("invalid", "unknown", "valid"),
        ("labeled", "predator", "unlabeled"),
        ("a/test1", "b/test2", "c/test1"),
    ],
)
def test_real_classes_may_look_like_parts(tmp_path, names):
    assert read(save_folders(tmp_path, X, Y, names)).classes == tuple(name.split("/")[0] for name in names)


def test_a_class_called_test_is_one_if_every_part_has_it(tmp_path):
    for part in ("train", "test"):
        save_folders(tmp_path / part, X, Y, ("blank", "control", "test"))
    assert read(tmp_path).classes == ("blank", "control", "test")
