"""scikit-learn's metrics, for many weightings of the images at once.

A bootstrap would call scikit-learn hundreds of times for each class, and importing it delays every fit. Tests check
that the results equal its own. `weights` has the shape (images, weightings), and a result has a value for each.
"""

import numpy as np
import torch

from avidity.task.arrays import Indices, Mask, Numbers, Predictions


def mean(values: Numbers | Mask, weights: Numbers) -> Numbers:
    return values @ weights / weights.sum(0)


def roc_auc(scores: Predictions, is_positive: Mask, weights: Numbers) -> Numbers:
    """Return the area under the ROC curve. It is NaN without both a positive and a negative image."""
    above, not_below = _weight_above(scores[~is_positive], weights[~is_positive], scores[is_positive])
    pairs = weights[is_positive].sum(0) * weights[~is_positive].sum(0)
    return 1 - ratio((weights[is_positive] * (above + not_below)).sum(0) / 2, pairs)


def average_precision(scores: Predictions, is_positive: Mask, weights: Numbers) -> Numbers:
    """Return the area under the precision-recall curve. It is NaN without a positive image."""
    cuts = scores[is_positive]
    right, wrong = (_weight_above(scores[own], weights[own], cuts)[1] for own in (is_positive, ~is_positive))
    return ratio((weights[is_positive] * right / (right + wrong)).sum(0), weights[is_positive].sum(0))


def misordered(scores: Predictions, is_positive: Mask) -> Numbers:
    """Return the share of the negative images that outscore each positive one. The mean is 1 minus the AUC."""
    negatives = scores[~is_positive]
    above, not_below = _weight_above(negatives, np.ones((len(negatives), 1)), scores[is_positive])
    return (above + not_below)[:, 0] / 2 / max(len(negatives), 1)


def tally(classes: Indices, weights: Numbers, count: int) -> Numbers:
    """Return the weight of each of `count` classes, in the shape (classes, weightings)."""
    totals = torch.zeros(count, weights.shape[1], dtype=torch.float64)
    return totals.index_add_(0, torch.from_numpy(classes), torch.from_numpy(weights)).numpy()


def macro(values: Numbers | list[Numbers]) -> Numbers:
    """Return the mean over the classes, leaving out those for which the metric is NaN."""
    return ratio(np.nansum(values, 0), np.isfinite(values).sum(0))


def ratio(parts: Numbers, wholes: Numbers) -> Numbers:
    """Divide, with NaN where the whole is zero."""
    return parts / np.where(wholes == 0, np.nan, wholes)


def _weight_above(scores: Predictions, weights: Numbers, cuts: Predictions) -> tuple[Numbers, Numbers]:
    """Return the total weight of the scores above each cut, and of those that are not below it."""
    order, totals = np.argsort(-scores), np.zeros((len(scores) + 1, weights.shape[1]))
    np.cumsum(weights[order], 0, out=totals[1:])
    return totals[np.searchsorted(-scores[order], -cuts)], totals[np.searchsorted(-scores[order], -cuts, "right")]
