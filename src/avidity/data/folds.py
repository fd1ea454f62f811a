"""Stratified folds that keep groups together."""

import numpy as np

from avidity.errors import AvidityError
from avidity.task import Indices
from avidity.task.arrays import effective_groups

NEVER_HELD_OUT, SET_ASIDE = -1, -2
"""Fold numbers for an image that is always trained on, and for one that is neither trained on nor scored."""
ENOUGH_GROUPS = 20
"""How many groups the expected accuracy should rest on."""
_GROUPED_SIZE = 1.5
"""Data counts as grouped from this many images in a group, on average."""
_MOST_BALANCED = 2000
"""With more groups than this, they are dealt to the folds in turn, which is faster and by then as even."""
_LARGE_GROUP = 0.1
"""A group is large if it has this share of all images."""
_STRAY = 0.1
"""A class in a large group is stray if it has less than this share of the group's images."""
_FEWEST_IN_A_STRATUM = 5
_NOTHING_TO_HOLD_OUT = (
    "No class has two different images, or with --group two different groups, so none can be held out for scoring. "
    "Add more images, or look whether the labels and groups are the right ones."
)


def is_grouped(groups: Indices) -> bool:
    """Return whether groups of several images are the rule, rather than the odd pair of copies."""
    return len(groups) >= _GROUPED_SIZE * effective_groups(groups)


def fold_count(groups: Indices, *, is_one_scored: bool = False) -> int:
    """Return how many folds to cut: five for a small set, and up to twenty for a large one."""
    count = min(max(round(len(groups) ** 0.5 / 6), 5), 20)
    if not is_grouped(groups):
        return count
    sources = effective_groups(groups)
    # Where only one fold is scored it needs two groups at least, to show how much groups differ.
    fewest = min(max(round(sources) // 2, 3), 5) if is_one_scored else 5
    return min(count, max(int(sources / ENOUGH_GROUPS), fewest))


def merged_strata(strata: Indices, groups: Indices) -> Indices:
    """Merge the strata that have too few groups to be in every fold. Unlike classes, they need not be kept apart."""
    sizes = np.bincount(np.unique(np.stack([strata, groups]), axis=1)[0])
    is_small = (sizes < _FEWEST_IN_A_STRATUM)[strata]
    is_enough = len(np.unique(groups[is_small])) >= _FEWEST_IN_A_STRATUM
    return np.unique(np.where(is_small, -1 if is_enough else sizes.argmax(), strata), return_inverse=True)[1]


def stratified_order(labels: Indices, groups: Indices | None = None) -> Indices:
    """Return a fixed shuffle that keeps groups together, and has the classes in proportion in any prefix."""
    groups = np.arange(len(labels)) if groups is None else groups
    _, first_image, group_of_image = np.unique(groups, return_index=True, return_inverse=True)
    rng, place = np.random.default_rng(0), np.empty(len(first_image))
    for label in np.unique(labels[first_image]):
        members = np.flatnonzero(labels[first_image] == label)
        place[rng.permutation(members)] = (np.arange(len(members)) + rng.random()) / len(members)
    return np.argsort(place[group_of_image], kind="stable")


def assign_folds(labels: Indices, groups: Indices, count: int, seed: int) -> Indices:
    """Return each image's fold, numbered from 0. A class that would lie in one fold is never held out."""
    group_of_image = np.unique(groups, return_inverse=True)[1]
    if is_grouped(groups) and group_of_image.max() < _MOST_BALANCED:
        group_folds = _balanced(labels, group_of_image, count, seed)
    else:
        group_folds = _dealt(labels, group_of_image, count, seed)
    for label in np.unique(labels):
        own = np.unique(group_of_image[labels == label])
        # A large site is not kept out of the estimate for a few stray images; the other folds' networks learn those.
        size = np.count_nonzero(group_of_image == own[0]) if len(own) == 1 else 0
        is_stray = size > _LARGE_GROUP * len(labels) and np.count_nonzero(labels == label) < _STRAY * size
        if not np.ptp(group_folds[own]) and not is_stray:
            group_folds[own[0]] = NEVER_HELD_OUT
    held_out = group_folds != NEVER_HELD_OUT
    used, group_folds[held_out] = np.unique(group_folds[held_out], return_inverse=True)
    if len(used) < 2:
        raise AvidityError(_NOTHING_TO_HOLD_OUT)
    return group_folds[group_of_image]


def _balanced(labels: Indices, groups: Indices, count: int, seed: int) -> Indices:
    """Return each group's fold. The largest groups go first, each to the fold that has least of its classes."""
    shares = np.zeros((groups.max() + 1, labels.max() + 1))
    np.add.at(shares, (groups, labels), 1 / np.bincount(labels)[labels])
    sizes, order = np.bincount(groups), np.random.default_rng(seed).permutation(len(shares))
    folds, held, images = np.empty_like(sizes), np.zeros((count, shares.shape[1])), np.zeros(count)
    for group in order[np.argsort(-sizes[order], kind="stable")]:
        fold = folds[group] = np.lexsort((images, (held @ shares[group]).round(9)))[0]
        held[fold] += shares[group]
        images[fold] += sizes[group]
    # The fold with the most groups comes first, since it may be the only one that is scored.
    return np.argsort(np.argsort(-np.bincount(folds, minlength=count), kind="stable"))[folds]


def _dealt(labels: Indices, groups: Indices, count: int, seed: int) -> Indices:
    """Return each group's fold, dealt in turn within each class. A group with several classes counts as its rarest."""
    by_rarity = np.argsort(np.bincount(labels)[labels], kind="stable")
    group_labels = labels[by_rarity[np.unique(groups[by_rarity], return_index=True)[1]]]
    sizes, folds = np.bincount(group_labels), np.full(len(group_labels), NEVER_HELD_OUT)
    shuffled = np.random.default_rng(seed).permutation(np.flatnonzero(sizes[group_labels] > 1))
    folds[shuffled[np.argsort(group_labels[shuffled], kind="stable")]] = np.arange(len(shuffled)) % count
    return folds
