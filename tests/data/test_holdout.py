import numpy as np
import pytest
from made import read, run_fit, save_folders, save_npz, stripes

from avidity.data.folds import NEVER_HELD_OUT, SET_ASIDE, assign_folds
from avidity.runs.folder import RunFolder

X, Y = stripes(180, size=(8, 8), bands=1)


def with_patients(tmp_path, patients, training=180):
    arrays = {"x": X, "y": Y, "patient": patients}
    parts = {"train": slice(training), **({"val": slice(training, None)} if training < len(X) else {})}
    named = {f"{key}_{part}": array[rows] for part, rows in parts.items() for key, array in arrays.items()}
    return save_npz(tmp_path / "d.npz", **named)


def test_a_column_of_patients_groups_the_images_unless_that_is_turned_off(tmp_path):
    data = read(path := with_patients(tmp_path, np.arange(180) // 6))
    assert not np.ptp(data.folds.reshape(30, 6), axis=1).any()
    assert "grouped by the column patient (30 groups)" in data.record.notes[0]
    plain = read(path, data={"auto_group": False})
    assert (np.ptp(plain.folds.reshape(30, 6), axis=1).any(), plain.record.notes) == (True, [])


def test_numbered_folders_inside_the_classes_are_groups(tmp_path):
    for video in range(10):
        rows = slice(18 * video, 18 * video + 18)
        save_folders(tmp_path, X[rows], Y[rows], [f"{name}/video_{video}" for name in "abc"])
    assert not np.ptp(read(tmp_path).folds.reshape(3, 10, 6), axis=(0, 2)).any()


def test_images_of_unknown_patients_are_not_one_group(tmp_path):
    data = read(with_patients(tmp_path, np.array([f"p{row // 6}" if row < 60 else "" for row in range(180)])))
    assert len(set(data.groups)) == 10 + 120


@pytest.mark.parametrize("patients", [np.arange(180) // 90, 10 * Y + (np.arange(180) < 9), Y + 5])
def test_too_few_patients_stop_no_fit_and_narrow_the_promise(tmp_path, patients):
    data = read(with_patients(tmp_path, patients))
    assert (data.fold_count, len(set(data.groups))) == (5, 180)
    assert "holds for these sources only" in data.record.notes[0]


def test_patients_that_were_not_asked_for_move_no_image_out_of_its_part(tmp_path):
    data = read(with_patients(tmp_path, np.arange(180) % 20, training=120))
    assert data.folds.tolist() == [NEVER_HELD_OUT] * 120 + [0] * 60
    assert "holds for these sources only" in data.record.notes[0]
    data = read(with_patients(tmp_path, (np.arange(180) + 3) // 6, training=120))
    assert data.folds.tolist() == [NEVER_HELD_OUT] * 120 + [SET_ASIDE] * 3 + [0] * 57


def test_a_validation_part_that_lacks_a_class_is_topped_up_in_proportion(tmp_path):
    kept = np.flatnonzero((np.arange(180) < 120) | (Y != 2))[120:]
    data = read(save_npz(tmp_path / "d.npz", x_train=X[:120], y_train=Y[:120], x_val=X[kept], y_val=Y[kept]))
    split = data.split(0)
    assert np.bincount(data.labels[split.scoring]).tolist() == [20, 20, 8]
    assert np.bincount(data.labels[split.training]).tolist() == [40, 40, 32]
    assert "lacks 1 class(es)" in data.record.notes[0]


@pytest.mark.parametrize("allowed", [False, True])
def test_a_validation_part_trains_a_member_only_on_request(tmp_path, allowed):
    data = save_npz(tmp_path / "d.npz", x_train=X[:120], y_train=Y[:120], x_val=X[120:], y_val=Y[120:])
    summary = run_fit(data, tmp_path / "run", steps=100, data={"train_on_validation": allowed})
    assert (summary.held_out_images, RunFolder(tmp_path / "run").journal()[-1]["fold"]) == (60, None if allowed else 0)
    notes = read(data, data={"train_on_validation": allowed}).record.notes
    assert any("trains no member" in note for note in notes) != allowed


def test_a_site_that_lacks_the_rarest_class_is_held_out_too():
    labels, sites = np.arange(200) % 2, np.arange(200) // 40
    labels[:160:20] = 2
    assert sorted(assign_folds(labels, sites, 5, 0)[::40]) == [0, 1, 2, 3, 4]


def test_a_class_that_cannot_be_held_out_is_named(tmp_path):
    data = read(with_patients(tmp_path, np.where(Y == 2, 99, np.arange(180) // 9)), data={"group": "patient"})
    assert data.record.notes[0].endswith("the expected accuracy omits them: 2.")


def test_a_site_with_one_image_of_a_class_of_its_own_is_still_held_out():
    labels, sites = np.arange(200) % 2, np.arange(200) // 40
    labels[0] = 2
    assert sorted(assign_folds(labels, sites, 5, 0)[::40]) == [0, 1, 2, 3, 4]


def test_a_validation_part_of_three_new_patients_counts_as_three_groups(tmp_path):
    data = read(with_patients(tmp_path, np.arange(180) // 20, training=120))
    assert len(set(data.groups[data.split(0).scoring])) == 3


def test_a_validation_part_of_one_group_gives_way_to_folds(tmp_path):
    data = read(with_patients(tmp_path, np.minimum(np.arange(180) // 20, 6), training=120), data={"group": "patient"})
    assert (data.fold_count, set(data.folds[120:])) == (5, {SET_ASIDE})
