"""Everything that a fit may learn from: the training and validation parts, never the test part."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from avidity.data.auto_groups import individual_groups, near_copy_groups
from avidity.data.folds import ENOUGH_GROUPS, NEVER_HELD_OUT, SET_ASIDE, is_grouped, merged_strata, stratified_order
from avidity.data.groups import conflicts, group_names, joined
from avidity.data.holdout import Holdout, plan_holdout
from avidity.data.images import Pace
from avidity.data.label_notes import notes_on_classes, notes_on_labels, notes_on_unscored
from avidity.data.labels import encoded, names_in, require_variety, unseen_labels
from avidity.data.sources import Data, open_source
from avidity.data.store import SCRATCH_SIDE, ImageStore, build_store
from avidity.data.task_kind import task_kind
from avidity.errors import AvidityError
from avidity.settings import Settings, TaskKind
from avidity.task import Geometry, Indices, Label, Labels, Target, Task
from avidity.task.arrays import effective_groups
from avidity.task.kinds import fitted_target
from avidity.task.mosaic import TILE_SIDE, TILES

_TRUNK_SIDE, _MOST_AT_TRUNK_SIDE = 224, 10_000
_MOST_LISTED = 10
_ENOUGH_FOR_NUMBERS, _MOST_FOLDS_FOR_NUMBERS = 150, 3
"""Regression scores up to this many folds to reach this many images, since a few large errors decide its RMSE."""
_MOST_SCORED = 5000
"""The most images that a network is scored on. More would narrow the estimate little, and cost time."""


@dataclass(frozen=True)
class Split:
    """The rows of the images that one network trains on, and of those that it is scored on."""

    fold: int | None
    """The fold that the network and its ancestors have never trained on. None if they train on all images."""
    training: Indices
    scoring: Indices


@dataclass(frozen=True)
class DataRecord:
    """What a run keeps about how its data was read, as data.json."""

    names: list[str]
    """The images' names, in the order of their rows."""
    skipped: Sequence[str]
    conflicts: list[list[int]]
    """The rows of identical images whose labels differ."""
    notes: list[str]
    checksums: Sequence[int]
    groups: list[str]
    """The distinct group names that --group gave."""
    classes: tuple[Label, ...]
    """The names of the classes, the labels or the columns."""
    copies: int
    """How many images are identical to an earlier one."""
    task: TaskKind = "classification"


@dataclass(frozen=True)
class SavedFolds:
    """The folds and groups that a run was begun with."""

    folds: Indices
    groups: Indices | None
    """None if the run has no groups besides those of identical images and of --group."""


@dataclass(frozen=True)
class TrainingSet:
    """The decoded training and validation images, with their labels, groups and folds."""

    store: ImageStore
    target: Target
    labels: Labels
    given_groups: Indices
    """Each image's group by identical pixels and by --group."""
    groups: Indices
    """Each image's group once near copies and individuals have been joined too."""
    folds: Indices
    record: DataRecord
    trains_on_validation: bool = False

    @property
    def classes(self) -> tuple[Label, ...]:
        return self.target.names

    @cached_property
    def task(self) -> Task:
        canvas = self.store.format.canvas
        tiles = Geometry(canvas.bands, TILE_SIDE, TILE_SIDE, TILES) if self.store.large_originals else None
        return Task(canvas.geometry, self.target, tiles, self.store.statistics)

    @property
    def digest(self) -> str:
        """A hash that changes with any pixel, label or given group, but not with where the files lie."""
        content = [self.store.checksums, [str(name) for name in self.classes], self.has_validation_part]
        arrays = self.labels.tobytes() + self.given_groups.tobytes()
        return hashlib.sha256(ascii(content).encode() + arrays).hexdigest()

    @property
    def has_validation_part(self) -> bool:
        """Whether the user's validation part is the only fold. Its owner may have kept sites apart."""
        return self.fold_count == 1

    @property
    def may_train_on_all(self) -> bool:
        """Whether a member may train on all images, holding out no fold."""
        return self.trains_on_validation or not self.has_validation_part

    def stratified(self, rows: Indices, *, by_group: bool = False) -> Indices:
        """Return the rows in a fixed shuffled order, in which every leading part has the strata in proportion."""
        return rows[stratified_order(self.target.strata(self.labels[rows]), self.groups[rows] if by_group else None)]

    @property
    def fold_count(self) -> int:
        """The number of folds that can be held out."""
        return int(self.folds.max()) + 1

    @cached_property
    def folds_to_score(self) -> int:
        """How many folds must be scored, from the first on, for the expected accuracy to rest on enough groups."""
        wanted = _ENOUGH_FOR_NUMBERS if self.target.kind == "regression" else 0
        for count in range(1, self.fold_count):
            scored = self.groups[(self.folds >= 0) & (self.folds < count)]
            has_images = len(scored) >= wanted or count >= _MOST_FOLDS_FOR_NUMBERS
            if has_images and (not is_grouped(self.groups) or effective_groups(scored) >= 0.75 * ENOUGH_GROUPS):
                return count
        return self.fold_count

    def split(self, fold: int | None, most_scored: int | None = None) -> Split:
        """Return the split that holds out that fold or, for None, no images."""
        most_scored = most_scored or _MOST_SCORED
        held_out = np.flatnonzero(self.folds == fold)
        if len(held_out) > most_scored:
            held_out = np.sort(self.stratified(held_out)[:most_scored])
        return Split(fold, np.flatnonzero((self.folds != fold) & (self.folds != SET_ASIDE)), held_out)


def read_training_set(data: Data, settings: Settings, pace: Pace, saved: SavedFolds | None = None) -> TrainingSet:
    """Read and group the images. A resumed run passes its `saved` folds, which must never be cut again."""
    source, group = open_source(data, settings.data, pace), settings.data.group
    if "train" not in source:
        raise AvidityError(f"{data} has no training part, only {' and '.join(source)}. Add train/ or x_train.")
    train = source["train"]()
    kind, kind_notes = task_kind(train, settings.data)
    classes = names_in(train, kind, settings.data.order, str(data))
    parts = [train, source["val"]()] if "val" in source else [train]
    by_part = [encoded(part, kind, classes, "The validation part") for part in parts]
    require_variety(train, by_part[0], kind, classes)
    labels, target = np.concatenate(by_part), fitted_target(kind, classes, by_part[0], settings)
    strata, has_classes = target.strata(labels), target.has_classes
    # Samples of the images, and the choice of a canvas, go by the strata.
    own_strata = np.split(strata, [len(train.labels)])
    by_stratum = (
        parts if has_classes else [replace(part, labels=own_strata[at].tolist()) for at, part in enumerate(parts)]
    )
    named_groups = [name for part in parts for name in group_names(part, group)] if group else []
    for_trunks = settings.uses_trunks and len(labels) <= _MOST_AT_TRUNK_SIDE
    max_side = settings.data.max_side or (_TRUNK_SIDE if for_trunks else SCRATCH_SIDE)
    store = build_store(by_stratum, max_side, settings.data, pace)

    labels, strata, is_training = labels[store.rows], strata[store.rows], store.rows < len(train.labels)
    counts = np.bincount(strata[is_training], minlength=len(classes))
    if has_classes and not counts.all():
        raise AvidityError(
            f"No training image of the class '{classes[counts.argmin()]}' can be read. {store.problems[0]}"
        )
    every_name = [part.images.name(row) for part in parts for row in range(len(part.labels))]
    names, disputed = [every_name[row] for row in store.rows], conflicts(store.duplicate_groups, labels)
    identical = store.duplicate_groups
    given = joined(identical, [named_groups[row] for row in store.rows]) if group else identical
    notes = list(dict.fromkeys([*(note for part in parts for note in part.notes), *kind_notes, *store.notes]))
    if saved and len(saved.folds) == len(labels):
        holdout = Holdout(given if saved.groups is None else saved.groups, saved.folds)
    else:
        copies = individuals = None
        if settings.data.auto_group:
            copies = near_copy_groups(store, target.bands_for_copies(labels), names, settings.time or math.inf, notes)
            individuals = None if group else individual_groups(parts, store.rows, notes, has_classes=has_classes)
        if not has_classes:
            coarsest = reduce(joined, [found.groups for found in (copies, individuals) if found], given)
            strata = merged_strata(strata, coarsest)
        options = settings.data, settings.seed, settings.strategy != "auto", has_classes
        holdout = plan_holdout(strata, is_training, given, copies, individuals, *options)
    is_counted = holdout.folds == NEVER_HELD_OUT if holdout.folds.max() == 0 else holdout.folds != SET_ASIDE
    require_variety(train, labels[is_counted], kind, classes)
    target = fitted_target(kind, classes, labels[is_counted], settings)
    notes += holdout.notes
    if has_classes:
        notes += notes_on_unscored(classes, labels, holdout.folds) + notes_on_classes(classes, counts, target.metric)
    if kind == "multilabel":
        notes += notes_on_labels(classes, labels[is_training], unseen_labels(parts, kind, classes))
    notes += _first(store.problems, "Left out. ")
    listed = [" = ".join(f"{names[row]} ({target.label_text(labels[row])})" for row in rows[:4]) for rows in disputed]
    notes += _first(listed, "Identical images have different labels: ")
    repeats = len(labels) - len(np.unique(store.duplicate_groups))
    group_list = sorted(set(named_groups))
    record = DataRecord(names, store.problems, disputed, notes, store.checksums, group_list, classes, repeats, kind)
    trains_on_validation = settings.data.train_on_validation
    return TrainingSet(store, target, labels, given, holdout.groups, holdout.folds, record, trains_on_validation)


def _first(lines: Sequence[str], prefix: str) -> list[str]:
    rest = [f"{len(lines) - _MOST_LISTED} more like that are listed in the run's data.json."]
    return [prefix + line for line in lines[:_MOST_LISTED]] + rest * (len(lines) > _MOST_LISTED)
