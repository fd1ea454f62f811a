"""Builds the nn.Module that a Dense describes."""

from torch import Tensor, nn

from avidity.models.dense.genome import Dense
from avidity.models.layers.hidden import hidden_layers
from avidity.models.network import Network

_USUAL_FEATURES = 64


class DenseNetwork(Network):
    def __init__(self, architecture: Dense) -> None:
        super().__init__(architecture)
        self.hidden = hidden_layers(architecture.widths)
        self.dropout = nn.Dropout(architecture.dropout)
        self.classifier = nn.Linear(architecture.widths[-1], architecture.outputs)
        # Adam moves each weight equally far, so a linear model of many values would otherwise overshoot.
        self._scale = 1.0 if architecture.hidden else min(_USUAL_FEATURES / architecture.widths[0], 1) ** 0.5

    def features(self, inputs: Tensor) -> Tensor:
        return self.dropout(self.hidden(inputs.flatten(1))) * self._scale
