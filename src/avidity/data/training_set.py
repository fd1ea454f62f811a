"""Everything that a fit may learn from: the training and validation parts, never the test part."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from avidity.data.folds import NEVER_HELD_OUT, Indices, assign_folds, fold_count, stratified_order
from avidity.data.images import Label, Pace
from avidity.data.sources import open_source
from avidity.data.store import ImageStore, build_store
from avidity.errors import AvidityError
from avidity.settings import Settings

_SMALLEST_USEFUL_VALIDATION_PART = 30
_MOST_SCORED = 5000
"""More would narrow the estimate little, and take time from training."""


@dataclass(frozen=True)
class Split:
    """Which images one network trains and is scored on."""

    fold: int | None
    """The fold that it and its ancestors have never trained on."""
    training: Indices
    scoring: Indices


@dataclass(frozen=True)
class TrainingSet:
    store: ImageStore
    classes: tuple[Label, ...]
    labels: Indices
    groups: Indices
    folds: Indices
    has_validation_part: bool
    """If so it is fold 0, which every member holds out: its owner may have kept patients or sites apart."""
    notes: tuple[str, ...] = ()
    """What the user should know of how the data was taken."""

    @property
    def search_fold(self) -> int:
        """The last fold. It steers the search, and so cannot say how good the result is."""
        return int(self.folds.max())

    def split(self, fold: int | None, most_scored: int = _MOST_SCORED) -> Split:
        """Holds out one fold, or none."""
        held_out = np.flatnonzero(self.folds == fold)
        if len(held_out) > most_scored:
            held_out = np.sort(held_out[stratified_order(self.labels[held_out], self.groups[held_out])[:most_scored]])
        return Split(fold, np.flatnonzero(self.folds != fold), held_out)


def read_training_set(data: str, settings: Settings, pace: Pace) -> TrainingSet:
    source = open_source(data, pace)
    if "train" not in source:
        raise AvidityError(f"{data} has no training part, only {' and '.join(source)}. Add train/ or x_train.")
    train = source["train"]()
    classes = tuple(sorted(set(train.labels)))
    if len(classes) < 2:
        raise AvidityError(f"{data} has only one class, '{classes[0]}'. A classifier needs images of two or more.")
    parts = [train, source["val"]()] if "val" in source else [train]
    labels = number_labels([label for part in parts for label in part.labels], classes, "The validation part")
    store = build_store([part.images for part in parts], settings.data.max_side, pace)

    groups, notes = store.duplicate_groups, list(train.notes)
    # A validation image that is also a training image is no test of anything, and trains.
    validation = ~np.isin(groups, groups[: len(train.labels)])
    if "val" in source and validation.sum() < _SMALLEST_USEFUL_VALIDATION_PART:
        notes.append(f"The validation part has {validation.sum()} images of its own, too few; it joins training.")
        validation[:] = False
    count = settings.data.folds or fold_count(len(labels))
    folds = np.zeros_like(labels)
    folds[~validation] = assign_folds(labels[~validation], groups[~validation], count, settings.seed)
    if validation.any():
        folds[~validation] = np.where(folds[~validation] == 0, 1, NEVER_HELD_OUT)
    if lone := [str(label) for label, count in Counter(train.labels).items() if count == 1]:
        notes.append(f"Classes with a single training image are unlikely to be learned: {', '.join(lone)}.")
    return TrainingSet(store, classes, labels, groups, folds, bool(validation.any()), tuple(notes))


def number_labels(labels: Sequence[Label], classes: Sequence[Label], holder: str) -> Indices:
    """Matches by name, so that 7 in an array and a folder called 7 are one class."""
    numbers = {str(name): number for number, name in enumerate(classes)}
    if unknown := sorted({str(label) for label in labels} - numbers.keys()):
        raise AvidityError(
            f"{holder} has classes that training did not: {_some(unknown)}. "
            f"Remove them or rename them to one of: {_some(list(numbers))}."
        )
    return np.array([numbers[str(label)] for label in labels])


def _some(names: Sequence[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
