"""Applies a finished run to new images: predict and evaluate."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from avidity.data.arrays import ArrayImages, check_scale
from avidity.data.images import Images, Label
from avidity.data.sources import open_inputs, open_source
from avidity.data.training_set import number_labels
from avidity.ensemble.calibration import Probabilities, expected_calibration_error, losses
from avidity.ensemble.model import Ensemble, load_ensemble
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


def predict(run: Path, inputs: Sequence[Path], device: str = "auto") -> Predictions:
    ensemble = load_ensemble(RunFolder.open(run))
    parts = open_inputs(inputs, ensemble.record.pixels.canvas.bands)
    probabilities = torch.cat([ensemble.combine(votes) for votes in poll_members(ensemble, parts, device)])
    return Predictions([name for part in parts for name in part.names], ensemble.record.classes, probabilities.numpy())


def evaluate(run: Path, data: str, device: str = "auto") -> Evaluation:
    """Scores the run on the data's test part, or on all of the data if it has none."""
    from sklearn.metrics import accuracy_score, balanced_accuracy_score  # Slow to import; `predict` does without.

    ensemble, source = load_ensemble(RunFolder.open(run)), open_source(data)
    parts = [source["test"]()] if "test" in source else [load() for load in source.values()]
    labels = number_labels([label for part in parts for label in part.labels], ensemble.record.classes, data)
    combined, member_answers = [], []
    for votes in poll_members(ensemble, [part.images for part in parts], device):
        combined.append(ensemble.combine(votes))
        member_answers.append(votes.argmax(2))
    probabilities = torch.cat(combined).numpy()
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
        part="test" if "test" in source else "all",
        members=tuple(
            MemberResult(member.candidate, member.weight, float(np.mean(answers == labels)))
            for member, answers in zip(ensemble.record.members, torch.cat(member_answers, 1).numpy(), strict=True)
        ),
    )


@torch.inference_mode()
def poll_members(ensemble: Ensemble, parts: Sequence[Images], device_name: str) -> Iterator[Tensor]:
    """The members' votes, a batch at a time, on the CPU."""
    device, pixels = choose_device(device_name), ensemble.record.pixels
    ensemble.to(device)
    activations = max(member.architecture.cost().activations for member in ensemble.record.members)
    for part in parts:
        if isinstance(part, ArrayImages):
            check_scale(part, pixels.peak, pixels.canvas.dtype)
        for chunk in part.read(pixels.canvas):
            for batch in chunk.split(max(8, _ACTIVATIONS_PER_BATCH[device.type] // activations)):
                yield ensemble.poll(batch.to(device)).cpu()
