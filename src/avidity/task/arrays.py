"""The array types that all layers share, and some statistics of them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Label = int | str
Cell = int | float | str
"""A label as the user gave it, in a table or an array."""
Labels = NDArray[Any]
"""Images' labels: a class number each, or a float32 row each, of numbers or of 1, 0 and NaN for unknown."""
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]
Numbers = NDArray[np.float64]
Predictions = NDArray[np.floating[Any]]
"""A model's predictions, with a row for each image. For classification they are class probabilities."""


def standard_error(values: Numbers) -> float:
    return float(values.std() / len(values) ** 0.5)


def images_in_a_mean(counts: Indices) -> float:
    """Return how many images a mean over classes with these counts is worth. Empty classes are left out."""
    present = counts[counts > 0]
    return len(present) ** 2 / float((1 / present).sum()) if len(present) else 0.0


def effective_groups(groups: Indices) -> float:
    """Return how many groups of equal size would be as informative as these groups are (Kish, 1965)."""
    return len(groups) ** 2 / max(float(np.square(np.bincount(groups)).sum()), 1)
