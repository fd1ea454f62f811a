"""The scale on which a network learns one column of numbers: standardised, and less skewed than the user's."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from avidity.task.arrays import Numbers

_SOFTNESSES = (30.0, 4.0, 2.0, 1.0, 0.5, 0.25, 0.1, 0.03, 0.01)
"""The values of `softness` to try, as multiples of the labels' standard deviation. The first is nearly linear."""
_TOLERABLE_SKEW = 0.5
_TAILS = 0.02
"""The share of the distinct labels at each end that may be outliers, and so does not decide the scale."""
_FARTHEST = 6.0
"""A label that lies more standard deviations than this from the mean, on the learning scale, counts as lying there."""
_MARGIN = 0.5
"""How far predictions may go beyond the training labels, in standard deviations on the learning scale."""


@dataclass(frozen=True)
class Scale:
    """Maps a value to (asinh((value - anchor) / softness) - centre) / spread, which compresses a long tail."""

    anchor: float
    softness: float
    centre: float
    spread: float
    bounds: tuple[float, float]
    """The range of the training labels on the learning scale, without outliers."""
    mean: float
    deviation: float
    """The standard deviation of the training labels, in the user's units and without outliers."""
    is_never_negative: bool

    @classmethod
    def of(cls, labels: Numbers) -> "Scale":
        """Return the mildest transform that leaves the labels little skewed. They must not all be equal."""
        # Distinct values decide what is far out, since a count that is nearly always 0 has all its meaning in the rest.
        distinct = np.unique(labels)
        beyond = math.ceil(_TAILS * len(distinct))
        low, high = np.quantile(labels, [_TAILS, 1 - _TAILS])
        core = labels.clip(min(low, distinct[beyond]), max(high, distinct[-1 - beyond]))
        core = core if np.ptp(core) else labels
        anchor = float(core.min() if _skew(core) >= 0 else core.max())
        for softness in (float(multiple * core.std()) for multiple in _SOFTNESSES):
            if abs(_skew(bent := np.arcsinh((core - anchor) / softness))) <= _TOLERABLE_SKEW:
                break
            # No transform mends the skew of a column that is mostly one value, such as a count that is mostly 0.
            if np.mean(core == anchor) > 0.5 and softness <= core.std():
                break
        centre, spread = float(bent.mean()), float(bent.std())
        reach = max(_FARTHEST, float(np.abs(bent - centre).max() / spread))
        learned = ((np.arcsinh((labels - anchor) / softness) - centre) / spread).clip(-reach, reach)
        kept = anchor + softness * np.sinh(learned * spread + centre)
        bounds = float(learned.min()), float(learned.max())
        return cls(
            anchor, softness, centre, spread, bounds, float(kept.mean()), float(kept.std()), bool(labels.min() >= 0)
        )

    def encode(self, values: Tensor) -> Tensor:
        return ((torch.asinh((values - self.anchor) / self.softness) - self.centre) / self.spread).clamp(*self.bounds)

    def decode(self, learned: Tensor, margin: float = _MARGIN) -> Tensor:
        learned = learned.clamp(self.bounds[0] - margin, self.bounds[1] + margin)
        return self.anchor + self.softness * torch.sinh(learned * self.spread + self.centre)


def _skew(values: Numbers) -> float:
    return float((((values - values.mean()) / values.std()) ** 3).mean())
