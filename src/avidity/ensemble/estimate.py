"""What the answers for labelled images say of a model."""

from dataclasses import dataclass

import numpy as np

from avidity.data.folds import Indices
from avidity.ensemble.calibration import Numbers


@dataclass(frozen=True)
class Estimate:
    accuracy: float
    interval: tuple[float, float]
    """Wilson's, at 95%."""
    balanced_accuracy: float
    at_chance: bool
    images: int

    @classmethod
    def of(cls, predicted: Indices, labels: Indices, *, is_cross_validated: bool = False) -> "Estimate":
        from scipy.stats import binomtest  # Slow to import, and `predict` does not need it.

        right, (present, counts, recall) = int((predicted == labels).sum()), recalls(predicted, labels)
        low, high = binomtest(right, len(labels)).proportion_ci(method="wilson")
        # Answers that ignore the images recall each class as often as they name it, whatever the classes' sizes.
        named = np.bincount(predicted, minlength=present.max() + 1)[present] / len(labels)
        beyond_guessing, noise = (recall - named).sum(), (named * (1 - named) / counts).sum() ** 0.5
        # Where two images each trained the other's judge, a chance likeness between them counts twice.
        noise *= 2**0.5 if is_cross_validated else 1
        at_chance = bool(len(present) > 1 and beyond_guessing <= 2 * noise)
        return cls(right / len(labels), (float(low), float(high)), float(recall.mean()), at_chance, len(labels))


def recalls(predicted: Indices, labels: Indices) -> tuple[Indices, Indices, Numbers]:
    """The classes that are present, how many images each has, and the share of those that were recognised."""
    present, counts = np.unique(labels, return_counts=True)
    return present, counts, np.bincount(labels, predicted == labels)[present] / counts
