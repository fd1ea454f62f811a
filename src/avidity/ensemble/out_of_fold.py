"""The ensemble's predictions for its own training images, each from the members that never trained on that image."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from avidity.data.training_set import DataRecord
from avidity.engine import HeldOut
from avidity.engine.history import read_held_out
from avidity.ensemble.model import EnsembleRecord
from avidity.errors import AvidityError
from avidity.runs.folder import DATA, FOLDS, MODEL, RunFolder, held_out_file
from avidity.task import Indices, Labels, Numbers, Predictions


@dataclass(frozen=True)
class OutOfFold:
    """The ensemble's predictions for the training images in `rows`, beside their labels."""

    rows: Indices
    labels: Labels
    predictions: Predictions
    mistakes: Numbers
    """How glaring each image's mistake is, or 0 where there is none."""

    def surest_mistakes(self, count: int) -> Indices:
        """Return the positions, among `rows`, of the most glaring mistakes."""
        wrong = np.flatnonzero(self.mistakes)
        return wrong[np.argsort(-self.mistakes[wrong], kind="stable")[:count]]


def out_of_fold_average(members: Sequence[tuple[HeldOut, float]]) -> HeldOut:
    """Return each image's weighted average over the members that held it out. Each member comes with its weight."""
    rows = np.unique(np.concatenate([own.rows for own, _ in members]))
    sums, weights = np.zeros((len(rows), members[0][0].predictions.shape[1])), np.zeros((len(rows), 1))
    for own, weight in members:
        sums[places := np.searchsorted(rows, own.rows)] += weight * own.predictions
        weights[places] += weight
    return HeldOut(rows, (sums / weights).astype(np.float32))


def out_of_fold(run: RunFolder) -> OutOfFold | None:
    """Return the saved model's out-of-fold predictions, or None if no member has held out any image."""
    record, members = run.read_record(MODEL, EnsembleRecord), []
    for member in (member for member in record.members if run.has(held_out_file(member.scored_trial))):
        if len((own := read_held_out(run, member.scored_trial, member.views)).rows):
            members.append(
                (HeldOut(own.rows, record.target.tempered(own.predictions, member.temperature)), member.weight)
            )
    if not members:
        return None
    rows, averaged = out_of_fold_average(members)
    labels, predictions = run.read_tensors(FOLDS)["labels"].numpy()[rows], record.calibration.apply(averaged)
    return OutOfFold(rows, labels, predictions, record.target.mistakes(predictions, labels))


def out_of_fold_table(path: Path) -> list[dict[str, Any]]:
    """Return the rows that the `out-of-fold` command prints."""
    run = RunFolder.open(path)
    run.require_model()
    if not (found := out_of_fold(run)):
        raise AvidityError(f"No member of {path} has predicted held-out images. Fit without a preset, and to the end.")
    target, names = run.read_record(MODEL, EnsembleRecord).target, run.read_record(DATA, DataRecord).names
    folds = run.read_tensors(FOLDS)["folds"].tolist()
    return [
        {"input": names[row], "fold": folds[row]} | target.answer_beside_label(prediction, label)
        for row, label, prediction in zip(found.rows, found.labels, found.predictions, strict=True)
    ]
