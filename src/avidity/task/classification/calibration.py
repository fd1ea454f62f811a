"""Temperature scaling (Guo et al., 2017), with a correction for classes of uneven size."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from avidity.task.arrays import Indices, Numbers, Predictions
from avidity.task.target import BaseCalibration

_SMALLEST_PROBABILITY = 1e-12
_SHARPNESS = (1 / 50, 20.0)
_TILT_SPREAD = 0.3
"""The prior standard deviation of the amount of `tilt` that fit_calibration adds."""


@dataclass(frozen=True)
class Calibration(BaseCalibration):
    """Maps probabilities p to softmax(log(p) / temperature + offsets)."""

    def logs(self, probabilities: Tensor) -> Tensor:
        logs = probabilities.clamp(min=_SMALLEST_PROBABILITY).log() / self.temperature
        return (logs + logs.new_tensor(self.offsets) if self.offsets else logs).log_softmax(-1)

    def __call__(self, probabilities: Tensor) -> Tensor:
        return self.logs(probabilities).exp()


def log_losses(probabilities: Predictions, labels: Indices, calibration: Calibration) -> Numbers:
    """Each image's negative log-likelihood."""
    logs = calibration.logs(torch.from_numpy(probabilities)).numpy()
    return -logs[np.arange(len(labels)), labels].astype(np.float64)


def fit_calibration(
    probabilities: Predictions, labels: Indices, weights: Numbers, offsets: Numbers, tilt: Numbers
) -> Calibration:
    """Find the temperature, and the multiple of `tilt` to add to the class `offsets`, by maximum likelihood.

    The images' `weights` have a mean of 1.
    """
    from scipy.optimize import minimize  # Slow to import, and `predict` does not need it.

    count, classes = probabilities.shape
    logs = torch.from_numpy(probabilities).double().clamp(min=_SMALLEST_PROBABILITY).log()
    base, direction, shares = torch.from_numpy(offsets), torch.from_numpy(tilt), torch.from_numpy(weights / count)
    # As in Platt's scaling, a few images without a mistake are no proof that there will never be one.
    smoothing, stiffness = 1 / (count + 2), 1 / (_TILT_SPREAD**2 * count)
    truth = torch.full_like(logs, smoothing / classes)
    truth[torch.arange(count), torch.from_numpy(labels)] += 1 - smoothing
    truth *= shares[:, None]

    def loss_and_slopes(values: Numbers) -> tuple[float, list[float]]:
        sharpness, amount = values
        calibrated = (logs * sharpness + (base + amount * direction)).log_softmax(1)
        errors = calibrated.exp() * shares[:, None] - truth
        slopes = [float((errors * logs).sum()), float(errors.sum(0) @ direction) + stiffness * amount]
        return float(-(truth * calibrated).sum()) + stiffness * amount**2 / 2, slopes

    # L-BFGS-B would wake SciPy's BLAS threads, which then fight PyTorch's for the cores and take fifty times as long.
    bounds = [_SHARPNESS, (None, None)]
    sharpness, amount = minimize(loss_and_slopes, [1.0, 0.0], jac=True, method="TNC", bounds=bounds, tol=1e-8).x
    found = offsets + amount * tilt
    return Calibration(float(1 / sharpness), tuple(found.tolist()) if found.any() else ())
