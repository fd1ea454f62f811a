"""Lays slices of a volume side by side, so that a backbone for photos reads the volume in one pass."""

import torch
from torch import Tensor

from avidity.task import Geometry, resize

_SLABS = 3
"""A sheet has this many slabs along each of the three axes."""
_COLOURS = 3


def sheet_bands(volume: Geometry) -> int:
    return _COLOURS if volume.volume_bands == 1 else volume.volume_bands


def sheet_of_slices(batch: Tensor, volume: Geometry, side: int) -> Tensor:
    """Return an image of about that side for each volume, with a row of slabs for each axis.

    Every voxel is in one slab of each row. A grey volume's slab is three thinner ones, which take the place of colours.
    """
    volumes, layers = batch.unflatten(1, (volume.volume_bands, -1)), sheet_bands(volume) // volume.volume_bands
    cell, rows = -(-side // _SLABS), []
    for axis in (2, 3, 4):
        facing = volumes.movedim(axis, 2)
        slices = resize(facing.flatten(3), _SLABS * layers, facing.shape[3] * facing.shape[4])
        slices = resize(slices.unflatten(3, facing.shape[3:]).flatten(1, 2), cell, cell)
        slabs = slices.unflatten(1, (-1, _SLABS, layers)).permute(0, 1, 3, 4, 2, 5)
        rows.append(slabs.flatten(4).flatten(1, 2))
    return torch.cat(rows, 2)
