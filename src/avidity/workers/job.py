"""Training one candidate, as plain values that could travel to another process and back."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from avidity.data.training_set import Split
from avidity.nets.build import Architecture
from avidity.spaces.augmentation import View
from avidity.training.budget import Allowance
from avidity.training.patience import Patience
from avidity.training.recipe import Recipe


@dataclass(frozen=True)
class Job:
    architecture: Architecture
    recipe: Recipe
    split: Split
    allowance: Allowance
    """In seconds it covers setting up and scoring too."""
    views: tuple[View, ...] = ("plain",)
    early_stopping: Patience | None = None
    """Scores after every epoch, and keeps the most accurate weights."""
    seed: int = 0
    parent_weights: Mapping[str, Tensor] | None = None


@dataclass(frozen=True)
class Outcome:
    weights: dict[str, Tensor]
    held_out: dict[View, Tensor]
    """The scoring rows' class probabilities under each view."""
    inherited: float
    """The share of the parameters that came from the parent."""
    steps: int
    training_seconds: float
