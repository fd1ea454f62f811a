"""The ensemble's answers for its own training images, each from networks that never trained on it."""

from pathlib import Path
from typing import Any

import torch

from avidity.data.training_set import DataRecord
from avidity.ensemble.calibration import Calibration
from avidity.ensemble.model import EnsembleRecord
from avidity.errors import AvidityError
from avidity.runs.folder import DATA, FOLDS, MODEL, RunFolder, held_out_file


def out_of_fold_table(path: Path) -> list[dict[str, Any]]:
    run = RunFolder.open(path)
    run.require_model()
    record, (folds, labels) = (
        run.read_record(MODEL, EnsembleRecord),
        map(run.read_tensors(FOLDS).get, ("folds", "labels")),
    )
    assert folds is not None and labels is not None
    votes = torch.zeros(len(labels), len(record.classes))
    for member in record.members:
        file = held_out_file(member.candidate if member.witness is None else member.witness)
        if len((saved := run.read_tensors(file) if run.has(file) else {}).get("rows", ())):
            own = torch.stack([saved[view] for view in member.views if view in saved]).mean(0)
            votes[saved["rows"]] += member.weight * Calibration(member.temperature).logs(own).exp()
    if not len(rows := votes.sum(1).nonzero()[:, 0]):
        raise AvidityError(f"No member of {path} has predicted held-out images. Fit without a preset, and to the end.")
    probabilities = record.calibration.logs(votes[rows] / votes[rows].sum(1, keepdim=True)).exp()
    names = run.read_record(DATA, DataRecord).names if run.has(DATA) else [f"[{row}]" for row in range(len(labels))]
    columns = rows, folds[rows], labels[rows], *probabilities.max(1), probabilities[range(len(rows)), labels[rows]]
    return [
        {
            "input": names[row],
            "fold": fold,
            "label": record.classes[label],
            "predicted": record.classes[predicted],
            "confidence": round(confidence, 6),
            "label_probability": round(own, 6),
        }
        for row, fold, label, confidence, predicted, own in zip(*(column.tolist() for column in columns), strict=True)
    ]
