"""Tiles of a large image at its own scale, which keep the fine detail that shrinking it loses."""

import torch
from torch import Tensor

TILE_SIDE, _TILES_TO_A_SIDE = 64, 4
TILES, MOSAIC_SIDE = _TILES_TO_A_SIDE**2, _TILES_TO_A_SIDE * TILE_SIDE


def mosaic_lines(side: int) -> Tensor:
    """Return the rows or columns that the tiles cover. Tiles are spread evenly, and overlap in a small image."""
    centres = (2 * torch.arange(_TILES_TO_A_SIDE) + 1) * side // (2 * _TILES_TO_A_SIDE)
    starts = (centres - TILE_SIDE // 2).clamp(max=side - TILE_SIDE).clamp(min=0)
    lines = (starts[:, None] + torch.arange(TILE_SIDE)).flatten()
    # An image narrower than a tile repeats. ONNX's exporter has no remainder by a size that varies.
    return lines - lines // side * side


def cut_mosaic(images: Tensor) -> Tensor:
    """Return each image's tiles side by side, as one smaller image. The shape is (batch, bands, height, width)."""
    return images[:, :, mosaic_lines(images.shape[2])][..., mosaic_lines(images.shape[3])]


def tiles_of(mosaics: Tensor, side: int) -> Tensor:
    """Return the tiles of mosaics, cropped to that side, in the shape (batch, tiles, bands, side, side)."""
    grid = mosaics.unflatten(3, (-1, TILE_SIDE)).unflatten(2, (-1, TILE_SIDE))[:, :, :, :side, :, :side]
    return grid.permute(0, 2, 4, 1, 3, 5).flatten(1, 2)
