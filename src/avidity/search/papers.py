"""What the two papers' strategies do alike: splits, augmentation, the vote, and saying what was scaled."""

from functools import reduce
from typing import Any

import numpy as np
from pydantic import BaseModel

from avidity.data.folds import stratified_order
from avidity.data.training_set import Split, TrainingSet
from avidity.ensemble.estimate import Estimate
from avidity.ensemble.selection import Choice, Panel, cross_calibrated
from avidity.errors import AvidityError
from avidity.search.progress import Observer
from avidity.search.trials import Trials
from avidity.spaces.augmentation import Augmentation, Symmetry
from avidity.spaces.shapes import Shape

Changes = dict[str, tuple[Any, Any]]
"""Each setting that scaling changed: what was asked for, and what is used."""

_PAPER_SIDES = (28, 32)


def final_split(data: TrainingSet, hold_out: bool) -> Split:
    return data.split(None if data.may_train_on_all and not hold_out else 0)


def inner_split(data: TrainingSet, whole: Split, validation_share: float, training_share: float) -> Split:
    """Two disjoint, stratified parts of what `whole` trains on, for a search."""
    rows = whole.training[stratified_order(data.labels[whole.training], data.groups[whole.training])]
    scored = max(1, round(validation_share * len(rows)))
    rest = rows[scored:][data.groups[rows[scored:]] != data.groups[rows[scored - 1]]]
    # Where one group is all that is left, a search on it is still better than none.
    rest = rest if len(rest) else rows[scored:]
    if not len(rest):
        raise AvidityError("There are too few different images to both train and score on. Add more images.")
    return Split(whole.fold, rest[: max(1, round(training_share * len(rows)))], rows[:scored])


def pad_and_crop(pixels: int, image: Shape, symmetry: Symmetry, cutout: float = 0.0) -> Augmentation:
    """The padding is in pixels at the papers' image sizes, and in proportion beyond them."""
    side = min(max(min(image.height, image.width), _PAPER_SIDES[0]), _PAPER_SIDES[1])
    return Augmentation(symmetry, pixels / side, cutout=cutout, padding="zeros")


def fixed_vote(trials: Trials, weights: dict[int, float], split: Split) -> tuple[Choice, Estimate | None]:
    """Calibrates and scores a vote whose weights owe nothing to the held-out images."""
    if split.fold is None:
        return Choice(weights, trials.objective.by_prior), None
    members = [trials.candidates[one] for one in weights]
    # Of a large fold only a sample is scored, and a resumed run of an earlier release drew another.
    rows = reduce(np.intersect1d, map(trials.scored, members))
    predictions = np.stack([trials.held_out(one)[np.isin(trials.scored(one), rows)] for one in members])
    panel = Panel(tuple(weights), predictions, trials.data.labels[rows])
    vote = panel.vote(np.array(list(weights.values())))
    calibration, groups = trials.objective.calibrate(vote, panel.labels), trials.data.groups[rows]
    predicted = cross_calibrated(vote, panel.labels, groups, trials.objective).argmax(1)
    return Choice(weights, calibration), Estimate.of(predicted, panel.labels, groups)


def changes_between(asked: BaseModel, used: BaseModel) -> Changes:
    changes: Changes = {}
    for name, value in asked:
        if isinstance(value, BaseModel):
            changes |= {f"{name}.{key}": pair for key, pair in changes_between(value, getattr(used, name)).items()}
        elif value != getattr(used, name):
            changes[name] = value, getattr(used, name)
    return changes


def announce(observer: Observer, table: str, scaled: Changes, estimated_seconds: float | None, end: str) -> None:
    if scaled:
        changes = (f"{name} {used} (from {asked or 'no limit'})" for name, (asked, used) in scaled.items())
        observer.note(f"The [{table}] settings are scaled to the budget: {', '.join(changes)}.")
    if estimated_seconds:
        observer.note(
            f"There is no time limit, so this runs to {end}: roughly {_duration(estimated_seconds)} here, "
            "and several times that if the networks grow large."
        )


def _duration(seconds: float) -> str:
    for size, unit in ((86400, "days"), (3600, "hours"), (60, "minutes")):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} seconds"
