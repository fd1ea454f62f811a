"""Sizes the grid on which volumes are stored, and scales each volume on its own where they share no scale."""

import math
from dataclasses import replace

import numpy as np

from avidity.data.images import Canvas, Pixels, as_tensor
from avidity.data.no_data import Extremes
from avidity.data.scratch import Spool
from avidity.task.volumes import standardised

VOLUME_SIDE = 48
"""By default the grid has at most this many voxels cubed."""
_WIDEST_SPREAD = 10
"""Volumes whose peak values differ by more than this factor are each scaled on their own."""


def within(canvas: Canvas, side: int) -> Canvas:
    """Return the canvas with at most `side` cubed voxels. The longest axes are shortened first."""
    sizes = canvas.bands, canvas.height, canvas.width
    longest = next(cap for cap in range(max(sizes), 0, -1) if math.prod(min(own, cap) for own in sizes) <= side**3)
    bands, height, width = (min(own, longest) for own in sizes)
    return replace(canvas, bands=bands, height=height, width=width)


def differ_in_scale(found: Extremes, canvas: Canvas) -> bool:
    """Return whether the volumes' values have no common scale, as those of MRI scans do not."""
    found = found.clip(*canvas.limits[0]) if canvas.limits else found
    peaks = np.abs(found).max((1, 2))[np.ptp(found, (1, 2)) > 0]
    return bool(len(peaks) and peaks.max() > _WIDEST_SPREAD * peaks.min())


def each_standardised(pixels: Pixels, canvas: Canvas) -> Pixels:
    spool = Spool(pixels.nbytes)
    for start in range(0, len(pixels), canvas.chunk_size):
        chunk = standardised(as_tensor(pixels[start : start + canvas.chunk_size]))
        spool.add(chunk.permute(0, 2, 3, 1).numpy().tobytes())
    return spool.as_array(pixels.shape, pixels.dtype)
