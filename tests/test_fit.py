import shutil
import time

import numpy as np
import pytest
import tifffile
from made import answers, evaluate, run_fit, save_folders, save_npz, stripes
from sklearn.datasets import load_digits

from avidity.errors import AvidityError
from avidity.fit import fit
from avidity.inference import predict
from avidity.progress import Observer
from avidity.settings import resolve_settings

DIGITS = load_digits()


def delivered(run):
    return {path.name: path.read_bytes() for path in [run / "model.json", *run.glob("weights/*")]}


def test_the_expected_accuracy_agrees_with_the_test_part(tmp_path, device):
    order = np.random.default_rng(0).permutation(len(DIGITS.target))
    x, y = DIGITS.images[order], DIGITS.target[order]
    data = save_npz(tmp_path / "data.npz", x_train=x[:600], y_train=y[:600], x_test=x[600:], y_test=y[600:])
    summary = run_fit(data, tmp_path / "run", steps=300, device=device)
    evaluation = evaluate(tmp_path / "run", data, device)
    low, high = summary.expected_accuracy_interval
    assert (evaluation.images, evaluation.part) == (1197, "test")
    assert 0.9 < low < evaluation.accuracy < high
    assert evaluation.ece < 0.05
    assert not (summary.at_chance or evaluation.at_chance)
    assert evaluate(tmp_path / "run", data, "cpu").nll == pytest.approx(evaluation.nll, abs=1e-3)


def test_shuffled_labels_are_expected_at_chance(tmp_path):
    labels = np.random.default_rng(0).permutation(np.arange(400) % 2)
    data = save_npz(tmp_path / "data.npz", x_train=DIGITS.images[:400], y_train=labels)
    summary = run_fit(data, tmp_path / "run", steps=600, search={"share": 0.4}, training={"batch_size": 16})
    assert summary.generations > 1
    assert summary.at_chance
    assert summary.expected_accuracy_interval[0] < 0.5 < summary.expected_accuracy_interval[1]


def test_a_seed_and_steps_repeat_whatever_the_test_part_holds(tmp_path, device):
    x, y = stripes(60, size=(8, 8))
    for name, seed, test in (("a", 1, x), ("b", 1, np.array([None])), ("c", 2, x)):
        data = save_npz(tmp_path / f"{name}.npz", x_train=x, y_train=y, x_test=test, y_test=y)
        run_fit(data, tmp_path / name, steps=120, seed=seed, search={"share": 0.4}, device=device)
    assert delivered(tmp_path / "a") == delivered(tmp_path / "b") != delivered(tmp_path / "c")


@pytest.mark.parametrize(
    ("count", "size", "bands", "steps"), [(4, (9, 9), 1, 30), (30, (1, 40), 2, 30), (30, (5, 70), 11, 1)]
)
def test_odd_data_and_tiny_budgets_still_give_a_model(tmp_path, count, size, bands, steps):
    images, labels = stripes(count, size, bands)
    data = save_npz(tmp_path / "data.npz", x_train=images, y_train=np.array([-5, 10, 70])[labels])
    run_fit(data, tmp_path / "run", steps=steps)
    np.save(tmp_path / "new.npy", images)
    (predictions,) = predict(tmp_path / "run", [tmp_path / "new.npy"])
    assert predictions.target.names == (-5, 10, 70)
    assert np.allclose(predictions.predictions.sum(1), np.ones(count))


def test_a_limit_too_short_to_read_is_refused_with_the_time_needed(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 100.0)
    with pytest.raises(AvidityError, match=r"20s is too short.* takes about 3\d\.\ds. Use --time \d+s"):
        fit(str(photos), tmp_path / "run", resolve_settings(time=20), Observer(), lambda: 30)
    assert not (tmp_path / "run").exists()


def test_files_and_arrays_get_the_same_answers_from_a_moved_run(photo_run, tmp_path):
    moved, (images, labels) = shutil.copytree(photo_run, tmp_path / "moved"), stripes(6, size=(24, 30), seed=5)
    save_folders(tmp_path / "new", images, labels * 0)
    np.save(tmp_path / "new.npy", images)
    from_files, from_array = np.split(answers(moved, tmp_path / "new", tmp_path / "new.npy"), 2)
    assert np.allclose(from_files, from_array, atol=1e-5)


@pytest.mark.parametrize(
    ("array", "message"), [(stripes(6)[0] / 255, "Scale them"), (stripes(6, bands=5)[0], r"5 band\(s\)")]
)
def test_arrays_unlike_the_training_images_are_refused(photo_run, tmp_path, array, message):
    np.save(tmp_path / "new.npy", array)
    with pytest.raises(AvidityError, match=message):
        answers(photo_run, tmp_path / "new.npy")


def test_image_files_are_refused_by_a_model_of_arrays_from_zero_to_one(photos, tmp_path):
    images, labels = stripes(30)
    run_fit(save_npz(tmp_path / "data.npz", x_train=images / 255, y_train=labels), tmp_path / "run", steps=1)
    with pytest.raises(AvidityError, match="Scale them"):
        answers(tmp_path / "run", photos / "test")


def test_evaluate_matches_classes_by_name_and_uses_everything_without_a_test_part(photos, photo_run, tmp_path):
    shutil.copytree(photos / "test" / "[bold]é", tmp_path / "[bold]é")
    evaluation = evaluate(photo_run, str(tmp_path))
    assert (evaluation.images, evaluation.part, evaluation.accuracy) == (10, "all", 1)
    shutil.copytree(photos / "test" / "-1", tmp_path / "stranger")
    with pytest.raises(AvidityError, match="training did not: stranger"):
        evaluate(photo_run, str(tmp_path))


@pytest.mark.parametrize(("metric", "least_recall"), [("accuracy", 0.5), ("balanced-accuracy", 0.8)])
def test_a_class_twenty_times_rarer_is_learned(tmp_path, metric, least_recall):
    x, y = DIGITS.images, (DIGITS.target == 8).astype(int)
    common, rare = np.flatnonzero(y == 0), np.flatnonzero(y == 1)
    train, test = np.r_[common[::2][:600], rare[::2][:30]], np.r_[common[1::2], rare[1::2]]
    data = save_npz(tmp_path / "data.npz", x_train=x[train], y_train=y[train], x_test=x[test], y_test=y[test])
    run_fit(data, tmp_path / "run", steps=200, metric=metric)
    common, rare = evaluate(tmp_path / "run", data).classes
    assert (common["recall"] > 0.9, rare["recall"] > least_recall, rare["images"]) == (True, True, 87)


def test_no_member_trains_on_the_validation_part(tmp_path):
    x, y = stripes(90)
    for name, labels in (("a", y[60:]), ("b", y[60:][::-1])):
        data = save_npz(tmp_path / f"{name}.npz", x_train=x[:60], y_train=y[:60], x_val=x[60:], y_val=labels)
        run_fit(data, tmp_path / name, steps=100)
    assert delivered(tmp_path / "a") | {"model.json": ""} == delivered(tmp_path / "b") | {"model.json": ""}


def test_one_dark_float_file_is_answered_but_a_folder_on_another_scale_is_refused(tmp_path):
    images, labels = stripes(30, bands=1)
    run_fit(save_npz(tmp_path / "data.npz", x_train=images * 1.0, y_train=labels), tmp_path / "run", steps=1)
    for name, scales in (("dark", [0.001, 1, 1]), ("rescaled", [0.001] * 3)):
        (tmp_path / name).mkdir()
        for row, scale in enumerate(scales):
            tifffile.imwrite(tmp_path / name / f"{row}.tif", images[row, ..., 0] * np.float32(scale))
    assert len(answers(tmp_path / "run", tmp_path / "dark")) == 3
    with pytest.raises(AvidityError, match="Scale them"):
        answers(tmp_path / "run", tmp_path / "rescaled")
