"""A classifier's metrics, for many weightings of the images at once. docs/tasks.md explains them."""

from typing import Any

import numpy as np

from avidity.task.arrays import Indices, Mask, Numbers, Predictions
from avidity.task.metrics import macro, mean, ratio, roc_auc, tally

_ECE_BINS = 15
_TOP = 5
_MANY_CLASSES = 10
"""From this many classes on, the top-5 accuracy is given."""


def class_scores(answers: Indices, labels: Indices, weights: Numbers, count: int) -> dict[str, Numbers]:
    """Return the precision, recall and F1 of each of `count` classes. They are NaN where they would be 0 / 0."""
    right = answers == labels
    hits, claimed, present = (
        tally(labels[right], weights[right], count),
        *(tally(own, weights, count) for own in (answers, labels)),
    )
    return {"precision": ratio(hits, claimed), "recall": ratio(hits, present), "f1": ratio(2 * hits, claimed + present)}


def measure(
    probabilities: Predictions, answers: Indices, labels: Indices, weights: Numbers, positive: int
) -> dict[str, Numbers]:
    """Return the metrics that need no calibration. With two classes, sensitivity is the recall of `positive`."""
    count = probabilities.shape[1]
    by_class, total = class_scores(answers, labels, weights, count), weights.sum(0)
    by_chance = (tally(answers, weights, count) * tally(labels, weights, count)).sum(0) / total**2
    areas = [
        roc_auc(probabilities[:, own], labels == own, weights) for own in ([positive] if count == 2 else range(count))
    ]
    found = {"auc": macro(areas), "macro_f1": macro(by_class["f1"])}
    found["kappa"] = 1 - ratio(mean(answers != labels, weights), (1 - by_chance).round(12))
    if count == 2:
        found |= {"sensitivity": by_class["recall"][positive], "specificity": by_class["recall"][1 - positive]}
    if count >= _MANY_CLASSES:
        ahead = (probabilities > probabilities[np.arange(len(labels)), labels, None]).sum(1)
        found["top_5_accuracy"] = mean(ahead < _TOP, weights)
    return found


def expected_calibration_error(confidence: Predictions, is_right: Mask, weights: Numbers | None = None) -> Any:
    """Return the gap between confidence and accuracy, averaged over the images in bins of equal width."""
    if weights is None:
        return float(expected_calibration_error(confidence, is_right, np.ones((len(is_right), 1)))[0])
    bins = np.minimum((confidence * _ECE_BINS).astype(np.int64), _ECE_BINS - 1)
    return np.abs(tally(bins, weights * (confidence - is_right)[:, None], _ECE_BINS)).sum(0) / weights.sum(0)
