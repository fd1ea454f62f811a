"""Searches a whole data set for near duplicates, a few classes at a time, within a time limit."""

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
"""Whole classes are searched together, in blocks of about this many images."""
_MOST_WITHOUT_A_SAMPLE = 6000
"""With more distinct images than this, a sample is searched first to see whether a full search is worthwhile."""
_SAMPLE_FACTOR = 12
"""A sample has this factor times sqrt(n) of n images. If every image has one duplicate, it holds 72 pairs for any n."""
_SHARE_THAT_MATTERS = 0.05
"""If less than this share of the images are near duplicates, they change the expected accuracy little."""
_CHEAP_SHARE_OF_TIME = 0.3
"""If near duplicates are rare, the full search runs only if it takes at most this share of the time allowed."""
_MARGIN = 0.8
"""No new step of the search begins after this share of the time allowed, so that the last step ends in time."""


@dataclass(frozen=True)
class NearCopies:
    """The result of a search for near duplicates."""

    groups: Indices
    """A group number for each image, which only duplicates, near duplicates and shots of one burst share."""
    is_cut_short: bool = False
    """Whether the time ran out while there were more near duplicates to find."""


def find_near_copies(
    pixels: Pixels, labels: Indices, identical: Indices, seconds: float = math.inf, *, bursts: bool = True
) -> NearCopies:
    """Group the near duplicates within each class, taking at most about `seconds`.

    Images that share a number in `identical` are known to be exact duplicates. With `bursts`, shots of one scene are
    also grouped by their colours.
    """
    if min(pixels.shape[1:3]) < SMALLEST_SIDE:
        return NearCopies(identical)
    started, rows = time.monotonic(), np.sort(np.unique(identical, return_index=True)[1])
    deadline = started + _MARGIN * seconds
    if len(rows) > _MOST_WITHOUT_A_SAMPLE:
        sample = np.sort(np.random.default_rng(0).permutation(rows)[: round(_SAMPLE_FACTOR * len(rows) ** 0.5)])
        found, scale = _search(pixels, labels, sample, deadline, bursts=False), len(rows) / len(sample)
        share = in_groups(found.groups) / len(sample) * scale
        is_cheap = (time.monotonic() - started) * scale <= _CHEAP_SHARE_OF_TIME * seconds
        if share < _SHARE_THAT_MATTERS and not is_cheap:
            return NearCopies(joined(identical, found.groups))
    found = _search(pixels, labels, rows, deadline, bursts=bursts)
    return NearCopies(joined(identical, found.groups), found.is_cut_short)


@torch.inference_mode()
def _search(pixels: Pixels, labels: Indices, rows: Indices, deadline: float, *, bursts: bool) -> NearCopies:
    """Group the near duplicates among the images in `rows`. Every other image gets a group of its own."""
    groups, left, is_cut_short = np.arange(len(labels)), len(rows), False
    for block in _blocks(rows, labels[rows]):
        if (now := time.monotonic()) > deadline and left < len(rows):
            return NearCopies(groups, is_cut_short=True)
        block_deadline, left = now + (deadline - now) * len(block) / left, left - len(block)
        small = shrunken(pixels, block)
        matcher = Matcher(thumbnails_of(small), labels[block])
        block_groups = matcher.groups(partial(_is_before, block_deadline))
        is_cut_short |= matcher.is_cut_short
        if bursts and matcher.are_common and (small.shape[1], small.dtype) == (3, torch.uint8):
            block_groups = with_bursts(block_groups, small, labels[block])
        _, first, numbers = np.unique(block_groups, return_index=True, return_inverse=True)
        groups[block] = block[first[numbers]]
    return NearCopies(groups, is_cut_short)


def _is_before(deadline: float) -> bool:
    return time.monotonic() < deadline


def _blocks(rows: Indices, classes: Indices) -> Iterator[Indices]:
    """Divide `rows` into blocks of about equal size, keeping each class within one block."""
    counts = np.bincount(classes)
    size = len(rows) / math.ceil(len(rows) / _BLOCK)
    block_of_row = ((counts.cumsum() - counts / 2) // size)[classes]
    return (rows[block_of_row == block] for block in np.unique(block_of_row))
