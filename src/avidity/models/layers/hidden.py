"""Hidden dense layers."""

from collections.abc import Sequence
from itertools import pairwise

from torch import nn

from avidity.models.base import Cost


class HiddenLinear(nn.Linear):
    """A hidden linear layer. Muon trains it as it trains a convolution, and holds its norm fixed."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)
        nn.init.kaiming_normal_(self.weight, nonlinearity="linear")


def hidden_layers(widths: Sequence[int]) -> nn.Sequential:
    """Return dense layers from the first width, which is the input's, through each of the others."""
    layers = ((HiddenLinear(a, b), nn.BatchNorm1d(b, momentum=0.3), nn.ReLU(inplace=True)) for a, b in pairwise(widths))
    return nn.Sequential(*(module for layer in layers for module in layer))


def hidden_cost(widths: Sequence[int]) -> Cost:
    return sum((Cost(a * b + 2 * b, a * b, b) for a, b in pairwise(widths)), Cost(0, 0, 0))


def classifier_cost(inputs: int, outputs: int) -> Cost:
    return Cost((inputs + 1) * outputs, inputs * outputs, 0)
