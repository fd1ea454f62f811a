"""The nn.Module that every family's network derives from, and the preprocessing that comes before it."""

from collections.abc import Sequence

from torch import Tensor, nn

from avidity.models.base import Architecture
from avidity.models.layout import in_layout
from avidity.task import Geometry, Target, View


class Network(nn.Module):
    """Maps a batch of normalised inputs to outputs, such as logits. A subclass sets `classifier` and `features`."""

    classifier: nn.Linear
    can_be_captured = True
    """Whether CUDA can replay its training step as a graph."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture

    def features(self, inputs: Tensor) -> Tensor:
        """Return what `classifier` reads, of shape (batch, features)."""
        raise NotImplementedError

    def forward(self, inputs: Tensor) -> Tensor:
        return self.classifier(self.features(inputs))

    def initialise_from(self, inputs: Tensor, rows: Tensor) -> None:
        """Set any weights that depend on the training data, which are those rows of `inputs`."""

    def predict(
        self, inputs: Tensor, views: Sequence[View], target: Target, geometry: Geometry | None = None
    ) -> Tensor:
        """Return predictions, averaged over the views and over any tiles. `geometry` defaults to the network's own."""
        geometry = geometry or self.architecture.input
        # All views go in one batch, because for a single image the calls cost more than the arithmetic.
        batch = in_layout(geometry.in_views(inputs, views))
        return target.link(self(batch)).unflatten(0, (len(views), -1, geometry.parts)).mean((0, 2))


class Preprocess(nn.Module):
    """Resizes and normalises stored images for a network, in the same way for training and for prediction."""

    mean: Tensor
    std: Tensor

    def __init__(self, geometry: Geometry, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.geometry = geometry
        self.register_buffer("mean", geometry.broadcastable(mean))
        self.register_buffer("std", geometry.broadcastable(std))

    def forward(self, images: Tensor) -> Tensor:
        return (self.geometry.resized(images) - self.mean) / self.std
