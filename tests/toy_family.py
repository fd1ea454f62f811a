"""A family of networks from outside the package: one hidden layer on the flattened image."""

from dataclasses import dataclass

from torch import nn

from avidity.research import Architecture, Cost, Family, Genome, Geometry, Network


@dataclass(frozen=True)
class DenseGenome(Genome):
    width: int
    kind: str = "toy"


@dataclass(frozen=True)
class Dense(Architecture):
    input: Geometry
    width: int
    outputs: int
    kind: str = "toy"

    def describe(self):
        return [f"dense({self.width})"]


class DenseNetwork(Network):
    def __init__(self, architecture):
        super().__init__(architecture)
        self.hidden = nn.Linear(architecture.input.shape.elements, architecture.width)
        self.classifier = nn.Linear(architecture.width, architecture.outputs)

    def features(self, inputs):
        return self.hidden(inputs.flatten(1)).relu()


def cost(dense):
    weights = dense.width * (dense.input.shape.elements + dense.outputs)
    return Cost(weights + dense.width + dense.outputs, weights, dense.width)


DENSE = Family(DenseGenome, Dense, DenseNetwork, cost)
