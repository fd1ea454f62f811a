"""Learns which flips keep the label, from a network that never trained on a flipped image."""

from collections.abc import Mapping

import numpy as np

from avidity.data.folds import Indices
from avidity.ensemble.calibration import Probabilities, fit_calibration, losses, standard_error
from avidity.spaces.augmentation import VIEWS, Symmetry, View

# What a view may cost, as shares of what the network has learned.
_CLEAR_HARM = 0.03
_POSSIBLE_HARM: dict[View, float] = {"mirrored": 0.15, "upended": 0.1, "transposed": 0.1}


def find_symmetry(predictions: Mapping[View, Probabilities], labels: Indices) -> Symmetry:
    """The largest symmetry under all of whose views held-out images are recognised as well as they are upright.

    A wrong flip costs several times what a right one gains, so weak evidence counts against a view.
    """
    even = np.zeros(predictions["plain"].shape[1])
    calibration = fit_calibration(predictions["plain"], labels, np.ones(len(labels)), even, even)
    upright = losses(predictions["plain"], labels, calibration)
    gain_over_guessing = -np.log(np.bincount(labels)[labels] / len(labels)) - upright
    learned = gain_over_guessing.mean()
    if learned <= 2 * standard_error(gain_over_guessing):
        # A network that has learned nothing is indifferent to every flip.
        return "none"

    def is_harmless(view: View) -> bool:
        harm = (losses(predictions[view], labels, calibration) - upright) / learned
        mean, error = harm.mean(), standard_error(harm)
        return bool(mean - 2 * error < _CLEAR_HARM and mean + error < _POSSIBLE_HARM[view])

    harmless = {view for view in predictions if view == "plain" or is_harmless(view)}
    return next(symmetry for symmetry in reversed(VIEWS) if harmless.issuperset(VIEWS[symmetry]))
