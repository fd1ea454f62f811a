"""Links shots of one scene that are too far apart to align, by their colours."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from avidity.data.copies.neighbours import nearest
from avidity.data.groups import connected, in_groups
from avidity.task import Indices

_LEVELS, _NEIGHBOURS = 8, 6
_LEAST_CONFIRMED, _LEAST_OVER_CHANCE = 0.2, 3
_NEARLY_ALL = 0.9
"""Where this share of the images have a copy, as in an augmented set, alignment has missed little."""


def with_bursts(groups: Indices, colours: Tensor, classes: Indices) -> Indices:
    """Joins the pairs that are closest in colour, for as long as one such pair in five is a known pair of copies.

    So the data itself shows how far colour can be trusted. `colours` is (images, 3, height, width), in bytes.
    """
    if in_groups(groups) >= _NEARLY_ALL * len(groups):
        return groups
    histograms, numbers = _histograms(colours), torch.from_numpy(np.unique(classes, return_inverse=True)[1])
    images = torch.arange(len(groups))
    others = nearest(histograms, numbers, images, _NEIGHBOURS, torch.Generator().manual_seed(0))
    pairs = torch.stack([images[:, None].expand_as(others), others], 2)[others >= 0].sort(1).values.unique(dim=0)
    # Distances count against how far each image lies from its class as a whole.
    sizes = numbers.bincount()
    means = torch.zeros(len(sizes), histograms.shape[1]).index_add_(0, numbers, histograms) / sizes[:, None]
    usual = (1 - (histograms * means[numbers]).sum(1)).clamp(min=1e-6)
    apart = torch.cat([1 - histograms[some].prod(1).sum(1) for some in pairs.split(4096)])
    closest_first = pairs[(apart / usual[pairs].prod(1).sqrt()).argsort(stable=True)].numpy()

    chance = (np.square(np.bincount(groups)).sum() - len(groups)) / (int(sizes.square().sum()) - len(groups))
    are_copies = groups[closest_first[:, 0]] == groups[closest_first[:, 1]]
    surplus = np.cumsum(are_copies - max(_LEAST_CONFIRMED, _LEAST_OVER_CHANCE * chance))
    return connected(groups, closest_first[: np.argmax([0, *surplus])])


def _histograms(colours: Tensor) -> Tensor:
    """As unit vectors, whose dot product is Bhattacharyya's coefficient."""
    red, green, blue = (colours.flatten(2) // (256 // _LEVELS)).short().unbind(1)
    bins = ((red * _LEVELS + green) * _LEVELS + blue).long()
    return F.normalize(torch.zeros(len(bins), _LEVELS**3).scatter_add_(1, bins, torch.ones(bins.shape)).sqrt())
