import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from made import read, save_npz, stripes

from avidity.data.folds import NEVER_HELD_OUT, assign_folds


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
    assert (len(data.split(data.search_fold).scoring), data.search_fold) == (12, 1)
    assert data.split(0).scoring.tolist() == list(range(65, 105))


def test_a_tiny_validation_part_joins_training(tmp_path):
    x, y = stripes(66)
    data = read(save_npz(tmp_path / "d.npz", x_train=x[:60], y_train=y[:60], x_val=x[60:], y_val=y[60:]))
    assert (data.has_validation_part, data.search_fold, len(data.labels)) == (False, 4, 66)
    assert "joins training" in data.notes[0]
