"""The order of an array's axes: rearranges a stated layout, and guesses one that is not stated.

A layout has a letter for each axis of one input: C for bands or channels, D for depth or time, H and W for height and
width, and L for a signal's length.
"""

from collections.abc import Sequence
from statistics import median_low
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

Batch = TypeVar("Batch", NDArray[Any], Tensor)

USUAL_BANDS, MOST_LIKELY_BANDS = 4, 16
"""The longest axis that is always taken to hold bands, and the longest that may be."""
SIGNAL_ASPECT = 8
"""An array that is at least this many times as long as wide is taken for a signal."""
VOLUME_SPREAD = 10
"""Volumes whose peak values differ by more than this factor have no common scale."""


class Outline(NamedTuple):
    """What the layout of one input is guessed from."""

    shape: tuple[int, ...]
    peak: float
    """The largest absolute value."""


def kind_of(axes: str) -> str:
    return "signal" if "L" in axes else "volume" if "D" in axes else "image"


def as_picture(axes: str) -> str:
    """Return a layout with a signal's channels called rows, and its length called columns, as they are stored."""
    return axes.replace("C", "H").replace("L", "W") if "L" in axes else axes


def reordered(batch: Batch, axes: str, order: str) -> Batch:
    """Return a view of a batch in another layout. Axes of length 1 are added or dropped as needed."""
    added: str = "".join(axis for axis in order if axis not in axes)
    dropped: str = "".join(axis for axis in axes if axis not in order)
    places = (0, *(1 + (axes + added).index(axis) for axis in order + dropped))
    whole: Any = batch
    whole = whole[(..., *[None] * len(added))]
    whole = whole.permute(places) if isinstance(whole, Tensor) else whole.transpose(places)
    return whole[(..., *[0] * len(dropped))]


def arranged(batch: Batch, axes: str) -> Batch:
    """Return volumes as (count, bands, depth, height, width), and anything else as (count, height, width, bands)."""
    return reordered(batch, as_picture(axes), "CDHW" if "D" in axes else "HWC")


def usual_axes(shape: Sequence[int]) -> str:
    """Return the layout in which one input of one to four axes is read, if nothing else is known."""
    if len(shape) == 3:
        # Two equal axes are the height and width, even if the band axis is longer. Otherwise the shorter end has bands.
        first, middle, last = shape
        return "CHW" if first != middle and (middle == last or first < last) else "HWC"
    return {1: "L", 2: "HW", 4: "CDHW" if shape[0] <= shape[-1] else "DHWC"}[len(shape)]


def common_axes(outlines: Sequence[Outline], *, are_files: bool) -> str | None:
    """Return the layout of separate arrays that look like signals or volumes, or None if they look like images.

    Arrays in memory that can be images are read as images, as they would be if they were stacked into one array.
    """
    rank = median_low(len(outline.shape) for outline in outlines)
    shapes = [outline.shape for outline in outlines if len(outline.shape) == rank]
    typical = [median_low(sizes) for sizes in zip(*shapes, strict=True)]
    if rank == 2:
        short = int(np.argmin(typical))
        are_signals = max(typical) >= SIGNAL_ASPECT * min(typical) and len({shape[short] for shape in shapes}) == 1
        return ("CL", "LC")[short] if are_files and are_signals else None
    if rank != 3:
        return usual_axes(typical)
    bands = [shape[usual_axes(shape).index("C")] for shape in shapes]
    peaks = [outline.peak for outline in outlines if outline.peak > 0] or [1.0]
    are_like_scans = median_low(bands) > MOST_LIKELY_BANDS or max(peaks) > VOLUME_SPREAD * min(peaks)
    are_volumes = median_low(bands) > USUAL_BANDS and (len(set(bands)) > 1 or (are_files and are_like_scans))
    return usual_axes(typical).replace("C", "D") if are_volumes else None
