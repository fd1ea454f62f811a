"""One way in to every kind of network."""

from typing import Annotated

from pydantic import Field

from avidity.nets.chain import ChainNetwork
from avidity.nets.graph import GraphNetwork, graph_cost
from avidity.spaces.chain import Chain
from avidity.spaces.graph import Graph
from avidity.spaces.shapes import Cost

Architecture = Annotated[Chain | Graph, Field(discriminator="kind")]
Network = ChainNetwork | GraphNetwork


def build_network(architecture: Architecture) -> Network:
    return ChainNetwork(architecture) if isinstance(architecture, Chain) else GraphNetwork(architecture)


def cost_of(architecture: Architecture) -> Cost:
    """Allocates no weights."""
    return architecture.cost() if isinstance(architecture, Chain) else graph_cost(architecture)
