"""Varies each image of a batch by tensor operations on its own device."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from avidity.task.augmentation import VIEWS, Augmentation, Direction

_KNOTS, _TINT = 4, 0.3


def augment(images: Tensor, augmentation: Augmentation, strength_factor: Tensor | float = 1.0) -> Tensor:
    """Return a varied copy of normalised float32 images of shape (batch, bands, height, width).

    A `strength_factor` of 0 leaves only flips, Cutout and half the shift. As a tensor, it can change under a CUDA
    graph.
    """
    moves = augmentation.shift, augmentation.rotation, augmentation.zoom, augmentation.warp
    if augmentation.symmetry != "none" or any(moves):
        images = _move(images, augmentation, strength_factor)
    if augmentation.colour:
        images = _recolour(images, augmentation.colour * strength_factor)
    if augmentation.noise:
        strengths = augmentation.noise * strength_factor * _uniform(1, images)[0, ..., None]
        images = torch.addcmul(images, torch.randn_like(images), strengths)
    if augmentation.cutout:
        images = _cut_out(images, augmentation.cutout, augmentation.along)
    return images


def augment_volumes(
    volumes: Tensor, bands: int, augmentation: Augmentation, strength_factor: Tensor | float = 1.0
) -> Tensor:
    """As `augment`, for volumes whose slices are the channels. They also shift in depth, and change colour as one."""
    volumes = augment(volumes, replace(augmentation, colour=0.0), strength_factor)
    if augmentation.shift:
        count, depth = len(volumes), volumes.shape[1] // bands
        shifts = _pixels(_uniform(1, volumes).view(-1, 1) * (1 + strength_factor) / 2, augmentation.shift, depth)
        slices = (torch.arange(depth, device=volumes.device) + shifts.long()).clamp(0, depth - 1)
        slices = slices[:, None] + depth * torch.arange(count * bands, device=volumes.device).view(count, bands, 1)
        volumes = volumes.flatten(0, 1).index_select(0, slices.flatten()).view(volumes.shape)
    if augmentation.colour:
        as_images = volumes.reshape(len(volumes), bands, -1, volumes.shape[3])
        volumes = _recolour(as_images, augmentation.colour * strength_factor).view(volumes.shape)
    return volumes


def mix(images: Tensor, share: float, strength_factor: Tensor | float = 1.0) -> tuple[Tensor, Tensor | None]:
    """Blend some images with the one before them (mixup, Zhang et al., 2018). Also returns each image's own share."""
    if not share:
        return images, None
    is_mixed, amount = (1 + _uniform(2, images)[..., None]) / 2
    own = 1 - (is_mixed < share * strength_factor) * amount / 2
    return images.roll(1, 0).lerp(images, own), own.flatten()


def _recolour(images: Tensor, strength: Tensor | float) -> Tensor:
    contrast, brightness, saturation = strength * _uniform(3, images)[..., None]
    if (bands := images.shape[1]) == 1:
        return torch.addcmul(brightness, images, 1 + contrast)
    # One matrix an image does it all in a single pass.
    grey = images.new_full((bands, bands), 1 / bands)
    matrices = (1 + contrast[:, 0]) * grey.lerp(torch.eye(bands, device=images.device), 1 + 2 * saturation[:, 0])
    tint = _TINT * strength * images.new_empty(len(images), bands, 1).uniform_(-1, 1)
    return torch.baddbmm(brightness[:, 0] + tint, matrices, images.flatten(2)).view(images.shape)


def _move(images: Tensor, augmentation: Augmentation, strength_factor: Tensor | float) -> Tensor:
    """Flips, turns, scales, shifts and distorts in one resampling."""
    height, width = images.shape[2:]
    mirror, upend, transpose, angle, zoom, bend, across, down = _uniform(8, images)
    # Half of the images are only flipped and shifted, so the network also sees pixels as sharp as it will later.
    bend, reach = (bend > 0) * strength_factor, (1 + strength_factor) / 2
    angle, scale = angle * bend * math.radians(augmentation.rotation), (zoom * bend * augmentation.zoom).exp()
    cos, sin = angle.cos() * scale, angle.sin() * scale
    x, y = _centred(width, images).view(1, 1, -1), _centred(height, images).view(1, -1, 1)
    if "mirrored" in VIEWS[augmentation.symmetry]:
        x = torch.where(mirror > 0, x, -x)
    if "upended" in VIEWS[augmentation.symmetry]:
        y = torch.where(upend > 0, y, -y)
    # Where each output pixel is read from. grid_sample counts from -1 to 1 along each side.
    from_x = (cos * x + _pixels(across * reach, augmentation.shift, width)) * (2 / width) - sin * y * (2 / width)
    from_y = (sin * x + _pixels(down * reach, augmentation.shift, height)) * (2 / height) + cos * y * (2 / height)
    if augmentation.along == "columns":
        from_y = (y * (2 / height)).expand_as(from_x)
    elif augmentation.along == "rows":
        from_x = (x * (2 / width)).expand_as(from_y)
    if augmentation.symmetry == "dihedral":
        from_x, from_y = torch.where(transpose > 0, from_x, from_y), torch.where(transpose > 0, from_y, from_x)
    grid = torch.stack([from_x, from_y], 1)
    if augmentation.warp:
        knots = images.new_empty(len(images), 2, _KNOTS, _KNOTS).normal_(0, augmentation.warp) * bend[..., None]
        if augmentation.along == "both":
            grid += _between_knots(height, images).T @ knots @ _between_knots(width, images)
        elif augmentation.along == "columns":
            grid[:, 0] += knots[:, 0, :1] @ _between_knots(width, images)
        else:
            grid[:, 1] += _between_knots(height, images).T @ knots[:, 1, :, :1]
    return F.grid_sample(images, grid.permute(0, 2, 3, 1), padding_mode=augmentation.padding, align_corners=False)


def _cut_out(images: Tensor, share: float, along: Direction) -> Tensor:
    """Sets a square to the data's mean (DeVries and Taylor, 2017). Along one axis, it masks a span of equal area."""
    height, width = images.shape[2:]
    across, down = _uniform(2, images)
    share = share if along == "both" else share**2
    columns = (_centred(width, images).view(1, 1, -1) / width - across / 2).abs() > share / 2
    rows = (_centred(height, images).view(1, -1, 1) / height - down / 2).abs() > share / 2
    return images * {"columns": columns, "rows": rows}.get(along, rows | columns)[:, None]


def _between_knots(side: int, images: Tensor) -> Tensor:
    """Return the weights that interpolate linearly between the warp's knots, in the shape (knots, side)."""
    places = torch.linspace(0, _KNOTS - 1, side, device=images.device)
    return (1 - (places - torch.arange(_KNOTS, device=images.device)[:, None]).abs()).clamp(min=0)


def _uniform(count: int, images: Tensor) -> Tensor:
    """`count` numbers in [-1, 1] for each image, shaped (count, batch, 1, 1)."""
    return images.new_empty(count, len(images), 1, 1).uniform_(-1, 1)


def _pixels(uniform: Tensor, share: float, side: int) -> Tensor:
    """Return a shift in whole pixels, because a fraction of one would blur the image."""
    return (uniform * (round(share * side) + 0.499)).round()


def _centred(side: int, images: Tensor) -> Tensor:
    return torch.arange(side, device=images.device) - (side - 1) / 2
