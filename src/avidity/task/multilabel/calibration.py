"""Platt scaling for each label."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from avidity.task.arrays import Labels, Numbers, Predictions
from avidity.task.target import BaseCalibration

_SMALLEST_PROBABILITY = 1e-6
_SLOPES = 0.02, 20.0
_PRIOR_SPREADS = 0.5, 2.0
"""The prior standard deviations of a label's slope about the mean slope, as a logarithm, and of its offset."""


@dataclass(frozen=True)
class LabelCalibration(BaseCalibration):
    """Maps each label's probability p to sigmoid(slope * logit(p) / temperature + offset)."""

    slopes: tuple[float, ...] = ()

    def logits(self, probabilities: Tensor) -> Tensor:
        kept = probabilities.clamp(_SMALLEST_PROBABILITY, 1 - _SMALLEST_PROBABILITY)
        logits = (kept.log() - (1 - kept).log()) / self.temperature
        return logits * logits.new_tensor(self.slopes) + logits.new_tensor(self.offsets) if self.slopes else logits

    def __call__(self, probabilities: Tensor) -> Tensor:
        return self.logits(probabilities).sigmoid()


def log_losses(probabilities: Predictions, labels: Labels, calibration: LabelCalibration) -> Numbers:
    """Return each image's negative log-likelihood, averaged over the labels. An unknown label adds nothing."""
    logits, truth = calibration.logits(torch.from_numpy(probabilities).double()), torch.from_numpy(labels).double()
    return F.binary_cross_entropy_with_logits(logits, truth, reduction="none").nan_to_num().mean(1).numpy()


def fit_calibration(probabilities: Predictions, labels: Labels) -> LabelCalibration:
    """Find each label's slope and offset. A label with few positive images takes its slope from the others."""
    from scipy.optimize import minimize  # Slow to import, and `predict` does not need it.

    logits, given = (
        LabelCalibration().logits(torch.from_numpy(probabilities).double()),
        torch.from_numpy(labels).double(),
    )
    is_known, (count, width) = given.isfinite(), labels.shape
    positives, negatives = (given == 1).sum(0), (given == 0).sum(0)
    # As in Platt's scaling, a few images without a mistake are no proof that there will never be one.
    truth = torch.where(given == 1, (positives + 1) / (positives + 2), 1 / (negatives + 2)).double()
    slope_stiffness, offset_stiffness = (spread**-2 for spread in _PRIOR_SPREADS)

    def loss_and_gradient(values: Numbers) -> tuple[float, Numbers]:
        log_slopes, offsets = torch.from_numpy(values).chunk(2)
        scaled, apart = logits * log_slopes.exp(), log_slopes - log_slopes.mean()
        loss = (F.binary_cross_entropy_with_logits(scaled + offsets, truth, reduction="none") * is_known).sum()
        loss += (slope_stiffness * apart @ apart + offset_stiffness * offsets @ offsets) / 2
        errors = ((scaled + offsets).sigmoid() - truth) * is_known
        gradient = (errors * scaled).sum(0) + slope_stiffness * apart, errors.sum(0) + offset_stiffness * offsets
        return float(loss) / count, torch.cat(gradient).numpy() / count

    bounds = [tuple(np.log(_SLOPES))] * width + [(None, None)] * width
    # TNC, unlike L-BFGS-B, leaves SciPy's BLAS threads asleep.
    found = minimize(loss_and_gradient, np.zeros(2 * width), jac=True, method="TNC", bounds=bounds, tol=1e-5).x
    log_slopes, offsets = np.split(found, 2)
    relative = np.exp(log_slopes - log_slopes.mean())
    return LabelCalibration(float(np.exp(-log_slopes.mean())), tuple(offsets.tolist()), (), tuple(relative.tolist()))
