"""Finds no-data values, such as -9999, which would swamp the mean and deviation that all images are scaled by."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avidity.data.scale import FAR, are_steady

Extremes = NDArray[np.float64]
"""(images, bands, 4): the lowest value, the next lowest, the next highest, and the highest."""
Limits = tuple[tuple[float, float], ...]
"""The lowest and highest value of each band."""

_USUAL_MARKS, _HUGE = (99, 999, 9999, 99_999, 999_999, 32_767, 32_768, 65_535), 1e9
_FEW = 3
_DRAFT_STRIDE = 5
_MARGIN = 0.1
"""No-data pixels are put this share of the range's width outside it, where a network can still tell them from data."""


@dataclass(frozen=True)
class Findings:
    strays: NDArray[np.bool_]
    """The few images to leave out."""
    marked: NDArray[np.bool_]
    """The many images with no-data pixels, which are kept."""
    marks: list[float]
    limits: Limits
    """What to clip all images to, if any are marked."""

    def __bool__(self) -> bool:
        return bool(self.strays.any() or self.marks)


def extremes(pixels: NDArray[Any], *, draft: bool = False) -> Extremes:
    """Of images of (count, height, width, bands). A draft takes the inner two from a sample of the pixels."""
    low, high = _reduced(np.minimum, pixels), _reduced(np.maximum, pixels)
    sample = pixels[:, ::_DRAFT_STRIDE, ::_DRAFT_STRIDE] if draft else pixels
    values = np.ascontiguousarray(sample.transpose(0, 3, 1, 2)).reshape(*low.shape[:2], -1)
    next_low = np.where(values > low, values, high).min(2, keepdims=True)
    next_high = np.where(values < high, values, low).max(2, keepdims=True)
    return np.concatenate([low, next_low, next_high, high], 2, dtype=np.float64)


def _reduced(function: np.ufunc, pixels: NDArray[Any]) -> NDArray[Any]:
    """To (count, bands, 1). NumPy is slow to reduce all axes but a short last one, so the rows go first."""
    rows = function.reduce(pixels, 1).transpose(0, 2, 1).copy() if pixels.shape[3] > 1 else pixels
    return function.reduce(rows.reshape(len(pixels), pixels.shape[3], -1), 2, keepdims=True)


def is_usual_mark(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    return np.isin(np.abs(values), _USUAL_MARKS) | (np.abs(values) > _HUGE)


def find_no_data(found: Extremes, dtype: str) -> Findings:
    ranges = np.array([_range_of_data(band) for band in found.swapaxes(0, 1)])
    is_mark = (found < ranges[:, :1]) | (found > ranges[:, 1:])
    marked, few = np.asarray(is_mark.any((1, 2))), min(_FEW, len(found) // 10)
    if marked.sum() <= few:
        return Findings(marked | _outliers(found, few), np.zeros_like(marked), [], ())
    limits = ranges + np.diff(ranges) * [-_MARGIN, _MARGIN]
    if dtype != "float32":
        limits = np.c_[np.floor(limits[:, 0]), np.ceil(limits[:, 1])].clip(0, np.iinfo(dtype).max)
    strays = _outliers(found.clip(ranges[:, :1], ranges[:, 1:]), few)
    return Findings(strays, marked, np.unique(found[is_mark]).tolist(), tuple(map(tuple, limits.tolist())))


def _range_of_data(band: NDArray[np.float64]) -> tuple[float, float]:
    """Without values that lie far from all others, if they are the usual marks or alone at their end of the range.

    Far values that vary, such as the brightness of stars, are data.
    """
    values = np.unique(band)
    core = values[~is_usual_mark(values)]
    core = core[1:-1] if len(core) > 3 else core
    if len(core) > 1:
        reach = FAR * (core[-1] - core[0])
        values = values[(values >= core[0] - reach) & (values <= core[-1] + reach)]
    return values[0], values[-1]


def _outliers(found: Extremes, few: int) -> NDArray[np.bool_]:
    """A few images whose values lie far from those of a steady set, as when no-data pixels were resampled."""
    lows, highs = found.min((1, 2)), found.max((1, 2))
    low, high = np.sort(lows)[few], np.sort(highs)[-1 - few]
    if low >= high or not are_steady(np.maximum(-lows, highs)):
        return np.zeros(len(found), bool)
    return (lows < low - FAR * (high - low)) | (highs > high + FAR * (high - low))
