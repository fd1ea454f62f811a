"""Fits volumes onto a grid of voxels, in training, prediction and exports alike. A volume's slices are its bands."""

from collections.abc import Sequence
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from avidity.task.resize import resize

Extent = tuple[int, int, int]
"""A volume's depth, height and width in any one unit of length."""


def on_grid(volumes: Tensor, extent: Sequence[int], grid: Extent, typical: Extent) -> Tensor:
    """Resize volumes of (batch, depth, height, width) so that they keep their proportions, and pad them to the grid.

    A volume with the proportions of `typical` fills the grid. The padding is each volume's lowest value.
    """
    inner: list[int] = []
    for axis, size in enumerate(grid):
        # Each axis limits the size in turn. The arithmetic is in whole numbers, which may be symbolic in an export.
        pairs = ((size * extent[axis] * typical[other], typical[axis] * extent[other]) for other in range(3))
        first, second, third = ((top + bottom // 2) // bottom for top, bottom in pairs)
        inner.append(cast(int, torch.sym_max(1, torch.sym_min(first, torch.sym_min(second, third)))))
    depth, height, width = inner
    resized = resize(resize(volumes, height, width).transpose(1, 2), depth, width).transpose(1, 2)
    spare = [size - own for size, own in zip(grid, inner, strict=True)]
    margins = [margin for gap in reversed(spare) for margin in (gap // 2, gap - gap // 2)]
    lowest = resized.amin((1, 2, 3), keepdim=True)
    return F.pad(resized - lowest, margins) + lowest


def standardised(volumes: Tensor) -> Tensor:
    """Scale each volume to a mean of 0 and a standard deviation of 1. A blank volume becomes 0."""
    above = volumes - volumes.amin((1, 2, 3), keepdim=True)
    # In units of its range first, so that neither huge nor tiny values leave float32's range when squared.
    above = above / above.amax((1, 2, 3), keepdim=True).clamp(min=1e-30)
    centred = above - above.mean((1, 2, 3), keepdim=True)
    return centred / centred.square().mean((1, 2, 3), keepdim=True).sqrt().clamp(min=1e-6)
