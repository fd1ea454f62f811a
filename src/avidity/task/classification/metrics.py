"""The figures that `evaluate` gives for a classifier."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from avidity.task.arrays import Indices, Label, Mask, Predictions
from avidity.task.classification.calibration import Calibration, log_losses
from avidity.task.classification.estimate import Estimate

_ECE_BINS = 15


@dataclass(frozen=True)
class ClassResult:
    label: Label
    images: int
    recall: float


@dataclass(frozen=True)
class Metrics:
    """A classifier's results on labelled images. docs/commands.md explains the fields."""

    accuracy: float
    balanced_accuracy: float
    nll: float
    ece: float
    at_chance: bool
    classes: tuple[ClassResult, ...]

    @classmethod
    def of(cls, probabilities: Predictions, labels: Indices, names: Sequence[Label]) -> "Metrics":
        is_right, overall = probabilities.argmax(1) == labels, Estimate.of(probabilities.argmax(1), labels)
        counts, right = np.bincount(labels).tolist(), np.bincount(labels, is_right).tolist()
        by_class = tuple(ClassResult(names[at], count, right[at] / count) for at, count in enumerate(counts) if count)
        nll = float(log_losses(probabilities, labels, Calibration()).mean())
        ece = expected_calibration_error(probabilities.max(1), is_right)
        return cls(overall.accuracy, overall.balanced_accuracy, nll, ece, overall.at_chance, by_class)


def expected_calibration_error(confidence: Predictions, is_right: Mask) -> float:
    """Return the gap between confidence and accuracy, averaged over the images in bins of equal width."""
    bins = np.minimum((confidence * _ECE_BINS).astype(int), _ECE_BINS - 1)
    return float(np.abs(np.bincount(bins, weights=confidence - is_right)).sum() / len(is_right))
