"""Finds no-data values such as -9999, which would distort the mean and standard deviation that normalise the images."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avidity.data.scale import FAR, are_steady

Extremes = NDArray[np.float64]
"""The lowest, second lowest, second highest and highest value in each band of each image: shape (images, bands, 4)."""
Limits = tuple[tuple[float, float], ...]
"""The (lowest, highest) value that each band is clipped to."""

_USUAL_NO_DATA, _HUGE = (99, 999, 9999, 99_999, 999_999, 32_767, 32_768, 65_535), 1e9
"""The magnitudes of conventional no-data values, and the magnitude above which any value counts as one."""
_MOST_LEFT_OUT = 3
"""Up to this many images with extreme values (and at most a tenth of all) are left out instead of being clipped."""
_DRAFT_STRIDE = 5
"""The step, in pixels along each axis, at which `extremes` samples an image in draft mode."""
_MARGIN = 0.1
"""No-data pixels are clipped to this share of the data's range outside it, so a network can tell them from data."""


@dataclass(frozen=True)
class Findings:
    """The result of searching a data set for no-data values. It is false if nothing was found."""

    strays: NDArray[np.bool_]
    """A mask of the few images to leave out, because their values lie far from those of the others."""
    marked: NDArray[np.bool_]
    """A mask of the images that have no-data pixels, when there are so many that they are kept and clipped."""
    marks: list[float]
    """The distinct no-data values in the images that are kept."""
    limits: Limits
    """The range to clip each band of every image to. It is empty unless some images are `marked`."""

    def __bool__(self) -> bool:
        return bool(self.strays.any() or self.marks)


def extremes(pixels: NDArray[Any], *, draft: bool = False) -> Extremes:
    """Return the two lowest and two highest values in each band of images of shape (count, height, width, bands).

    With `draft`, the second lowest and second highest values come from a sample of the pixels.
    """
    low, high = _reduce_per_band(np.minimum, pixels), _reduce_per_band(np.maximum, pixels)
    sample = pixels[:, ::_DRAFT_STRIDE, ::_DRAFT_STRIDE] if draft else pixels
    values = np.ascontiguousarray(sample.transpose(0, 3, 1, 2)).reshape(*low.shape[:2], -1)
    next_low = np.where(values > low, values, high).min(2, keepdims=True)
    next_high = np.where(values < high, values, low).max(2, keepdims=True)
    return np.concatenate([low, next_low, next_high, high], 2, dtype=np.float64)


def _reduce_per_band(function: np.ufunc, pixels: NDArray[Any]) -> NDArray[Any]:
    """Reduce each band of each image with `function`, to shape (count, bands, 1).

    The rows are reduced first, because NumPy is slow to reduce every axis but a short last one.
    """
    rows = function.reduce(pixels, 1).transpose(0, 2, 1).copy() if pixels.shape[3] > 1 else pixels
    return function.reduce(rows.reshape(len(pixels), pixels.shape[3], -1), 2, keepdims=True)


def is_usual_mark(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return a mask of the values that are conventional no-data values, such as -9999, 65535 or anything huge."""
    return np.isin(np.abs(values), _USUAL_NO_DATA) | (np.abs(values) > _HUGE)


def find_no_data(found: Extremes, dtype: str, *, may_leave_out: bool = True) -> Findings:
    """Find the no-data values and the outlier images in a data set, given the extreme values of every image."""
    ranges = np.array([_range_of_data(band) for band in found.swapaxes(0, 1)])
    is_mark = (found < ranges[:, :1]) | (found > ranges[:, 1:])
    marked, few = np.asarray(is_mark.any((1, 2))), min(_MOST_LEFT_OUT, len(found) // 10) * may_leave_out
    if marked.sum() <= few:
        return Findings(marked | _outliers(found, few), np.zeros_like(marked), [], ())
    limits = ranges + np.diff(ranges) * [-_MARGIN, _MARGIN]
    if dtype != "float32":
        limits = np.c_[np.floor(limits[:, 0]), np.ceil(limits[:, 1])].clip(0, np.iinfo(dtype).max)
    strays = _outliers(found.clip(ranges[:, :1], ranges[:, 1:]), few)
    return Findings(strays, marked, np.unique(found[is_mark]).tolist(), tuple(map(tuple, limits.tolist())))


def _range_of_data(band: NDArray[np.float64]) -> tuple[float, float]:
    """Return the lowest and highest value of a band over all images, ignoring no-data values.

    A value is ignored if it lies far from all others and is either a conventional no-data value or alone at its end of
    the range. Far values that vary, such as the brightness of stars, are data.
    """
    values = np.unique(band)
    core = values[~is_usual_mark(values)]
    core = core[1:-1] if len(core) > 3 else core
    if len(core) > 1:
        reach = FAR * (core[-1] - core[0])
        values = values[(values >= core[0] - reach) & (values <= core[-1] + reach)]
    return values[0], values[-1]


def _outliers(found: Extremes, few: int) -> NDArray[np.bool_]:
    """Return a mask of the few images whose values lie far outside the scale that the other images share.

    Resampled no-data pixels are one cause. Up to `few` images are marked at each end of the range.
    """
    lows, highs = found.min((1, 2)), found.max((1, 2))
    low, high = np.sort(lows)[few], np.sort(highs)[-1 - few]
    if low >= high or not are_steady(np.maximum(-lows, highs)):
        return np.zeros(len(found), bool)
    return (lows < low - FAR * (high - low)) | (highs > high + FAR * (high - low))
