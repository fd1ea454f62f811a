"""Searches a whole data set for near copies, a few classes at a time, within a time limit."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from avidity.data.copies.bursts import with_bursts
from avidity.data.copies.matching import Matcher
from avidity.data.copies.thumbnails import SMALLEST_SIDE, shrunken, thumbnails_of
from avidity.data.groups import in_groups, joined
from avidity.data.images import Pixels
from avidity.task import Indices

_BLOCK = 2500
"""Classes are searched together up to this many images."""
_MOST_WITHOUT_A_SAMPLE = 6000
_SAMPLE_FACTOR = 12
"""A sample of this factor times the root of the count holds 72 pairs if every image has a copy, at any count."""
_SHARE_THAT_MATTERS = 0.05
"""Fewer copies than this share of the images move the expected accuracy little."""
_CHEAP = 0.3
"""So few are searched for only if that takes at most this share of the time that is allowed."""
_MARGIN = 0.8
"""No new step begins after this share of the time, so that the last one ends within it."""


@dataclass(frozen=True)
class NearCopies:
    groups: Indices
    """A number for each image, which only copies and shots of one burst share."""
    is_cut_short: bool = False
    """Whether the time ran out while there were more to find."""


def find_near_copies(
    pixels: Pixels, labels: Indices, identical: Indices, seconds: float = math.inf, *, bursts: bool = True
) -> NearCopies:
    """Images that share a number in `identical` are known to be the same. Only copies within a class are found."""
    if min(pixels.shape[1:3]) < SMALLEST_SIDE:
        return NearCopies(identical)
    started, rows = time.monotonic(), np.sort(np.unique(identical, return_index=True)[1])
    deadline = started + _MARGIN * seconds
    if len(rows) > _MOST_WITHOUT_A_SAMPLE:
        sample = np.sort(np.random.default_rng(0).permutation(rows)[: round(_SAMPLE_FACTOR * len(rows) ** 0.5)])
        found, scale = _search(pixels, labels, sample, deadline, bursts=False), len(rows) / len(sample)
        share = in_groups(found.groups) / len(sample) * scale
        is_cheap = (time.monotonic() - started) * scale <= _CHEAP * seconds
        if share < _SHARE_THAT_MATTERS and not is_cheap:
            return NearCopies(joined(identical, found.groups))
    found = _search(pixels, labels, rows, deadline, bursts=bursts)
    return NearCopies(joined(identical, found.groups), found.is_cut_short)


@torch.inference_mode()
def _search(pixels: Pixels, labels: Indices, rows: Indices, deadline: float, *, bursts: bool) -> NearCopies:
    """Among those rows. Every other image keeps a group of its own."""
    groups, left, is_cut_short = np.arange(len(labels)), len(rows), False
    for block in _blocks(rows, labels[rows]):
        if (now := time.monotonic()) > deadline and left < len(rows):
            return NearCopies(groups, is_cut_short=True)
        own_deadline, left = now + (deadline - now) * len(block) / left, left - len(block)
        small = shrunken(pixels, block)
        matcher = Matcher(thumbnails_of(small), labels[block])
        own = matcher.groups(partial(_is_before, own_deadline))
        is_cut_short |= matcher.is_cut_short
        if bursts and matcher.are_common and (small.shape[1], small.dtype) == (3, torch.uint8):
            own = with_bursts(own, small, labels[block])
        _, first, numbers = np.unique(own, return_index=True, return_inverse=True)
        groups[block] = block[first[numbers]]
    return NearCopies(groups, is_cut_short)


def _is_before(deadline: float) -> bool:
    return time.monotonic() < deadline


def _blocks(rows: Indices, classes: Indices) -> Iterator[Indices]:
    counts = np.bincount(classes)
    size = len(rows) / math.ceil(len(rows) / _BLOCK)
    block_of_row = ((counts.cumsum() - counts / 2) // size)[classes]
    return (rows[block_of_row == block] for block in np.unique(block_of_row))
