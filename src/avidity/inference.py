"""Applies a finished run to new images: predict and evaluate."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from avidity.data.arrays import ArrayImages
from avidity.data.folds import Indices
from avidity.data.images import Images, Label, check_scale
from avidity.data.sources import open_inputs, open_source
from avidity.data.training_set import number_labels
from avidity.ensemble.calibration import Probabilities, expected_calibration_error, losses
from avidity.ensemble.model import Ensemble, EnsembleRecord, load_ensemble
from avidity.nets.build import cost_of
from avidity.runs.folder import RunFolder
from avidity.training.device import choose_device

_ACTIVATIONS_PER_BATCH = {"cpu": 1 << 22, "mps": 1 << 25, "cuda": 1 << 27}
"""On a CPU, a batch that stays in the cache is the fastest."""


@dataclass(frozen=True)
class Predictions:
    inputs: list[str]
    classes: tuple[Label, ...]
    probabilities: Probabilities


@dataclass(frozen=True)
class MemberResult:
    candidate: int
    weight: float
    accuracy: float


@dataclass(frozen=True)
class Evaluation:
    accuracy: float
    balanced_accuracy: float
    nll: float
    ece: float
    images: int
    part: str
    """Which images were used: test or all."""
    members: tuple[MemberResult, ...]


@dataclass(frozen=True)
class Answers:
    """A run's answers on labelled images."""

    ensemble: EnsembleRecord
    part: str
    labels: Indices
    probabilities: Probabilities
    member_labels: Indices
    """(members, images)"""


def predict(run: Path, inputs: Sequence[Path], device: str = "auto") -> Predictions:
    ensemble = load_ensemble(RunFolder.open(run))
    parts = open_inputs(inputs, ensemble.record.canvas)
    probabilities = torch.cat([ensemble.combine(votes) for votes in _poll(ensemble, parts, device)])
    return Predictions([name for part in parts for name in part.names], ensemble.record.classes, probabilities.numpy())


def answer(run: Path, data: str, device: str = "auto") -> Answers:
    """On the data's test part, or on all of the data if it has none."""
    ensemble, source = load_ensemble(RunFolder.open(run)), open_source(data)
    parts = [source["test"]()] if "test" in source else [load() for load in source.values()]
    labels = number_labels([label for part in parts for label in part.labels], ensemble.record.classes, data)
    combined, by_member = [], []
    for votes in _poll(ensemble, [part.images for part in parts], device):
        combined.append(ensemble.combine(votes))
        by_member.append(votes.argmax(2))
    used = "test" if "test" in source else "all"
    return Answers(ensemble.record, used, labels, torch.cat(combined).numpy(), torch.cat(by_member, 1).numpy())


def evaluate(run: Path, data: str, device: str = "auto") -> Evaluation:
    return measure(answer(run, data, device))


def measure(answers: Answers) -> Evaluation:
    from sklearn.metrics import accuracy_score, balanced_accuracy_score  # Slow to import; `predict` does without.

    labels, probabilities = answers.labels, answers.probabilities
    with warnings.catch_warnings():
        # A test part may well lack some classes.
        warnings.simplefilter("ignore", UserWarning)
        balanced_accuracy = balanced_accuracy_score(labels, probabilities.argmax(1))
    return Evaluation(
        accuracy=float(accuracy_score(labels, probabilities.argmax(1))),
        balanced_accuracy=float(balanced_accuracy),
        nll=float(losses(probabilities, labels).mean()),
        ece=expected_calibration_error(probabilities, labels),
        images=len(labels),
        part=answers.part,
        members=tuple(
            MemberResult(member.candidate, member.weight, float(np.mean(given == labels)))
            for member, given in zip(answers.ensemble.members, answers.member_labels, strict=True)
        ),
    )


@torch.inference_mode()
def _poll(ensemble: Ensemble, parts: Sequence[Images], device_name: str) -> Iterator[Tensor]:
    """The members' votes, a batch at a time, on the CPU."""
    device, canvas, peak = choose_device(device_name), ensemble.record.canvas, ensemble.record.peak
    ensemble.to(device)
    activations = max(cost_of(member.architecture).activations for member in ensemble.record.members)
    for part in parts:
        if isinstance(part, ArrayImages):
            same_type = part.pixels.dtype.name == canvas.dtype != "float32"
            check_scale(part.origin, part.peak(), peak, may_be_dark=same_type)
        for chunk in part.read(canvas):
            if not isinstance(part, ArrayImages):
                check_scale("the image files", float(chunk.abs().max()), peak, may_be_dark=canvas.dtype != "float32")
            for batch in chunk.split(max(8, _ACTIVATIONS_PER_BATCH[device.type] // activations)):
                yield ensemble.poll(batch.to(device)).cpu()
