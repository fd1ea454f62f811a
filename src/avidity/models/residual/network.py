"""Builds the nn.Module that a Residual describes."""

import torch
from torch import Tensor, nn

from avidity.models.layers.conv_stack import ConvStackModule, by_channel
from avidity.models.layers.sliding import arranged
from avidity.models.network import Network
from avidity.models.residual.genome import Residual

_FLAT = 1e-4
"""The variance below which an input is not magnified further."""


class ResidualNetwork(Network):
    architecture: Residual

    def __init__(self, architecture: Residual) -> None:
        super().__init__(architecture)
        self.stack = ConvStackModule(architecture.stack)
        self.dropout = nn.Dropout(architecture.dropout)
        self.classifier = nn.Linear(architecture.features, architecture.outputs)

    def features(self, inputs: Tensor) -> Tensor:
        maps = arranged(inputs, self.architecture.input, self.architecture.axes)
        maps = self.stack(_standardised(maps) if self.architecture.standardises else maps)
        features = [maps.mean(1, keepdim=True), maps.max(1, keepdim=True).values]
        if self.architecture.head == "positions":
            # Scaled down, so that together the positions move the outputs no faster than the pooled features do.
            features.append(maps / self.architecture.stack.positions**0.5)
        return self.dropout(by_channel(torch.cat(features, 1)))


def _standardised(maps: Tensor) -> Tensor:
    """Subtract each channel's mean, and divide each input by its standard deviation."""
    centred = maps - maps.mean(tuple(range(2, maps.ndim)), keepdim=True)
    return centred / (centred.square().mean(tuple(range(1, maps.ndim)), keepdim=True) + _FLAT).sqrt()
