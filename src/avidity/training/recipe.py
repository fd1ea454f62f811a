"""Everything that decides how a network is trained."""

from dataclasses import dataclass, field

from avidity.spaces.augmentation import Augmentation


@dataclass(frozen=True)
class Recipe:
    batch_size: int
    augmentation: Augmentation = field(default_factory=Augmentation)
    label_smoothing: float = 0.1
    filter_rate: float = 0.12
    """Muon's peak learning rate, for convolution filters."""
    filter_momentum: float = 0.8
    other_rate: float = 0.01
    """AdamW's peak learning rate, for normalisation and the head."""
    weight_decay: float = 0.05
    warm_up: float = 0.05
    """The share of training over which the rates rise to their peak."""

    def rate_factor(self, done: float) -> float:
        """A short rise, then a straight fall to zero. `done` runs from 0 to 1."""
        return min(0.1 + 0.9 * done / self.warm_up, 1.0) * (1 - done)
