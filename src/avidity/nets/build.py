"""One way in to every kind of network."""

from typing import Annotated

from pydantic import Field

from avidity.nets.cells import CellNetwork
from avidity.nets.chain import ChainNetwork
from avidity.nets.graph import GraphNetwork, graph_cost
from avidity.nets.transfer import TransferNetwork
from avidity.spaces.cells import Stack
from avidity.spaces.chain import Chain
from avidity.spaces.graph import Graph
from avidity.spaces.shapes import Cost
from avidity.spaces.transfer import Transfer
from avidity.spaces.wiring import stack_cost

Architecture = Annotated[Chain | Graph | Stack | Transfer, Field(discriminator="kind")]
Network = ChainNetwork | GraphNetwork | CellNetwork | TransferNetwork


def build_network(architecture: Architecture) -> Network:
    match architecture:
        case Chain():
            return ChainNetwork(architecture)
        case Graph():
            return GraphNetwork(architecture)
        case Stack():
            return CellNetwork(architecture)
        case Transfer():
            return TransferNetwork(architecture)


def passes_of(architecture: Architecture) -> int:
    """How many times it runs to predict one view of an image."""
    return max(architecture.input.tiles, 1) * (architecture.poses if isinstance(architecture, Chain) else 1)


def cost_of(architecture: Architecture) -> Cost:
    """Allocates no weights."""
    match architecture:
        case Chain():
            return architecture.cost()
        case Graph():
            return graph_cost(architecture)
        case Stack():
            return stack_cost(architecture)
        case Transfer():
            return architecture.cost
