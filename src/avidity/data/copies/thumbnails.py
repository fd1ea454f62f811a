"""Makes the small grey thumbnails on which images are compared in the search for near duplicates."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from avidity.data.images import CHUNK_ELEMENTS, Pixels, with_bands
from avidity.task import Indices, resize

SIDE = 32
"""The height and width of a thumbnail, in pixels."""
SMALLEST_SIDE = 16
"""Images with a side of fewer pixels than this have too little detail to tell a duplicate from a similar image."""


def shrunken(pixels: Pixels, rows: Indices) -> Tensor:
    """Return these rows' images resized to (rows, bands, SIDE, SIDE): uint8 if the pixels are, or else float32."""
    parts = []
    for batch in np.array_split(rows, min(len(rows), 1 + len(rows) * pixels[0].size // CHUNK_ELEMENTS)):
        chunk = pixels[batch] if pixels.dtype == np.uint8 else pixels[batch].astype(np.float32)
        parts.append(resize(torch.from_numpy(chunk).permute(0, 3, 1, 2), SIDE, SIDE))
    return torch.cat(parts)


def thumbnails_of(small: Tensor) -> Tensor:
    """Convert shrunken images to grey (images, SIDE, SIDE), each with mean 0 and standard deviation 1 unless blank."""
    grey = grey_of(small)
    grey -= grey.mean((1, 2), keepdim=True)
    # Extreme values overflow, and such an image counts as blank.
    return (grey / grey.square().mean((1, 2), keepdim=True).sqrt().clamp(min=1e-20)).nan_to_num(0, 0, 0)


def grey_of(images: Tensor) -> Tensor:
    """Convert images of shape (count, bands, height, width) to grey, dropping the axis of bands.

    Three bands give the luma, which JPEG and changes of saturation preserve. Any other number of bands is averaged.
    """
    images = images.contiguous().float()
    return (with_bands(images, 1) if images.shape[1] == 3 else images).mean(1)


def blurred(images: Tensor, sigma: float, side: int = SIDE) -> Tensor:
    """Return thumbnails after a Gaussian blur of `sigma` pixels, sampled at `side` points along each axis."""
    weights = _blur_weights(sigma, side)
    return weights @ (images @ weights.T)


def centres(side: int) -> Tensor:
    """Return the centres of a row of `side` pixels, in the coordinates from -1 to 1 that grid_sample uses."""
    return (2 * torch.arange(side) + 1) / side - 1


@cache
def _blur_weights(sigma: float, side: int) -> Tensor:
    distances = (centres(side)[:, None] - centres(SIDE)) * SIDE / 2 / sigma
    # Denormal numbers in the tails would make every product slow.
    weights = (-distances.square() / 2).exp() * (distances.abs() < 4)
    return weights / weights.sum(1, keepdim=True)
