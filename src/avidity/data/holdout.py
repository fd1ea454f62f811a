"""Decides which images are held out together: from the validation part, or by cutting folds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from avidity.data.auto_groups import FoundGroups
from avidity.data.folds import ENOUGH_GROUPS, NEVER_HELD_OUT, SET_ASIDE, assign_folds, fold_count, is_grouped
from avidity.data.groups import in_groups, joined
from avidity.errors import AvidityError
from avidity.settings import DataSettings
from avidity.task import Indices, Mask
from avidity.task.arrays import effective_groups

_SMALLEST_USEFUL_VALIDATION_PART = 30
_FEWEST_GROUPS = 3.5
"""Groups that avidity found are used only if the held-out ones count as this many groups of equal size."""
_LEAST_HELD_OUT = 0.75
"""Groups that avidity found must also leave this share of the images to be held out."""
_RARE_COPIES = 0.05
"""With fewer copies than this share of the images, a stray pair does not merge two of a few large groups."""
_NOT_TRAINED_ON = "The validation part trains no member. --train-on-validation lets it."
_THESE_SOURCES = "The expected accuracy holds for these sources only, and may be much lower on new ones."


@dataclass(frozen=True)
class Holdout:
    """Each image's group and fold, with notes for the user on how they were found."""

    groups: Indices
    folds: Indices
    notes: tuple[str, ...] = ()


def plan_holdout(
    labels: Indices,
    is_training: Mask,
    given: Indices,
    copies: FoundGroups | None,
    individuals: FoundGroups | None,
    settings: DataSettings,
    seed: int = 0,
    scores_one_fold: bool = False,
    has_classes: bool = True,
) -> Holdout:
    """Decide each image's group and fold.

    `given` are the groups of identical images and of --group. The user did not ask for `copies` and `individuals`, so
    they are used only where they leave enough to hold out. `scores_one_fold` is for strategies that hold out only fold
    0. Without `has_classes` the labels are only strata, which a validation part need not cover.
    """
    notes = []
    # A validation image whose given group is among the training images is no test of anything, and trains.
    validation = ~_shared_with(given, is_training)
    if not is_training.all() and validation.sum() < _SMALLEST_USEFUL_VALIDATION_PART:
        notes.append(f"The validation part has {validation.sum()} images of its own, too few; it joins training.")
        validation[:] = False
    elif shared := (~is_training & ~validation).sum():
        notes.append(f"{shared} validation image(s) repeat a training image or share its --group, and join training.")
    cut = partial(_cut, labels, validation, settings, seed, scores_one_fold, has_classes=has_classes)
    best = cut(given, may_cut_folds=True)

    if copies and not _would_merge_large_groups(copies, given, individuals):
        unsplit = _in_classes_of_one_group(copies.groups, labels)
        without_unsplit = np.where(unsplit, len(labels) + np.arange(len(labels)), copies.groups)
        if grouped := _if_usable(cut, best, copies.groups, may_cut_folds=True):
            notes.append(copies.note)
        elif grouped := _if_usable(cut, best, without_unsplit, may_cut_folds=True):
            notes.append(f"{copies.note} But some classes show a single scene, and are split. {_THESE_SOURCES}")
        else:
            notes.append(f"{copies.subject} leave too little to hold out, and are not kept apart. {_THESE_SOURCES}")
        best = grouped or best
    if individuals:
        # A validation part that shares its patients with the training part still holds for those patients.
        is_folded = best.folds.max() > 0
        if grouped := _if_usable(cut, best, individuals.groups, may_cut_folds=is_folded):
            notes.append(individuals.note)
        else:
            problem = "leave too little to hold out" if is_folded else "are too few, or lie in both parts"
            notes.append(f"{individuals.subject} {problem}, and are not kept apart. {_THESE_SOURCES}")
        best = grouped or best
    return Holdout(best.groups, best.folds, (*notes, *best.notes))


def _cut(
    labels: Indices,
    validation: Mask,
    settings: DataSettings,
    seed: int,
    scores_one_fold: bool,
    groups: Indices,
    *,
    may_cut_folds: bool,
    has_classes: bool,
) -> Holdout:
    shared = validation & _shared_with(groups, ~validation)
    own = validation & ~shared
    # Where most of it is shared, much of the rest is likely to be copies that were missed.
    is_enough = own.sum() >= max(_SMALLEST_USEFUL_VALIDATION_PART, validation.sum() / 2)
    classes = labels * has_classes
    if is_enough and len(np.unique(groups[own])) > 1:
        return _from_validation_part(classes, own, shared, groups, settings, seed)
    if not may_cut_folds:
        raise AvidityError("The validation part has too few groups of its own.")
    aside, folds = validation & (not settings.train_on_validation), np.full(len(labels), SET_ASIDE)
    count = settings.folds or fold_count(groups[~aside], is_one_scored=scores_one_fold)
    try:
        folds[~aside] = assign_folds(labels[~aside], groups[~aside], count, seed)
    except AvidityError:
        if not is_enough:
            raise
        return _from_validation_part(classes, own, shared, groups, settings, seed)
    problem = "is a single group" if is_enough else "shares most of its groups with the training part"
    note = f"The validation part {problem}, so the expected accuracy comes from folds instead."
    notes = [note] if validation.any() else []
    return Holdout(groups, folds, (*notes, *[_NOT_TRAINED_ON] * bool(aside.any())))


def _from_validation_part(
    labels: Indices, own: Mask, shared: Mask, groups: Indices, settings: DataSettings, seed: int
) -> Holdout:
    """Hold out the validation part's `own` images. The `shared` ones have a group in the training part."""
    validation, notes = own | shared, []
    added = _top_up(labels, groups, own, ~validation, ~_shared_with(groups, validation), seed)
    folds = np.where(own | added, 0, NEVER_HELD_OUT)
    if added.any():
        notes.append(
            f"The validation part lacks {len(set(labels[added]) - set(labels[own]))} class(es), so "
            f"{added.sum():,} training image(s) are held out with it, for the expected accuracy to cover them."
        )
    if shared.any():
        notes.append(f"{shared.sum():,} validation image(s) share a group with training images, and are not scored.")
    if not settings.train_on_validation:
        folds[shared] = SET_ASIDE
        notes.append(_NOT_TRAINED_ON)
    return Holdout(groups, folds, tuple(notes))


def _if_usable(cut: Callable[..., Holdout], before: Holdout, found: Indices, *, may_cut_folds: bool) -> Holdout | None:
    """Return the holdout with the `found` groups added, or None if they leave too little to score."""
    try:
        grouped = cut(joined(before.groups, found), may_cut_folds=may_cut_folds)
    except AvidityError:
        return None
    held_out, held_out_before = grouped.folds >= 0, (before.folds >= 0).sum()
    sources = effective_groups(grouped.groups[held_out])
    if grouped.folds.max() == 0:
        return grouped if sources > 1 else None
    is_enough = sources >= min(_FEWEST_GROUPS, effective_groups(before.groups[before.folds >= 0]))
    return grouped if is_enough and held_out.sum() >= _LEAST_HELD_OUT * held_out_before else None


def _would_merge_large_groups(copies: FoundGroups, given: Indices, individuals: FoundGroups | None) -> bool:
    named = joined(given, individuals.groups) if individuals else given
    are_large = is_grouped(named) and effective_groups(named) < ENOUGH_GROUPS
    return are_large and in_groups(copies.groups) < _RARE_COPIES * len(given)


def _in_classes_of_one_group(groups: Indices, labels: Indices) -> Mask:
    return (np.bincount(np.unique(np.stack([labels, groups]), axis=1)[0]) == 1)[labels]


def _top_up(labels: Indices, groups: Indices, scored: Mask, training: Mask, free: Mask, seed: int) -> Mask:
    """Choose whole groups of `free` training images to hold out, for the classes that `scored` lacks."""
    totals = np.bincount(labels[training])
    lacking = np.bincount(labels[scored], minlength=len(totals)) == 0
    wanted = np.ceil(totals * min(scored.sum() / totals[~lacking].sum(), 0.2)) * lacking
    taken, added, rng = np.zeros_like(totals), np.zeros_like(scored), np.random.default_rng(seed)
    for label in np.flatnonzero(lacking):
        for group in rng.permutation(np.unique(groups[(labels == label) & training & free & ~added])):
            if taken[label] >= wanted[label]:
                break
            counts = np.bincount(labels[members := groups == group], minlength=len(totals))
            if (2 * (taken + counts) <= totals).all():
                taken, added = taken + counts, added | members
    return added


def _shared_with(groups: Indices, images: Mask) -> Mask:
    return np.isin(groups, groups[images])
