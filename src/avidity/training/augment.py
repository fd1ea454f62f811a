"""Varies each image of a batch by tensor operations on its own device."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from avidity.spaces.augmentation import Augmentation


def augment(images: Tensor, augmentation: Augmentation) -> Tensor:
    """Takes and gives normalised float32 images of (batch, bands, height, width)."""
    if augmentation.symmetry != "none" or augmentation.shift or augmentation.rotation or augmentation.zoom:
        images = _warp(images, augmentation)
    if augmentation.colour:
        contrast, brightness = augmentation.colour * _uniform(2, images)[..., None]
        images = torch.addcmul(brightness, images, 1 + contrast)
    if augmentation.cutout:
        images = _cut_out(images, augmentation.cutout)
    return images


def _warp(images: Tensor, augmentation: Augmentation) -> Tensor:
    """Flips, turns, scales and shifts in one resampling."""
    height, width = images.shape[2:]
    mirror, upend, transpose, angle, zoom, bend, across, down = _uniform(8, images)
    # Half of the images are neither rotated nor scaled, so the network also sees pixels as sharp as it will later.
    bend = bend > 0
    angle, scale = angle * bend * math.radians(augmentation.rotation), (zoom * bend * augmentation.zoom).exp()
    cos, sin = angle.cos() * scale, angle.sin() * scale
    x, y = _centred(width, images).view(1, 1, -1), _centred(height, images).view(1, -1, 1)
    if augmentation.symmetry != "none":
        x = torch.where(mirror > 0, x, -x)
    if augmentation.symmetry in ("flips", "dihedral"):
        y = torch.where(upend > 0, y, -y)
    # Where each output pixel is read from. grid_sample counts from -1 to 1 along each side.
    from_x = (cos * x + _pixels(across, augmentation.shift, width)) * (2 / width) - sin * y * (2 / width)
    from_y = (sin * x + _pixels(down, augmentation.shift, height)) * (2 / height) + cos * y * (2 / height)
    if augmentation.symmetry == "dihedral":
        from_x, from_y = torch.where(transpose > 0, from_x, from_y), torch.where(transpose > 0, from_y, from_x)
    grid = torch.stack([from_x, from_y], 1).permute(0, 2, 3, 1)
    return F.grid_sample(images, grid, padding_mode=augmentation.padding, align_corners=False)


def _cut_out(images: Tensor, share: float) -> Tensor:
    """Sets a square to the data's mean (DeVries and Taylor, 2017)."""
    height, width = images.shape[2:]
    across, down = _uniform(2, images)
    columns = (_centred(width, images).view(1, 1, -1) / width - across / 2).abs() > share / 2
    rows = (_centred(height, images).view(1, -1, 1) / height - down / 2).abs() > share / 2
    return images * (rows | columns)[:, None]


def _uniform(count: int, images: Tensor) -> Tensor:
    """`count` numbers in [-1, 1] for each image, shaped (count, batch, 1, 1)."""
    return images.new_empty(count, len(images), 1, 1).uniform_(-1, 1)


def _pixels(uniform: Tensor, share: float, side: int) -> Tensor:
    """Whole pixels, because a fraction would blur the image."""
    return (uniform * (round(share * side) + 0.499)).round()


def _centred(side: int, images: Tensor) -> Tensor:
    return torch.arange(side, device=images.device) - (side - 1) / 2
