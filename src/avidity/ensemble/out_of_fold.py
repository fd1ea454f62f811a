"""The ensemble's answers for its own training images, each from networks that never trained on it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from avidity.data.folds import Indices
from avidity.data.training_set import DataRecord
from avidity.ensemble.calibration import Calibration, Probabilities
from avidity.ensemble.model import EnsembleRecord
from avidity.errors import AvidityError
from avidity.runs.folder import DATA, FOLDS, MODEL, RunFolder, held_out_file


@dataclass(frozen=True)
class OutOfFold:
    rows: Indices
    labels: Indices
    probabilities: Probabilities

    @property
    def predicted(self) -> Indices:
        return self.probabilities.argmax(1)

    @property
    def is_right(self) -> NDArray[np.bool_]:
        return self.predicted == self.labels

    def surest_mistakes(self, count: int) -> Indices:
        """Places among `rows`."""
        wrong = np.flatnonzero(~self.is_right)
        return wrong[np.argsort(-self.probabilities[wrong].max(1), kind="stable")[:count]]


def out_of_fold(run: RunFolder) -> OutOfFold | None:
    record, labels = run.read_record(MODEL, EnsembleRecord), run.read_tensors(FOLDS)["labels"]
    votes = torch.zeros(len(labels), len(record.classes))
    for member in record.members:
        file = held_out_file(member.speaker)
        if len((saved := run.read_tensors(file) if run.has(file) else {}).get("rows", ())):
            own = torch.stack([saved[view] for view in member.views if view in saved]).mean(0)
            votes[saved["rows"]] += member.weight * Calibration(member.temperature).logs(own).exp()
    if not len(rows := votes.sum(1).nonzero()[:, 0]):
        return None
    probabilities = record.calibration.apply((votes[rows] / votes[rows].sum(1, keepdim=True)).numpy())
    return OutOfFold(rows.numpy(), labels[rows].numpy(), probabilities)


def image_names(run: RunFolder) -> list[str]:
    if run.has(DATA):
        return run.read_record(DATA, DataRecord).names
    return [f"[{row}]" for row in range(len(run.read_tensors(FOLDS)["labels"]) if run.has(FOLDS) else 0)]


def out_of_fold_table(path: Path) -> list[dict[str, Any]]:
    run = RunFolder.open(path)
    run.require_model()
    if not (answers := out_of_fold(run)):
        raise AvidityError(f"No member of {path} has predicted held-out images. Fit without a preset, and to the end.")
    classes, names = run.read_record(MODEL, EnsembleRecord).classes, image_names(run)
    folds = run.read_tensors(FOLDS)["folds"].tolist()
    return [
        {
            "input": names[row],
            "fold": folds[row],
            "label": classes[label],
            "predicted": classes[shares.argmax()],
            "confidence": round(float(shares.max()), 6),
            "label_probability": round(float(shares[label]), 6),
        }
        for row, label, shares in zip(answers.rows, answers.labels, answers.probabilities, strict=True)
    ]
