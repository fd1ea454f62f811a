"""Small grey versions of the images, on which all comparisons are made."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from avidity.data.images import CHUNK_ELEMENTS, Pixels, with_bands
from avidity.task import Indices, resize

SIDE = 32
SMALLEST_SIDE = 16
"""Smaller images have too little detail to tell a copy from a look-alike."""


def shrunken(pixels: Pixels, rows: Indices) -> Tensor:
    """(rows, bands, SIDE, SIDE), in bytes if the pixels are, and otherwise in floats."""
    parts = []
    for some in np.array_split(rows, min(len(rows), 1 + len(rows) * pixels[0].size // CHUNK_ELEMENTS)):
        chunk = pixels[some] if pixels.dtype == np.uint8 else pixels[some].astype(np.float32)
        parts.append(resize(torch.from_numpy(chunk).permute(0, 3, 1, 2), SIDE, SIDE))
    return torch.cat(parts)


def thumbnails_of(small: Tensor) -> Tensor:
    """(images, SIDE, SIDE) in grey, each with a mean of 0 and a standard deviation of 1, unless it is blank."""
    grey = grey_of(small)
    grey -= grey.mean((1, 2), keepdim=True)
    # Extreme values overflow, and such an image counts as blank.
    return (grey / grey.square().mean((1, 2), keepdim=True).sqrt().clamp(min=1e-20)).nan_to_num(0, 0, 0)


def grey_of(images: Tensor) -> Tensor:
    """Of three bands the luma, which JPEG and changes of saturation keep; of any other number their mean."""
    images = images.contiguous().float()
    return (with_bands(images, 1) if images.shape[1] == 3 else images).mean(1)


def blurred(images: Tensor, sigma: float, side: int = SIDE) -> Tensor:
    """A Gaussian blur of thumbnails, sampled at `side` points along each axis."""
    weights = _blur_weights(sigma, side)
    return weights @ (images @ weights.T)


def centres(side: int) -> Tensor:
    """Of a row's pixels, on the scale from -1 to 1 that grid_sample uses."""
    return (2 * torch.arange(side) + 1) / side - 1


@cache
def _blur_weights(sigma: float, side: int) -> Tensor:
    distances = (centres(side)[:, None] - centres(SIDE)) * SIDE / 2 / sigma
    # Denormal numbers in the tails would make every product slow.
    weights = (-distances.square() / 2).exp() * (distances.abs() < 4)
    return weights / weights.sum(1, keepdim=True)
