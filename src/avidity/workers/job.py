"""Training one candidate, as plain values that could travel to another process and back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from avidity.data.folds import Indices
from avidity.data.training_set import Split
from avidity.nets.build import Architecture
from avidity.spaces.augmentation import VIEWS, Distortion, View
from avidity.training.budget import Allowance
from avidity.training.patience import Patience
from avidity.training.recipe import Recipe

Failure = Literal["diverged", "out of memory", "too large", "lost"]

_DISTORTED_IMAGES = 256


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
    teachers: Sequence[tuple[Architecture, Mapping[str, Tensor]]] = ()
    distortions: tuple[Distortion, ...] = ()
    """Kinds of its augmentation to try on held-out images afterwards, each alone."""

    @property
    def distorted_rows(self) -> Indices:
        """Where few images are held out, each is distorted several times."""
        scoring = self.split.scoring
        return scoring[np.arange(_DISTORTED_IMAGES) * len(scoring) // _DISTORTED_IMAGES]

    @property
    def voting_views(self) -> tuple[View, ...]:
        """A job may predict more views than it trained on, but votes only over those."""
        return tuple(view for view in self.views if view in VIEWS[self.recipe.augmentation.symmetry])


@dataclass(frozen=True)
class Outcome:
    weights: dict[str, Tensor] = field(default_factory=dict)
    held_out: dict[View, Tensor] = field(default_factory=dict)
    """The scoring rows' class probabilities under each view."""
    inherited: float = 0.0
    """The share of the parameters that came from the parent."""
    steps: int = 0
    training_seconds: float = 0.0
    failure: Failure | None = None
    seconds: float = 0.0
    """With setting up and scoring."""
    distorted: dict[str, Tensor] = field(default_factory=dict)
    """The distorted `rows`, and their class probabilities `plain` and under each distortion."""

    def vote(self, views: Sequence[View]) -> Tensor:
        return torch.stack([self.held_out[view] for view in views]).mean(0)
