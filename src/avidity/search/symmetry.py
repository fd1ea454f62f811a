"""Learns which flips keep the label, from a network that never trained on a flipped image."""

from collections.abc import Mapping

import numpy as np

from avidity.data.folds import Indices
from avidity.ensemble.calibration import Probabilities, clearly_positive, fit_temperature, losses
from avidity.spaces.augmentation import VIEWS, Symmetry, View

_TOLERATED_RISE = 0.03


def find_symmetry(predictions: Mapping[View, Probabilities], labels: Indices) -> Symmetry:
    """The largest symmetry under all of whose views held-out images are recognised as well as they are upright."""
    temperature = fit_temperature(predictions["plain"], labels)
    loss = {view: losses(probabilities, labels, temperature) for view, probabilities in predictions.items()}
    guessing = -np.log(np.bincount(labels)[labels] / len(labels))
    if not clearly_positive(guessing - loss["plain"]):
        # A network that has learned nothing is indifferent to every flip.
        return "none"
    margin = _TOLERATED_RISE * loss["plain"].mean()
    harmless = {view for view in loss if not clearly_positive(loss[view] - loss["plain"], margin)}
    return next(symmetry for symmetry in reversed(VIEWS) if harmless.issuperset(VIEWS[symmetry]))
