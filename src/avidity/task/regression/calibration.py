"""Corrects predicted values by a line, and sizes their intervals by split conformal prediction (Lei et al., 2018)."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from avidity.task.arrays import Numbers, Predictions
from avidity.task.target import BaseCalibration

COVERAGE = 0.9
_STEEPEST = 2.0
_EVEN_PARTS = np.array([0.02, 0.3, 1.0, 5.0])
"""The widths to try adding to every interval, as multiples of the mean width. They make up for noisy widths."""


@dataclass(frozen=True)
class ValueCalibration(BaseCalibration):
    """Maps a value to slope * value + offset, and its distance from each end to stretch * distance + margin.

    Predictions hold all columns' values, then their intervals' lower ends, and then the upper ends.
    """

    slopes: tuple[float, ...] = ()
    stretches: tuple[float, ...] = ()
    margins: tuple[float, ...] = ()
    never_negative: tuple[bool, ...] = ()
    """The columns without a negative training label, such as counts. They get no negative prediction."""

    def __call__(self, predictions: Tensor) -> Tensor:
        values, lows, highs = predictions.chunk(3, -1)
        below, above = (values - lows) * self.temperature, (highs - values) * self.temperature
        if self.slopes:
            parts = (self.slopes, self.offsets, self.stretches, self.margins)
            slopes, offsets, stretches, margins = map(predictions.new_tensor, parts)
            values, below, above = values * slopes + offsets, below * stretches + margins, above * stretches + margins
        calibrated = torch.cat([values, values - below, values + above], -1)
        lowest = [0.0 if is_so else -math.inf for is_so in self.never_negative * 3]
        return calibrated.maximum(calibrated.new_tensor(lowest)) if lowest else calibrated


def fit_calibration(predictions: Predictions, labels: Numbers, *, to_median: bool) -> ValueCalibration:
    """Fit each column's calibration. The temperature is the typical factor by which the intervals were too narrow."""
    columns = zip(*(part.T for part in np.split(predictions.astype(np.float64), 3, 1)), labels.T, strict=True)
    offsets, slopes, stretches, margins, factors = np.array(
        [_fit_column(*own, to_median=to_median) for own in columns]
    ).T
    temperature = float(np.clip(np.median(factors), 0.02, 50))
    first, *rest = (tuple(values.tolist()) for values in (offsets, slopes, stretches / temperature, margins))
    return ValueCalibration(temperature, first, (), *rest)


def _fit_column(values: Numbers, lows: Numbers, highs: Numbers, labels: Numbers, *, to_median: bool) -> list[float]:
    centred = values - values.mean()
    # Two more images on the diagonal keep the slope sane where there are few, and hardly count among many.
    prior = 2 * centred.var()
    slope = (
        np.clip((centred @ (labels - labels.mean()) + prior) / (centred @ centred + prior), 0, _STEEPEST)
        if prior
        else 0
    )
    offset = (np.median if to_median else np.mean)(labels - slope * values)
    errors, widths = labels - (slope * values + offset), highs - lows
    reaches = np.where(errors < 0, values - lows, highs - values)
    evens = _EVEN_PARTS * (widths.mean() / 2 or 1.0)
    rank = min(math.ceil((len(labels) + 1) * COVERAGE), len(labels)) - 1
    stretches = np.partition(np.abs(errors)[:, None] / (reaches[:, None] + evens), rank, 0)[rank]
    # The interval score (Gneiting and Raftery, 2007) rewards intervals that are wide only where the errors are large.
    misses = (np.abs(errors)[:, None] - stretches * (reaches[:, None] + evens)).clip(min=0).mean(0)
    best = np.argmin(stretches * (widths.mean() + 2 * evens) + 2 / (1 - COVERAGE) * misses)
    return [float(offset), slope, stretches[best], stretches[best] * evens[best], stretches[0]]
