"""Builds the nn.Module that a Residual describes."""

import torch
from torch import Tensor, nn

from avidity.models.layers.conv_stack import ConvStackModule, by_channel
from avidity.models.layers.sliding import for_sliding
from avidity.models.network import Network
from avidity.models.residual.genome import Residual

_FLAT = 1e-6
"""The variance below which an input is not magnified further."""


class ResidualNetwork(Network):
    architecture: Residual

    def __init__(self, architecture: Residual) -> None:
        super().__init__(architecture)
        self.stack = ConvStackModule(architecture.stack)
        self.dropout = nn.Dropout(architecture.dropout)
        self.classifier = nn.Linear(architecture.features, architecture.outputs)

    def features(self, inputs: Tensor) -> Tensor:
        maps = for_sliding(inputs, self.architecture.input, self.architecture.axes)
        maps, *removed = _standardised(maps) if self.architecture.standardises else (maps,)
        maps = self.stack(maps)
        features = [maps.mean(1, keepdim=True), maps.max(1, keepdim=True).values]
        if self.architecture.head == "positions":
            # Scaled down, so that together the positions move the outputs no faster than the pooled features do.
            features.append(maps / self.architecture.stack.positions**0.5)
        return self.dropout(torch.cat([*removed, by_channel(torch.cat(features, 1))], 1))


def _standardised(maps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the maps without their channels' means and at unit variance, those means, and the scale's logarithm."""
    levels = maps.mean(tuple(range(2, maps.ndim)), keepdim=True)
    scale = ((maps - levels).square().mean(tuple(range(1, maps.ndim)), keepdim=True) + _FLAT).sqrt()
    return (maps - levels) / scale, levels.flatten(1), scale.log().flatten(1)
