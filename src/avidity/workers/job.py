"""Training one candidate, as plain values that could travel to another process and back."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from avidity.spaces.architecture import Architecture
from avidity.spaces.augmentation import View
from avidity.training.budget import Allowance
from avidity.training.recipe import Recipe


@dataclass(frozen=True)
class Job:
    architecture: Architecture
    recipe: Recipe
    fold: int
    """Held out of training, and predicted afterwards."""
    views: tuple[View, ...]
    allowance: Allowance
    """For setting up and training. Predicting the fold comes on top."""
    seed: int
    parent_weights: Mapping[str, Tensor] | None = None


@dataclass(frozen=True)
class Outcome:
    weights: dict[str, Tensor]
    held_out: dict[View, Tensor]
    """The fold's class probabilities under each view."""
    inherited: float
    """The share of the parameters that came from the parent."""
    steps: int
    training_seconds: float
