"""Stratified folds that keep groups together."""

import warnings

import numpy as np
from numpy.typing import NDArray

from avidity.errors import AvidityError

Indices = NDArray[np.int64]

NEVER_HELD_OUT = -1
_NOTHING_TO_HOLD_OUT = (
    "No class has two different images, or with --group two different groups, so none can be held out for scoring. "
    "Add more images, or look whether the labels and groups are the right ones."
)


def fold_count(images: int) -> int:
    """Small sets must hold out a fifth to learn anything from it. Large ones can spare a twentieth."""
    return min(max(round(images**0.5 / 6), 5), 20)


def stratified_order(labels: Indices, groups: Indices) -> Indices:
    """A fixed shuffle in which every leading part has the classes in proportion, and groups are adjacent."""
    _, first_image, group_of_image = np.unique(groups, return_index=True, return_inverse=True)
    rng, place = np.random.default_rng(0), np.empty(len(first_image))
    for label in np.unique(labels[first_image]):
        members = np.flatnonzero(labels[first_image] == label)
        place[rng.permutation(members)] = (np.arange(len(members)) + rng.random()) / len(members)
    return np.argsort(place[group_of_image], kind="stable")


def assign_folds(labels: Indices, groups: Indices, count: int, seed: int) -> Indices:
    """Each image's fold, numbered from 0. A class that would lie in a single fold always trains."""
    # scikit-learn takes most of a second to import, which `predict` need not pay.
    from sklearn.model_selection import StratifiedKFold

    # A group with several classes counts as its rarest.
    by_rarity = np.argsort(np.bincount(labels)[labels], kind="stable")
    first_image = by_rarity[np.unique(groups[by_rarity], return_index=True)[1]]
    group_of_image, group_labels = np.unique(groups, return_inverse=True)[1], labels[first_image]
    sizes = np.bincount(group_labels)
    splittable = np.flatnonzero(sizes[group_labels] > 1)
    if not len(splittable):
        raise AvidityError(_NOTHING_TO_HOLD_OUT)
    # Groups are dealt out as if they were images: StratifiedGroupKFold loops over them in Python, far too slowly.
    splitter = StratifiedKFold(min(count, int(sizes.max())), shuffle=True, random_state=seed)
    group_folds = np.full(len(first_image), NEVER_HELD_OUT)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class|The number of unique classes")
        for fold, (_, held_out) in enumerate(splitter.split(splittable, group_labels[splittable])):
            group_folds[splittable[held_out]] = fold
    for label in np.unique(labels):
        own = np.unique(group_of_image[labels == label])
        if not np.ptp(group_folds[own]):
            group_folds[own[0]] = NEVER_HELD_OUT
    held_out = group_folds != NEVER_HELD_OUT
    used, group_folds[held_out] = np.unique(group_folds[held_out], return_inverse=True)
    if len(used) < 2:
        raise AvidityError(_NOTHING_TO_HOLD_OUT)
    return group_folds[group_of_image]
