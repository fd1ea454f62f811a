"""Cheap statistics that say what kind of data an array holds: pictures, signals, symbols or volumes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

Axis = Literal["rows", "columns", "bands"]
"""An axis of a stored input, in the order of (height, width, bands)."""

_SMOOTH = 0.2
"""Neighbours correlate by less than 0.1 in symbolic data, and by more than 0.3 in pictures."""
_SEAM, _MOST_PANELS = 0.3, 6
"""Pictures side by side may share a brightness, so neighbours across a seam can still correlate a little."""
_ANISOTROPIC, _MOSTLY_LEVEL = 0.3, 0.6
_MOST_SYMBOLS = 32
_UNEVEN = 5
_SHORTEST_SIDE, _LONGEST_ASPECT = 6, 4
_FEWEST_SLICES = 6
_SAMPLED_ELEMENTS, _FEWEST_SAMPLED = 1 << 20, 16


@dataclass(frozen=True)
class AxisStatistics:
    """The length of each axis of the inputs, and how alike neighbours along it are. The defaults suit photos."""

    lengths: Mapping[Axis, int] = field(default_factory=lambda: {"rows": 32, "columns": 32, "bands": 3})
    correlations: Mapping[Axis, float] = field(default_factory=lambda: dict.fromkeys(get_args(Axis), 0.9))
    """The correlation of neighbouring values, once the mean input is subtracted. It is 0 for an axis of length 1."""
    distinct_values: int = 256
    uneven: tuple[Axis, ...] = ()
    """The axes whose lines differ widely in scale or level, as sensors in different units do."""
    is_stationary: bool = False
    """Whether the mean input is the same all along the rows or the columns, so that position says nothing."""
    are_bands_stated: bool = False
    """Whether the user has said that the third axis holds bands, so that it is never read as slices."""
    panels: tuple[int, int] = (1, 1)
    """The rows and columns of separate pictures that each input is made of."""
    far_correlations: Mapping[Axis, float] = field(default_factory=lambda: {"rows": 0.5, "columns": 0.5})
    """The correlation of values that are a quarter of the side apart."""

    @classmethod
    def of(cls, inputs: NDArray[Any]) -> "AxisStatistics":
        """Measure a sample of inputs of shape (count, height, width, bands)."""
        sample = inputs[:: 1 + min(inputs.size // _SAMPLED_ELEMENTS, len(inputs) // _FEWEST_SAMPLED)]
        # A template that all inputs share would make any data look smooth.
        centred, axes = sample - sample.mean(0, dtype=np.float32), get_args(Axis)
        correlations = {axis: _correlation(np.moveaxis(centred, 1 + n, 0)) for n, axis in enumerate(axes)}
        distinct = len(np.unique(sample[:: 1 + len(sample) // _FEWEST_SAMPLED]))
        uneven = tuple(axis for n, axis in enumerate(axes[:2]) if _is_uneven(np.moveaxis(sample, 1 + n, 0)))
        is_stationary = any(_is_stationary(sample, axis) for axis in (1, 2) if sample.shape[axis] >= _SHORTEST_SIDE)
        lengths = dict(zip(axes, inputs.shape[1:], strict=True))
        rows, columns = np.moveaxis(centred, 1, 0), np.moveaxis(centred, 2, 0)
        panels = _panel_count(rows), _panel_count(columns)
        far = {axis: _correlation(own, 1 + len(own) // 4) for axis, own in zip(axes, (rows, columns), strict=False)}
        return cls(lengths, correlations, distinct, uneven, is_stationary, panels=panels, far_correlations=far)

    def lines_to_scale(self, axis: Literal["rows", "columns"]) -> Literal["rows", "columns"] | None:
        """Return that axis if each of its lines needs a scale of its own. A rare symbol must not be magnified."""
        return axis if axis in self.uneven and self.distinct_values > _MOST_SYMBOLS else None

    def is_mostly_level(self, axis: Axis) -> bool:
        """Return whether inputs differ more in their level than in what happens along that axis."""
        return self.far_correlations[axis] >= _MOSTLY_LEVEL

    def is_smooth(self, axis: Axis) -> bool:
        return self.correlations[axis] >= _SMOOTH

    @property
    def has_smooth_side(self) -> bool:
        return self.is_smooth("rows") or self.is_smooth("columns")

    @property
    def are_pictures(self) -> bool:
        """Whether each band is a picture: smooth in both directions, and not a thin strip."""
        short, long = sorted((self.lengths["rows"], self.lengths["columns"]))
        is_strip = short < _SHORTEST_SIDE or long >= _LONGEST_ASPECT * short
        return self.is_smooth("rows") and self.is_smooth("columns") and not is_strip

    @property
    def may_be_spectrograms(self) -> bool:
        """Whether the two axes of one-band pictures are as unlike as time and frequency. A photo's are much alike."""
        anisotropy = abs(self.far_correlations["rows"] - self.far_correlations["columns"])
        return self.are_pictures and self.lengths["bands"] == 1 and anisotropy >= _ANISOTROPIC

    @property
    def are_symbols(self) -> bool:
        """Whether the values are a few codes that say nothing of their neighbours, as in a one-hot encoding."""
        return self.distinct_values <= _MOST_SYMBOLS and not self.has_smooth_side

    @property
    def may_be_volumes(self) -> bool:
        """Whether the bands could be the slices of a volume, or the frames of a clip."""
        is_deep = min(self.lengths.values()) >= _FEWEST_SLICES
        return is_deep and self.is_smooth("bands") and not self.are_bands_stated


def _is_stationary(sample: NDArray[Any], axis: int) -> bool:
    """Return whether the mean input varies along that axis by less than twice what sampling alone would cause."""
    variance_of_mean = sample.mean(0, dtype=np.float32).var(axis - 1).mean()
    return bool(variance_of_mean * len(sample) < 2 * sample.var(0, dtype=np.float32).mean())


def _is_uneven(lines: NDArray[Any]) -> bool:
    """Return whether some line along the first axis varies far less than all the values together do."""
    deviations = lines.std((1, 2, 3), dtype=float)
    return bool(((deviations > 0) & (_UNEVEN * deviations < lines.std(dtype=float))).any())


def _panel_count(lines: NDArray[Any]) -> int:
    """Return into how many equal parts seams cut the first axis. Each part is smooth, and unrelated to the next."""
    for count in range(min(_MOST_PANELS, len(lines) // _SHORTEST_SIDE), 1, -1):
        side, rest = divmod(len(lines), count)
        seams = (_correlation(lines[at - 1 : at + 1]) for at in range(side, len(lines), side))
        insides = (_correlation(lines[at : at + side]) for at in range(0, len(lines), side))
        if not rest and all(abs(seam) < _SEAM for seam in seams) and all(inside > 2 * _SEAM for inside in insides):
            return count
    return 1


def _correlation(values: NDArray[Any], distance: int = 1) -> float:
    """Return the correlation of values that far apart along the first axis. Their mean must be 0."""
    first, second = values[:-distance], values[distance:]
    scale = np.sqrt(np.square(first).sum(dtype=float) * np.square(second).sum(dtype=float))
    return float((first * second).sum(dtype=float) / scale) if scale else 0.0
