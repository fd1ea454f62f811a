"""Groups burst shots by their colours: photos of one scene that differ too much to be aligned."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from avidity.data.copies.neighbours import nearest
from avidity.data.groups import connected, in_groups
from avidity.task import Indices

_LEVELS, _NEIGHBOURS = 8, 6
"""The number of histogram bins per colour channel, and the number of nearest neighbours found for each image."""
_LEAST_CONFIRMED, _LEAST_OVER_CHANCE = 0.2, 3
"""Known duplicates must be this share of the pairs joined by colour, and this many times as frequent as by chance."""
_NEARLY_ALL = 0.9
"""If this share of the images already have a near duplicate, as in an augmented set, alignment has missed few."""


def with_bursts(groups: Indices, colours: Tensor, classes: Indices) -> Indices:
    """Return each image's group number, after merging the groups of same-class images with very similar colours.

    Pairs are joined from the most similar on, for as long as one in five is already a known pair of near duplicates, so
    the data itself shows how far colour can be trusted. `colours` is uint8, with shape (images, 3, height, width).
    """
    if in_groups(groups) >= _NEARLY_ALL * len(groups):
        return groups
    histograms, numbers = _histograms(colours), torch.from_numpy(np.unique(classes, return_inverse=True)[1])
    images = torch.arange(len(groups))
    others = nearest(histograms, numbers, images, _NEIGHBOURS, torch.Generator().manual_seed(0))
    pairs = torch.stack([images[:, None].expand_as(others), others], 2)[others >= 0].sort(1).values.unique(dim=0)
    # A pair's distance is measured relative to each image's mean distance from the rest of its class.
    sizes = numbers.bincount()
    means = torch.zeros(len(sizes), histograms.shape[1]).index_add_(0, numbers, histograms) / sizes[:, None]
    class_distances = (1 - (histograms * means[numbers]).sum(1)).clamp(min=1e-6)
    distances = torch.cat([1 - histograms[batch].prod(1).sum(1) for batch in pairs.split(4096)])
    closest_first = pairs[(distances / class_distances[pairs].prod(1).sqrt()).argsort(stable=True)].numpy()

    chance = (np.square(np.bincount(groups)).sum() - len(groups)) / (int(sizes.square().sum()) - len(groups))
    are_copies = groups[closest_first[:, 0]] == groups[closest_first[:, 1]]
    surplus = np.cumsum(are_copies - max(_LEAST_CONFIRMED, _LEAST_OVER_CHANCE * chance))
    return connected(groups, closest_first[: np.argmax([0, *surplus])])


def _histograms(colours: Tensor) -> Tensor:
    """Return each image's colour histogram as a unit vector, so that dot products are Bhattacharyya coefficients."""
    red, green, blue = (colours.flatten(2) // (256 // _LEVELS)).short().unbind(1)
    bins = ((red * _LEVELS + green) * _LEVELS + blue).long()
    return F.normalize(torch.zeros(len(bins), _LEVELS**3).scatter_add_(1, bins, torch.ones(bins.shape)).sqrt())
