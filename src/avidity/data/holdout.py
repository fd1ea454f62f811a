"""Decides which images are held out together: from the validation part, or by cutting folds."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from avidity.data.auto_groups import FoundGroups
from avidity.data.folds import NEVER_HELD_OUT, SET_ASIDE, Indices, Mask, assign_folds, effective_groups, fold_count
from avidity.data.groups import joined
from avidity.errors import AvidityError
from avidity.settings import Settings

_SMALLEST_USEFUL_VALIDATION_PART = 30
_FEWEST_GROUPS, _LEAST_HELD_OUT = 3.5, 0.75
"""Groups that were not asked for are used if they count as this many, and leave this share of the images to score."""
_THESE_SOURCES = "The expected accuracy holds for these sources only, and may be much lower on new ones."


@dataclass(frozen=True)
class Holdout:
    groups: Indices
    folds: Indices
    notes: tuple[str, ...] = ()


def plan_holdout(
    labels: Indices,
    is_training: Mask,
    given: Indices,
    copies: FoundGroups | None,
    individuals: FoundGroups | None,
    settings: Settings,
) -> Holdout:
    """`given` are the groups of identical images and of --group. The others were not asked for, and stop no fit."""
    notes = []
    # A validation image whose given group is among the training images is no test of anything, and trains.
    validation = ~_shared_with(given, is_training)
    if not is_training.all() and validation.sum() < _SMALLEST_USEFUL_VALIDATION_PART:
        notes.append(f"The validation part has {validation.sum()} images of its own, too few; it joins training.")
        validation[:] = False
    elif shared := (~is_training & ~validation).sum():
        notes.append(f"{shared} validation image(s) share a copy or a group with the training part, and join it.")

    best = _cut(labels, validation, given, settings, may_cut_folds=True)
    for found in filter(None, (copies, individuals)):
        # Scores on copies say nothing. A validation part that shares its patients at least holds for those patients.
        may_cut_folds = found is copies or best.folds.max() > 0
        with suppress(AvidityError):
            groups = joined(best.groups, found.groups)
            grouped = _cut(labels, validation, groups, settings, may_cut_folds=may_cut_folds)
            if _is_usable(grouped, best):
                best = grouped
                notes.append(found.note)
                continue
        notes.append(f"{found.subject} leave too little to hold out, so they are not kept apart. {_THESE_SOURCES}")
    return Holdout(best.groups, best.folds, (*notes, *best.notes))


def _cut(labels: Indices, validation: Mask, groups: Indices, settings: Settings, *, may_cut_folds: bool) -> Holdout:
    aside = validation & _shared_with(groups, ~validation)
    scored, folds, notes = validation & ~aside, np.full(len(labels), NEVER_HELD_OUT), []
    if scored.sum() >= _SMALLEST_USEFUL_VALIDATION_PART:
        added = _top_up(labels, groups, scored, ~validation, ~_shared_with(groups, validation), settings.seed)
        folds[scored | added] = 0
        if added.any():
            notes.append(
                f"The validation part lacks {len(set(labels[added]) - set(labels[scored]))} class(es), so "
                f"{added.sum():,} training image(s) are held out with it, for the expected accuracy to cover them."
            )
        if aside.any():
            notes.append(f"{aside.sum():,} validation image(s) share a group with training images, and are not scored.")
    elif may_cut_folds:
        own_labels, own_groups = labels[~validation], groups[~validation]
        # The papers' strategies hold out one fold only.
        count = settings.data.folds or fold_count(own_groups, is_one_scored=settings.strategy != "auto")
        folds[~validation], aside = assign_folds(own_labels, own_groups, count, settings.seed), validation
        if aside.any():
            notes.append(
                "Nearly all of the validation part shares groups with the training part, so it is not scored. The "
                "expected accuracy comes from folds of the training part."
            )
    else:
        raise AvidityError("The validation part has no groups of its own.")
    if not settings.data.train_on_validation:
        folds[aside] = SET_ASIDE
        if validation.any():
            notes.append("The validation part trains no member. --train-on-validation lets it, once it is scored.")
    return Holdout(groups, folds, tuple(notes))


def _is_usable(grouped: Holdout, before: Holdout) -> bool:
    held_out, held_out_before = grouped.folds >= 0, before.folds >= 0
    if effective_groups(grouped.groups[held_out]) < min(_FEWEST_GROUPS, held_out_before.sum()):
        return False
    return bool(grouped.folds.max() == 0 or held_out.sum() >= _LEAST_HELD_OUT * held_out_before.sum())


def _top_up(labels: Indices, groups: Indices, scored: Mask, training: Mask, free: Mask, seed: int) -> Mask:
    """Whole groups of `free` training images, so that the classes that `scored` lacks are held out in proportion."""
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
