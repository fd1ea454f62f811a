"""Describes each image by circular patches around its strongest blobs, which survive cropping and rotation."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from avidity.data.copies.thumbnails import SIDE, blurred, centres

PATCHES = 8
"""The number of patches per image: one covers the whole image, and the rest surround blobs."""

_SIGMAS = tuple(1.5 * 1.3**level for level in range(6))
"""The Gaussian blurs, in thumbnail pixels, at which blobs are searched for."""
_GRID, _RADIUS_IN_SIGMAS = 16, 3.5
"""The side of the grid on which blobs are searched for, and a patch's radius as a multiple of its blob's sigma."""
_RINGS, _ANGLES, _HARMONICS, _TURNS = 5, 16, 6, 32
"""The rings per patch, samples per ring, Fourier harmonics kept per ring, and rotations tried when comparing."""
_CHUNK = 512


@dataclass(frozen=True)
class Keypoints:
    """The circular patches of a set of thumbnails, for matching. Patch `p` belongs to image `p // PATCHES`."""

    circles: Tensor
    """Each patch's x, y and radius, where the image spans -1 to 1."""
    spectra: Tensor
    """The Fourier series of each ring, with shape (patches, rings, harmonics). Rotation changes only the phases."""

    @classmethod
    def of(cls, thumbnails: Tensor) -> "Keypoints":
        """Find the patches of grey thumbnails of shape (images, SIDE, SIDE)."""
        chunks = thumbnails.split(_CHUNK)
        circles = [_circles(chunk) for chunk in chunks]
        return cls(torch.cat(circles).flatten(0, 1), torch.cat(list(map(_spectra, chunks, circles))).flatten(0, 1))

    def descriptors(self) -> Tensor:
        """Return a unit vector for each patch that is invariant to rotation and mirroring."""
        spectra = self.spectra[..., 1:]
        moduli = spectra.abs()
        # The phase agreement of neighbouring rings adds information that the magnitudes lack.
        agreement = (spectra[:, 1:] * spectra[:, :-1].conj()).real / (moduli[:, 1:] * moduli[:, :-1] + 1e-6).sqrt()
        values = torch.cat([self.spectra[..., 0].real, moduli.flatten(1), agreement.flatten(1)], 1)
        values -= values.mean(0)
        # Whiten halfway, so that what all blobs have in common counts for less.
        variances, axes = torch.linalg.eigh(values.T @ values / len(values))
        return F.normalize(values @ (axes * (variances.clamp(min=0) + 1e-4) ** -0.25))

    def compare(self, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        """Compare pairs of patches, given by index, at their best rotation and mirroring.

        Return each pair's correlation, and the 2x3 affine map from the first patch's image to the second's.
        """
        left, right = self.spectra[first], self.spectra[second]
        products = torch.stack([(left.conj() * right).sum(1), (left * right).sum(1)], 1)
        correlations, best = torch.fft.irfft(products, _TURNS, norm="forward").flatten(1).max(1)
        angle, sign = best % _TURNS * (2 * math.pi / _TURNS), 1 - 2 * (best // _TURNS)
        source, target = self.circles[first], self.circles[second]
        cos, sin = angle.cos() * target[:, 2] / source[:, 2], angle.sin() * target[:, 2] / source[:, 2]
        linear = torch.stack([cos, -sin * sign, sin, cos * sign], 1).view(-1, 2, 2)
        return correlations, torch.cat([linear, target[:, :2, None] - linear @ source[:, :2, None]], 2)


def _circles(thumbnails: Tensor) -> Tensor:
    """Return the x, y and radius of each thumbnail's patches.

    Blobs are the strongest extrema of a difference of Gaussians, as in SIFT (Lowe, 2004).
    """
    levels = torch.stack([blurred(thumbnails, sigma, _GRID) for sigma in _SIGMAS], 1)
    strength = F.pad((levels[:, 1:] - levels[:, :-1]).abs(), (1,) * 6, "replicate")
    highest = strength
    for axis in (1, 2, 3):
        before, middle, after = (highest.narrow(axis, start, highest.shape[axis] - 2) for start in range(3))
        highest = torch.maximum(torch.maximum(before, middle), after)
    inner = strength[:, 1:-1, 1:-1, 1:-1]
    # Blobs near the edge are the first to be cropped away.
    window = (1 - centres(_GRID) ** 4).outer(1 - centres(_GRID) ** 4)
    places = (inner * (inner >= highest) * window).flatten(1).topk(PATCHES - 1).indices
    level, y, x = places // _GRID**2, places // _GRID % _GRID, places % _GRID
    flat, row = strength.flatten(1), _GRID + 2
    at = (level + 1) * row**2 + (y + 1) * row + x + 1

    def offset(stride: int) -> Tensor:
        """Return a blob's sub-pixel offset along one axis: the peak of the parabola through three neighbours."""
        before, middle, after = (flat.gather(1, at + step) for step in (-stride, 0, stride))
        return ((after - before) / (2 * (2 * middle - before - after)).clamp(min=1e-6)).clamp(-0.5, 0.5)

    sigma = _SIGMAS[0] * (_SIGMAS[1] / _SIGMAS[0]) ** (level + offset(row**2) + 0.5)
    across, down = ((2 * (index + offset(stride)) + 1) / _GRID - 1 for index, stride in ((x, 1), (y, row)))
    blobs = torch.stack([across, down, _RADIUS_IN_SIGMAS * sigma * 2 / SIDE], 2)
    return torch.cat([torch.tensor([0, 0, 0.9]).expand(len(blobs), 1, 3), blobs], 1)


def _spectra(thumbnails: Tensor, circles: Tensor) -> Tensor:
    """Return the normalised Fourier series of each ring of each patch."""
    radii, angles = torch.arange(1, _RINGS + 1) / _RINGS, torch.arange(_ANGLES) * (2 * math.pi / _ANGLES)
    disc = torch.stack([radii.outer(angles.cos()), radii.outer(angles.sin())], 2).view(-1, 2)
    points = circles[:, :, None, :2] + circles[:, :, None, 2:] * disc
    rings = F.grid_sample(blurred(thumbnails, 1.0)[:, None], points, padding_mode="border", align_corners=False)
    rings = (rings - rings.mean(3, keepdim=True)).view(len(circles), PATCHES, _RINGS, _ANGLES)
    waves = angles.outer(torch.arange(_HARMONICS))
    spectra = torch.complex(rings @ waves.cos(), rings @ -waves.sin())
    # The ring means get half weight: they mostly show that the patch is a blob, which every patch is.
    spectra[..., 0] /= 2
    power = torch.view_as_real(spectra).square().sum((2, 4))
    return spectra / (2 * power.sum(2) - power[..., 0]).sqrt().clamp(min=1e-3)[..., None, None]
