"""Counts the images given to `evaluate` that are near duplicates of training images.

A run folder does not hold its training images, so they are read again.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce

import numpy as np
import torch

from avidity.data.copies.search import find_near_copies
from avidity.data.copies.thumbnails import SIDE, SMALLEST_SIDE, grey_of
from avidity.data.groups import joined
from avidity.data.images import Canvas, LabelledImages, Pixels
from avidity.data.labels import encoded
from avidity.data.sources import open_source
from avidity.data.training_set import DataRecord
from avidity.errors import AvidityError
from avidity.settings import DataSettings
from avidity.task import Labels, Target, resize

_ALWAYS_READ = 20_000
"""A training set of up to this many images is always read again."""
_MOST_READ_FOR_AN_IMAGE = 20
"""A large training set is read again only if it has at most this many images per evaluated image."""


def count_near_copies(
    parts: Sequence[LabelledImages],
    places: Sequence[str],
    settings: DataSettings,
    fitted: DataRecord,
    target: Target,
    canvas: Canvas,
) -> int | None:
    """Count the images in `parts` that are near duplicates of training images, excluding exact duplicates.

    `places` are the paths or data set names at which to look for the training images. Return None if they are at none
    of these, or would take far longer to read than the evaluation itself.
    """
    if canvas.is_signal or min(canvas.height, canvas.width) < SMALLEST_SIDE:
        return 0
    known = set(fitted.checksums)
    pixels, labels = _read(parts, target, canvas, known, are_known=False)
    if not len(labels):
        return 0
    if len(known) > max(_ALWAYS_READ, _MOST_READ_FOR_AN_IMAGE * len(labels)):
        return None
    for place in places:
        with suppress(AvidityError):
            training = [load() for name, load in open_source(place, settings).items() if name != "test"]
            seen_pixels, seen_labels = _read(training, target, canvas, known, are_known=True)
            if 2 * len(seen_labels) > len(known):
                both = np.concatenate([seen_pixels, pixels])
                divisions = target.bands_for_copies(np.concatenate([seen_labels, labels]))
                searches = (find_near_copies(both, own, np.arange(len(both)), bursts=False) for own in divisions)
                groups = reduce(joined, (search.groups for search in searches))
                return int(np.isin(groups[len(seen_labels) :], groups[: len(seen_labels)]).sum())
    return None


def _read(
    parts: Sequence[LabelledImages],
    target: Target,
    canvas: Canvas,
    known: Collection[int],
    *,
    are_known: bool,
) -> tuple[Pixels, Labels]:
    """Return grey thumbnails and labels of the images whose checksums are in `known`.

    If `are_known` is false, return those of the other images instead.
    """
    scale = min(1.0, 2 * SIDE / min(canvas.height, canvas.width))
    small = replace(canvas, height=round(scale * canvas.height), width=round(scale * canvas.width))
    images, labels = [torch.empty(0, SIDE, SIDE, 1)], []
    for part in parts:
        numbers = encoded(part, target.kind, target.names, "The data")
        labels.append(numbers[:0])
        for chunk in part.images.read(small, draft=True):
            if wanted := [row for row, checksum in enumerate(chunk.checksums) if (checksum in known) == are_known]:
                grey = grey_of(chunk.images[wanted])[:, None]
                images.append(resize(grey, SIDE, SIDE).permute(0, 2, 3, 1))
                labels.append(numbers[np.array(chunk.rows)[wanted]])
    return torch.cat(images).numpy(), np.concatenate(labels or [np.empty(0)])
