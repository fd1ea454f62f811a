"""Aligns one image with another, and measures how much fine detail they share."""

import torch
import torch.nn.functional as F
from torch import Tensor

from avidity.data.copies.thumbnails import SIDE, blurred, centres

_COARSE_SIDE, _COARSE_BLUR, _STEPS = 16, 1.2, 4
"""The side of the grid on which images are aligned, the sigma of their blur in pixels, and the number of iterations."""
_DAMPING = 0.25
"""The term added to the diagonal of the normal equations, which keeps each alignment step stable."""
_DETAIL_BLURS, _CONTRAST_BLUR, _FAINTEST_DETAIL = (0.7, 1.3), 2.0, 0.03
"""Three settings for extracting an image's detail.

They are the two sigmas of a difference of Gaussians, the sigma over which local contrast is measured (all in pixels),
and the share of the image's mean energy below which detail is no longer amplified.
"""
_AREA_RATIOS = (0.2, 5.0)
"""The least and the greatest factor by which an alignment may scale areas and still be believed."""


def likeness(first: Tensor, second: Tensor, maps: Tensor) -> tuple[Tensor, Tensor]:
    """Align pairs of thumbnails, and return each pair's similarity and the effective sample size behind it.

    The similarity is Fisher's z of the correlation between the two images' fine detail. `maps` are initial 2x3 affine
    maps from points in the first image to points in the second.
    """
    maps = _refined(first, second, maps)
    warped, inside = _warped(second, maps, _points(SIDE))
    inside = F.pad(inside.view_as(first)[:, 1:-1, 1:-1].float(), (1,) * 4)
    first_detail, second_detail = _detail(first, inside), _detail(warped.view_as(first), inside)
    correlation = F.cosine_similarity(first_detail.flatten(1), second_detail.flatten(1)).clamp(0, 0.9999)
    both = first_detail + second_detail
    power = torch.view_as_real(torch.fft.rfft2(both)).square().sum(3)
    sample_sizes = _effective_count(both.square()) * _effective_count(power) / power[0].numel()
    area = torch.linalg.det(maps[:, :, :2]).abs()
    return correlation.atanh(), sample_sizes.nan_to_num() * (area > _AREA_RATIOS[0]) * (area < _AREA_RATIOS[1])


def _refined(first: Tensor, second: Tensor, maps: Tensor) -> Tensor:
    """Return the affine maps refined by inverse compositional Lucas-Kanade (Baker and Matthews, 2004)."""
    template, moving = blurred(first, _COARSE_BLUR, _COARSE_SIDE), blurred(second, _COARSE_BLUR)
    points = _points(_COARSE_SIDE)
    down, across = (
        slope.flatten(1)[:, None] for slope in torch.gradient(template, spacing=2 / _COARSE_SIDE, dim=(1, 2))
    )
    # The last two unknowns are the contrast and the brightness.
    values = template.flatten(1)[:, None]
    slopes = torch.cat([across * points.T, down * points.T, values, torch.ones_like(values)], 1)
    maps = torch.cat([maps, torch.tensor([0.0, 0, 1]).expand(len(maps), 1, 3)], 1)
    for step in range(_STEPS):
        warped, inside = _warped(moving, maps[:, :2], points)
        if step % 2 == 0:
            weighted = slopes * (inside * (1 - points[:, :2].abs().amax(1) ** 4))[:, None]
            inverse = torch.linalg.inv_ex(weighted @ slopes.mT + _DAMPING * torch.eye(8)).inverse
        solution = (inverse @ (weighted @ warped[..., None]))[..., 0]
        change = F.pad((solution[:, :6] / solution[:, 6:7].clamp(min=0.2)).view(-1, 2, 3), (0, 0, 0, 1))
        maps = maps @ (torch.eye(3) - change.clamp(-0.2, 0.2))
    return maps[:, :2].nan_to_num()


def _detail(images: Tensor, inside: Tensor) -> Tensor:
    """Return the images' edges and texture with local contrast normalised, so that a strong outline cannot dominate."""
    smooth, wide = (blurred(images * inside, sigma) / blurred(inside, sigma).clamp(min=1e-3) for sigma in _DETAIL_BLURS)
    detail = (smooth - wide) * inside
    energy = blurred(detail.square(), _CONTRAST_BLUR)
    return detail / (energy + _FAINTEST_DETAIL * energy.mean((1, 2), keepdim=True) + 1e-8).sqrt()


def _effective_count(energies: Tensor) -> Tensor:
    """Return the effective number of values that carry each image's energy (the participation ratio)."""
    return energies.sum((1, 2)).square() / energies.square().sum((1, 2))


def _points(side: int) -> Tensor:
    """Return the homogeneous coordinates (x, y, 1) of the pixel centres in a square grid."""
    y, x = torch.meshgrid(centres(side), centres(side), indexing="ij")
    return torch.stack([x, y, torch.ones_like(x)], 2).view(-1, 3)


def _warped(images: Tensor, maps: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """Return each image's values at the mapped points, and a mask of the points that lie inside the image."""
    places = (maps.reshape(-1, 3) @ points.T).view(len(maps), 2, -1)
    values = F.grid_sample(images[:, None], places.mT[:, None], padding_mode="border", align_corners=False)
    return values[:, 0, 0], places.abs().amax(1) < 1 - 1.5 / SIDE
