"""What --metric means: to the searches, to the choice of members and to calibration."""

import math

import numpy as np
import torch
from torch import Tensor

from avidity.data.folds import Indices
from avidity.ensemble.calibration import Calibration, Numbers, Probabilities, fit_calibration, losses
from avidity.settings import Metric


class Objective:
    def __init__(self, metric: Metric, counts: Indices, repeats: Indices) -> None:
        """Each class has `counts` training images, and an epoch shows each of them `repeats` times."""
        self.metric, shown = metric, np.log(counts * repeats)
        wanted = np.zeros(len(counts)) if metric == "balanced-accuracy" else np.log(counts)
        self._offsets, self._tilt = _centred(wanted - shown), _centred(np.log(counts))
        self.by_prior = Calibration(1.0, tuple(self._offsets.tolist()) if self._offsets.any() else ())
        """Bayes's rule from the class shares that training saw to those that the metric assumes."""
        self.has_even_classes = not (self._offsets.any() or self._tilt.any())

    def calibrate(self, probabilities: Probabilities, labels: Indices) -> Calibration:
        """Networks follow their classes' shares only roughly, so the held-out images correct Bayes's rule."""
        return fit_calibration(probabilities, labels, self._weights(labels), self._offsets, self._tilt)

    def losses(self, probabilities: Probabilities, labels: Indices, calibration: Calibration) -> Numbers:
        """Each image's part in a smooth stand-in for the metric. Brier's, like an error, is bounded."""
        if self.metric == "nll":
            return losses(probabilities, labels, calibration)
        errors = calibration.apply(probabilities).astype(np.float64)
        errors[np.arange(len(labels)), labels] -= 1
        return np.square(errors).sum(1) / 2 * self._weights(labels)

    def smooth_score(self, probabilities: Probabilities, labels: Indices) -> float:
        """From 0 to 1. It ranks networks on few images far more steadily than accuracy does."""
        return self.score_of(self.losses(probabilities, labels, self.calibrate(probabilities, labels)))

    def score_of(self, losses: Numbers) -> float:
        return math.exp(-losses.mean()) if self.metric == "nll" else 1 - float(losses.mean())

    def score(self, probabilities: Probabilities, labels: Indices) -> float:
        """The metric itself, from 0 to 1. For nll that is the geometric mean of the right class's probability."""
        return self.total(self.merits(torch.from_numpy(probabilities), torch.from_numpy(labels)).numpy(), labels)

    def merits(self, probabilities: Tensor, labels: Tensor) -> Tensor:
        """What each image adds to `score`. The probabilities may be stacked, for several networks."""
        logs = self.by_prior.logs(probabilities)
        if self.metric == "nll":
            return logs[..., torch.arange(len(labels), device=labels.device), labels]
        return (logs.argmax(-1) == labels).float()

    def total(self, merits: Numbers, labels: Indices) -> float:
        mean = float((merits * self._weights(labels)).mean())
        return math.exp(mean) if self.metric == "nll" else mean

    def _weights(self, labels: Indices) -> Numbers:
        weights = 1 / np.bincount(labels)[labels] if self.metric == "balanced-accuracy" else np.ones(len(labels))
        return weights / weights.mean()


def _centred(values: Numbers) -> Numbers:
    return (values - values.mean()).round(6)
