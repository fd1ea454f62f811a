"""The input and the result of training one network, as plain values that can be sent to another process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor

from avidity.budget import Allowance
from avidity.data.training_set import Split
from avidity.models import Architecture
from avidity.task import Distortion, Predictions, View
from avidity.training.patience import Patience
from avidity.training.recipe import Recipe

Failure = Literal["diverged", "out of memory", "too large", "lost"]
Weights = Mapping[str, Tensor]


@dataclass(frozen=True)
class Job:
    """All that a trainer needs to train and score one network, apart from the images."""

    architecture: Architecture
    recipe: Recipe
    split: Split
    allowance: Allowance
    """A limit in seconds covers setting up and scoring too."""
    views: tuple[View, ...] = ("plain",)
    """The views in which the held-out images are predicted."""
    early_stopping: Patience | None = None
    """If given, the network is scored after every epoch, and its most accurate weights are kept."""
    distortions: tuple[Distortion, ...] = ()
    """Kinds of the recipe's augmentation to apply to held-out images after training, one at a time."""
    seed: int = 0
    initial_weights: Weights | None = None
    """Those that fit the network replace its random ones."""
    teachers: Sequence[tuple[Architecture, Weights]] = ()
    """Trained networks to distil into this one."""


@dataclass(frozen=True)
class Outcome:
    """A trained network's weights and held-out predictions, and what training it cost."""

    weights: dict[str, Tensor] = field(default_factory=dict)
    held_out: dict[View, Tensor] = field(default_factory=dict)
    """The predictions for the split's scoring rows, in each view."""
    distorted: dict[str, Tensor] = field(default_factory=dict)
    """Under "rows", the images that were distorted. Their predictions are under "plain" and each distortion's name."""
    inherited: float = 0.0
    """The share of the parameters that came from the initial weights."""
    steps: int = 0
    training_seconds: float = 0.0
    seconds: float = 0.0
    """The time for the whole job, with setting up and scoring."""
    failure: Failure | None = None

    def predictions(self, views: Sequence[View]) -> Predictions:
        """Return the held-out predictions, averaged over those views."""
        return torch.stack([self.held_out[view] for view in views]).mean(0).numpy()
