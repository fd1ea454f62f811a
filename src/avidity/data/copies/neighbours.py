"""Approximate nearest neighbours by a random projection tree, in time that grows as n log n."""

from collections.abc import Iterator

import torch
from torch import Tensor

_LEAF = 1024


def nearest(vectors: Tensor, classes: Tensor, groups: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """(vectors, count): similar unit vectors of the same class and another group, or -1 where there are none."""
    found = torch.full((len(vectors), count), -1)
    for members in classes.argsort(stable=True).split(classes.unique(return_counts=True)[1].tolist()):
        for leaf in _leaves(vectors, members, generator):
            own, owners = vectors[leaf], groups[leaf]
            similarities = (own @ own.T).masked_fill_(owners[:, None] == owners, -2)
            for rank in range(count):  # Faster than topk for so few.
                best, places = similarities.max(1, keepdim=True)
                found[leaf, rank] = leaf[places].where(best > -2, -1)[:, 0]
                similarities.scatter_(1, places, -2)
    return found


def _leaves(vectors: Tensor, members: Tensor, generator: torch.Generator) -> Iterator[Tensor]:
    if len(members) <= _LEAF:
        yield members
        return
    own = vectors[members]
    # A random direction, drawn towards those in which the vectors spread most, so that few close pairs are cut.
    centred = own - own.mean(0)
    direction = centred.T @ (centred @ torch.randn(own.shape[1], generator=generator))
    for half in members[(own @ direction).argsort(stable=True)].chunk(2):
        yield from _leaves(vectors, half, generator)
