import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made import read, save_folders, save_npz, stripes

from avidity.data.folds import NEVER_HELD_OUT, assign_folds
from avidity.errors import AvidityError


@given(st.lists(st.integers(1, 30), min_size=1, max_size=6), st.integers(2, 8), st.integers(0, 99))
def test_folds_are_stratified_and_keep_groups_whole(group_counts, count, seed):
    group_labels = np.repeat(np.arange(len(group_counts) + 1), [2, *group_counts])
    groups = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(group_labels)), 3))
    labels = group_labels[groups]
    folds = assign_folds(labels, groups, count, seed)
    assert all(len(set(folds[groups == group])) == 1 for group in groups)
    for fold in range(folds.max() + 1):
        assert (folds == fold).any()
        assert set(labels[folds != fold]) == set(labels)
    for label in set(labels[folds != NEVER_HELD_OUT]):
        assert np.ptp(np.bincount(folds[labels == label], minlength=folds.max() + 1)) <= 3


def test_copies_of_an_image_share_a_fold(tmp_path):
    images, labels = stripes(60)
    data = read(save_npz(tmp_path / "d.npz", x_train=np.tile(images, (2, 1, 1, 1)), y_train=np.tile(labels, 2)))
    assert np.array_equal(data.folds[:60], data.folds[60:])


def test_a_validation_part_is_a_fold_less_its_copies_of_training_images(tmp_path):
    x, y = stripes(100)
    data = read(save_npz(tmp_path / "d.npz", x_train=x[:60], y_train=y[:60], x_val=x[55:], y_val=y[55:]))
    assert data.has_validation_part
    assert (len(data.split(0).training), data.fold_count) == (65, 1)
    assert data.split(0).scoring.tolist() == list(range(65, 105))


def test_a_tiny_validation_part_joins_training(tmp_path):
    x, y = stripes(66)
    data = read(save_npz(tmp_path / "d.npz", x_train=x[:60], y_train=y[:60], x_val=x[60:], y_val=y[60:]))
    assert (data.has_validation_part, data.fold_count, len(data.labels)) == (False, 5, 66)
    assert "joins training" in data.record.notes[0]


def folds_per_group(data, groups):
    return max(len(set(data.folds[groups == group])) for group in set(groups))


@pytest.fixture
def patients(tmp_path):
    """Ten patients, each with two images of every class."""
    (images, labels), lines = stripes(60), ["file,label,Patient ID"]
    for patient in range(10):
        own, names = slice(6 * patient, 6 * patient + 6), [f"{name}/p{patient}" for name in "abc"]
        save_folders(tmp_path / "images", images[own], labels[own], names)
        lines += [f"images/{names[y]}/{row:03}.png,{y},{patient}" for row, y in enumerate(labels[own])]
    (tmp_path / "table.csv").write_text("\n".join(lines))
    save_npz(tmp_path / "arrays.npz", x_train=images, y_train=labels, patient_train=np.arange(60) // 6)
    return tmp_path


@pytest.mark.parametrize(
    ("source", "group"), [("table.csv", "patient_id"), ("table.csv", r"p\d+"), ("arrays.npz", "patient")]
)
def test_a_group_stays_in_one_fold(patients, source, group):
    assert folds_per_group(read(patients / source, data={"auto_group": False}), np.arange(60) // 6) > 1
    data = read(patients / source, data={"group": group})
    assert (folds_per_group(data, np.arange(60) // 6), data.fold_count) == (1, 5)


def test_folders_inside_classes_get_a_hint_that_works(patients):
    for folder in patients.glob("images/*/p*"):
        folder.rename(folder.with_name("abcdefghij"[int(folder.name[1])]))
    (hint,) = read(patients / "images").record.notes
    data = read(patients / "images", data={"group": hint.split("'")[1]})
    assert (folds_per_group(data, np.arange(60) // 2 % 10), data.record.notes) == (1, [])


@pytest.mark.parametrize(
    ("source", "group", "message"),
    [
        ("table.csv", "patinet", "does not match images/a/p0/000.png. The columns are: label, Patient ID"),
        ("images", "(", "neither a column nor a regular expression"),
        ("arrays.npz", "site", "site_train"),
        ("table.csv", "label", "two different groups"),
    ],
)
def test_a_group_that_cannot_work_is_explained(patients, source, group, message):
    with pytest.raises(AvidityError, match=message):
        read(patients / source, data={"group": group})


@given(st.integers(0, 999))
def test_every_fold_leaves_every_class_to_train_on_when_groups_mix_classes(seed):
    rng = np.random.default_rng(seed)
    groups, labels = np.arange(120) // 6, np.concatenate([rng.integers(3, size=114), [3, 3, 4, 5, 5, 5]])
    labels = rng.permutation(labels)
    folds = assign_folds(labels, groups, 5, seed)
    assert all(set(labels[folds != fold]) == set(labels) for fold in range(folds.max() + 1))


def test_tiny_classes_are_kept_and_conflicting_copies_are_listed(tmp_path):
    x, y = stripes(33)
    x[30], y[30:] = x[1], (7, 7, 9)
    data = read(save_npz(tmp_path / "d.npz", x_train=x, y_train=y))
    assert (data.classes, data.record.conflicts, data.folds[1] == data.folds[30]) == ((0, 1, 2, 7, 9), [[1, 30]], True)
    assert data.record.notes[1].endswith("may not be learned: 7, 9.")
    assert data.record.notes[2].endswith(f"x_train[1] (1) = {tmp_path}/d.npz:x_train[30] (7)")
