"""Everything that decides how a network is trained."""

import math
from dataclasses import dataclass, field
from typing import Literal

from avidity.task import Augmentation

_WARM_UP = 0.05


@dataclass(frozen=True)
class Recipe:
    """How a network is trained. The defaults are the fast recipe: Muon, with a short warm-up and a linear fall."""

    batch_size: int
    augmentation: Augmentation = field(default_factory=Augmentation)
    label_smoothing: float = 0.1
    muon_rate: float = 0.12
    muon_momentum: float = 0.8
    adam_rate: float = 0.01
    sgd_rate: float = 0.1
    sgd_momentum: float = 0.9
    weight_decay: float = 0.05
    """The weight decay. It is decoupled beside Muon, and plain L2 where Adam or SGD trains everything."""
    optimiser: Literal["muon", "adam", "sgd"] = "muon"
    schedule: Literal["linear", "cosine", "steps"] = "linear"
    drops: tuple[float, ...] = ()
    """The shares of training after which a schedule in steps divides the rate by ten."""
    restarts: tuple[float, ...] = ()
    """The shares of training after which the schedule begins again."""
    he_initialised_head: bool = False
    """Whether the last layer gets He initialisation, rather than PyTorch's smaller default."""
    span: tuple[float, float] = (0.0, 1.0)
    """The part of the learning-rate schedule that this training goes through, from 0 to 1."""
    calm_below: float = 0.0
    """Augmentation is weakened while the learning rate is below this share of its peak.

    The warm-up starts at 0.1 of the peak, so a higher value weakens augmentation there too.
    """

    def rate_factor(self, done: float) -> float:
        """The share of the peak rates to use when `done` of the training, from 0 to 1, is over."""
        done = self.span[0] + done * (self.span[1] - self.span[0])
        if self.schedule == "steps":
            return 0.1 ** sum(drop <= done for drop in self.drops)
        start = max((restart for restart in self.restarts if restart <= done), default=0.0)
        end = min((restart for restart in self.restarts if restart > done), default=1.0)
        done = (done - start) / (end - start)
        if self.schedule == "cosine":
            return (1 + math.cos(math.pi * done)) / 2
        return min(0.1 + 0.9 * done / _WARM_UP, 1.0) * (1 - done)
