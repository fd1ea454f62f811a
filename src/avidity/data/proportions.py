"""Chooses between stretching images to the canvas, and padding them so that they keep their proportions."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from avidity.data.files import FileImages
from avidity.data.images import Canvas, LabelledImages
from avidity.task import Label

Item = TypeVar("Item")

_SAMPLE, _FEWEST_OF_A_CLASS, _FIRST_LOOK = 160, 4, 40
_ALIKE, _WIDELY_VARIED = 0.02, 0.45
"""Standard deviations of log(width / height). A mix of upright and level 3:2 photos has at most 0.41."""
_TELLING_SHARE, _STANDARD_ERRORS = 0.15, 3
"""The classes must explain this share of that variance, and this much more than they would by chance."""


def reason_to_pad(part: LabelledImages) -> str | None:
    """None for ordinary photos, where stretching loses nothing and spends no pixels on margins."""
    if not isinstance(part.images, FileImages):
        return None
    ratios, labels = [], []
    for row in _sample(part.labels):
        if size := part.images.size(row):
            ratios.append(np.log(size[1] / size[0]))
            labels.append(str(part.labels[row]))
            if len(ratios) == _FIRST_LOOK and np.ptp(ratios) == 0:
                break
    if not ratios or np.std(ratios) < _ALIKE:
        return None
    if _differ_by_class(np.array(ratios), labels):
        return "differ from class to class"
    return "vary widely" if np.std(ratios) > _WIDELY_VARIED else None


def padded(canvas: Canvas, part: LabelledImages) -> Canvas:
    """The margins are black. Beyond 8 bits that is the typical darkest value, as zero may be far from the data."""
    if canvas.dtype == "uint8":
        return replace(canvas, padding=(0.0,) * canvas.bands)
    darkest = torch.cat([chunk.images.amin((2, 3)) for chunk in part.images.sample().read(canvas)])
    return replace(canvas, padding=tuple(darkest.median(0).values.nan_to_num().tolist()))


def _sample(labels: Sequence[Label]) -> list[int]:
    """Rows spread evenly through each class, with the classes taking turns."""
    rows_of: dict[Label, list[int]] = defaultdict(list)
    for row, label in enumerate(labels):
        rows_of[label].append(row)
    classes = _spread(list(rows_of.values()), _SAMPLE // _FEWEST_OF_A_CLASS)
    turns = zip_longest(*(_spread(rows, _SAMPLE // len(classes)) for rows in classes))
    return [row for turn in turns for row in turn if row is not None]


def _spread(items: list[Item], count: int) -> list[Item]:
    count = min(count, len(items))
    return [items[number * len(items) // count] for number in range(count)]


def _differ_by_class(ratios: NDArray[np.float64], labels: Sequence[str]) -> bool:
    """A one-way analysis of variance."""
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    explained = (np.bincount(classes, ratios) / counts)[classes].var() / ratios.var()
    # If the classes do not differ, the explained share has a beta distribution with this mean and deviation.
    chance = (len(counts) - 1) / (len(ratios) - 1)
    error = np.sqrt(2 * chance * (1 - chance) / (len(ratios) + 1))
    return bool(explained - chance > max(_TELLING_SHARE * (1 - chance), _STANDARD_ERRORS * error))
