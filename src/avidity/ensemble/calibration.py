"""Temperature scaling (Guo et al., 2017), and the measures that show whether it worked."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from avidity.data.folds import Indices

Probabilities = NDArray[np.floating[Any]]
"""(images, classes)"""

_SMALLEST_PROBABILITY = 1e-12
_TEMPERATURES = (0.05, 50.0)
_ECE_BINS = 15


def tempered_log(probabilities: Tensor, temperature: float) -> Tensor:
    """The logarithms of the probabilities, sharpened (below 1) or flattened (above 1)."""
    return (probabilities.clamp(min=_SMALLEST_PROBABILITY).log() / temperature).log_softmax(1)


def losses(probabilities: Probabilities, labels: Indices, temperature: float = 1.0) -> NDArray[np.float64]:
    """Each image's negative log-likelihood."""
    logs = tempered_log(torch.from_numpy(probabilities), temperature).numpy()
    return -logs[np.arange(len(labels)), labels].astype(np.float64)


def fit_temperature(probabilities: Probabilities, labels: Indices) -> float:
    from scipy.optimize import minimize_scalar  # Slow to import, and `predict` does not need it.

    # As in Platt's scaling, a few images without a mistake are no proof that there will never be one.
    smoothing, given, truth = 1 / (len(labels) + 2), torch.from_numpy(probabilities), torch.from_numpy(labels)

    def loss(log_temperature: float) -> float:
        logs = tempered_log(given, float(np.exp(log_temperature)))
        return float(torch.nn.functional.cross_entropy(logs, truth, label_smoothing=smoothing))

    return float(np.exp(minimize_scalar(loss, bounds=np.log(_TEMPERATURES), options={"xatol": 1e-3}).x))


def likelihood(probabilities: Probabilities, labels: Indices) -> float:
    """The geometric mean of the calibrated probability of the right class: a score from 0 to 1.

    It ranks networks on few images far more steadily than accuracy does.
    """
    return float(np.exp(-losses(probabilities, labels, fit_temperature(probabilities, labels)).mean()))


def standard_error(values: NDArray[np.float64]) -> float:
    return float(values.std() / len(values) ** 0.5)


def expected_calibration_error(probabilities: Probabilities, labels: Indices) -> float:
    """The gap between confidence and accuracy, averaged over the images in bins of equal width."""
    confidence, right = probabilities.max(1), probabilities.argmax(1) == labels
    bins = np.minimum((confidence * _ECE_BINS).astype(int), _ECE_BINS - 1)
    return float(np.abs(np.bincount(bins, weights=confidence - right)).sum() / len(labels))
