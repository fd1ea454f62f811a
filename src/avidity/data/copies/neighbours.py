"""Finds approximate nearest neighbours with a random projection tree, in O(n log n) time."""

from collections.abc import Iterator

import torch
from torch import Tensor

_LEAF_SIZE = 1024
"""The most vectors in a leaf of the tree, within which every pair is compared."""


def nearest(vectors: Tensor, classes: Tensor, groups: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Return the indices of each unit vector's approximate nearest neighbours, with shape (vectors, count).

    A neighbour has the same class and a different group. Where there are too few, the index is -1.
    """
    found = torch.full((len(vectors), count), -1)
    for members in classes.argsort(stable=True).split(classes.unique(return_counts=True)[1].tolist()):
        for leaf in _leaves(vectors, members, generator):
            leaf_vectors, leaf_groups = vectors[leaf], groups[leaf]
            similarities = (leaf_vectors @ leaf_vectors.T).masked_fill_(leaf_groups[:, None] == leaf_groups, -2)
            for rank in range(count):  # Faster than topk for so few.
                best, places = similarities.max(1, keepdim=True)
                found[leaf, rank] = leaf[places].where(best > -2, -1)[:, 0]
                similarities.scatter_(1, places, -2)
    return found


def _leaves(vectors: Tensor, members: Tensor, generator: torch.Generator) -> Iterator[Tensor]:
    """Yield the indices in each leaf of a random projection tree over the vectors in `members`."""
    if len(members) <= _LEAF_SIZE:
        yield members
        return
    member_vectors = vectors[members]
    # One power iteration tilts a random direction towards those of most variance, so few close pairs are separated.
    centred = member_vectors - member_vectors.mean(0)
    direction = centred.T @ (centred @ torch.randn(member_vectors.shape[1], generator=generator))
    for half in members[(member_vectors @ direction).argsort(stable=True)].chunk(2):
        yield from _leaves(vectors, half, generator)
