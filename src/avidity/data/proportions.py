"""Chooses between stretching images to the canvas and padding them, which preserves their aspect ratios."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from avidity.data.files import FileImages
from avidity.data.images import Canvas, LabelledImages

Item = TypeVar("Item")

_SAMPLE_SIZE, _FEWEST_OF_A_CLASS, _EARLY_STOP_COUNT = 160, 4, 40
"""Three numbers of images for sampling aspect ratios.

They are the size of the sample, the fewest to take from each sampled class, and the number after which sampling stops
if all ratios are equal.
"""
_ALIKE, _WIDELY_VARIED = 0.02, 0.45
"""Standard deviations of log(width / height): ratios are alike below the first, and vary widely above the second.

A mix of portrait and landscape 3:2 photos has at most 0.41.
"""
_LEAST_EXPLAINED_SHARE, _STANDARD_ERRORS = 0.15, 3
"""Two thresholds for deciding that aspect ratios differ by class.

Beyond what chance would explain, the classes must explain this share of the remaining variance of the log ratios, and
exceed chance by this many standard errors.
"""


def reason_to_pad(part: LabelledImages, axes: str | None) -> str | None:
    """Return why the images should be padded, as the end of "The images' proportions ...", or None to stretch them.

    Ordinary photos are stretched, which loses nothing and spends no pixels on margins.
    """
    if not isinstance(part.images, FileImages):
        return None
    ratios, labels = [], []
    for row in stratified_sample(part.labels):
        if size := part.images.size(row, axes):
            ratios.append(np.log(size[1] / size[0]))
            labels.append(str(part.labels[row]))
            if len(ratios) == _EARLY_STOP_COUNT and np.ptp(ratios) == 0:
                break
    if not ratios or np.std(ratios) < _ALIKE:
        return None
    if _differ_by_class(np.array(ratios), labels):
        return "differ from class to class"
    return "vary widely" if np.std(ratios) > _WIDELY_VARIED else None


def padded(canvas: Canvas, part: LabelledImages) -> Canvas:
    """Return the canvas with a padding value for each band.

    The value is 0 (black) for 8-bit images. For others it is the median of the images' darkest values, since zero may
    be far from the data.
    """
    if canvas.dtype == "uint8":
        return replace(canvas, padding=(0.0,) * canvas.bands)
    darkest = torch.cat([chunk.images.amin((2, 3)) for chunk in part.images.sample().read(canvas)])
    return replace(canvas, padding=tuple(darkest.median(0).values.nan_to_num().tolist()))


def stratified_sample(labels: Sequence[Hashable]) -> list[int]:
    """Return a sample of rows that is evenly spaced within each class and cycles through the classes."""
    rows_of: dict[Hashable, list[int]] = defaultdict(list)
    for row, label in enumerate(labels):
        rows_of[label].append(row)
    classes = _evenly_spaced(list(rows_of.values()), _SAMPLE_SIZE // _FEWEST_OF_A_CLASS)
    turns = zip_longest(*(_evenly_spaced(rows, _SAMPLE_SIZE // len(classes)) for rows in classes))
    return [row for turn in turns for row in turn if row is not None]


def _evenly_spaced(items: list[Item], count: int) -> list[Item]:
    """Return up to `count` evenly spaced items."""
    count = min(count, len(items))
    return [items[number * len(items) // count] for number in range(count)]


def _differ_by_class(ratios: NDArray[np.float64], labels: Sequence[str]) -> bool:
    """Return whether the log aspect ratios differ between classes, by a one-way analysis of variance."""
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    explained = (np.bincount(classes, ratios) / counts)[classes].var() / ratios.var()
    # If the classes do not differ, the explained share has a beta distribution with this mean and deviation.
    chance = (len(counts) - 1) / (len(ratios) - 1)
    error = np.sqrt(2 * chance * (1 - chance) / (len(ratios) + 1))
    return bool(explained - chance > max(_LEAST_EXPLAINED_SHARE * (1 - chance), _STANDARD_ERRORS * error))
