"""Finds thresholds for a classifier, which then answers with the class of the largest probability / threshold."""

import math

import numpy as np

from avidity.task.arrays import Indices, Predictions
from avidity.task.classification.metrics import class_scores
from avidity.task.metrics import macro

_POWERS = (0.0, 0.25, 0.5, 0.75, 1.0)


def for_sensitivity(
    probabilities: Predictions, labels: Indices, positive: int, sensitivity: float
) -> tuple[float, ...]:
    """Return thresholds for two classes, with which at least that share of new positive images is found on average."""
    scores = np.sort(probabilities[labels == positive, positive].astype(np.float64))
    if not len(scores):
        return ()
    # A new image falls below the kth lowest of n with a chance of k / (n + 1).
    rank = max(math.floor((1 - sensitivity) * (len(scores) + 1) + 1e-9), 1)
    threshold = float(np.clip(scores[rank - 1] * (1 - 1e-5), 1e-9, 1 - 1e-5))
    return (1 - threshold, threshold) if positive else (threshold, 1 - threshold)


def for_macro_f1(probabilities: Predictions, labels: Indices, counts: Indices) -> tuple[float, ...]:
    """Return the power of the classes' sizes that gives the best macro F1. A threshold for each class would overfit."""
    options, ones = [counts**power / (counts**power).sum() for power in _POWERS], np.ones((len(labels), 1))
    scores = [macro(class_scores((probabilities / own).argmax(1), labels, ones, len(counts))["f1"]) for own in options]
    return tuple(options[best].tolist()) if (best := int(np.argmax(scores))) else ()
