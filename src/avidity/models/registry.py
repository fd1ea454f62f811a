"""The families of networks by name. The rest of avidity builds, costs and reads networks only through this module."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Annotated, Any

from pydantic import PlainValidator, TypeAdapter

from avidity.errors import AvidityError
from avidity.models.attention.genome import Attention, AttentionGenome
from avidity.models.attention.network import AttentionNetwork
from avidity.models.base import Architecture, Cost, Genome
from avidity.models.cells.genome import CellGenome, Stack
from avidity.models.cells.network import CellNetwork
from avidity.models.cells.wiring import stack_cost
from avidity.models.chain.architecture import Chain
from avidity.models.chain.genome import ChainGenome
from avidity.models.chain.network import ChainNetwork
from avidity.models.dense.genome import Dense, DenseGenome
from avidity.models.dense.network import DenseNetwork
from avidity.models.design import EvolvableGenome
from avidity.models.graph.genome import Graph, GraphGenome
from avidity.models.graph.network import GraphNetwork, graph_cost
from avidity.models.network import Network
from avidity.models.residual.genome import Residual, ResidualGenome
from avidity.models.residual.network import ResidualNetwork
from avidity.models.shared.genome import Shared, SharedGenome
from avidity.models.shared.network import SharedNetwork
from avidity.models.trunk.genome import Transfer, TrunkGenome
from avidity.models.trunk.network import TransferNetwork


@dataclass(frozen=True)
class Family:
    """One kind of network. Its genome and its architecture have the same default for `kind`, which is its name."""

    genome: type[Genome]
    architecture: type[Architecture]
    network: Callable[[Any], Network]
    """Builds the network that an architecture describes."""
    cost: Callable[[Any], Cost]
    """Finds an architecture's cost, without allocating weights."""


FAMILIES = {
    "chain": Family(ChainGenome, Chain, ChainNetwork, Chain.cost),
    "residual": Family(ResidualGenome, Residual, ResidualNetwork, Residual.cost),
    "shared": Family(SharedGenome, Shared, SharedNetwork, Shared.cost),
    "dense": Family(DenseGenome, Dense, DenseNetwork, Dense.cost),
    "attention": Family(AttentionGenome, Attention, AttentionNetwork, Attention.cost),
    "graph": Family(GraphGenome, Graph, GraphNetwork, graph_cost),
    "cells": Family(CellGenome, Stack, CellNetwork, stack_cost),
    "trunk": Family(TrunkGenome, Transfer, TransferNetwork, lambda architecture: architecture.cost),
}
BUILT_IN_FAMILIES = frozenset(FAMILIES)


def build_network(architecture: Architecture) -> Network:
    return FAMILIES[architecture.kind].network(architecture)


def cost_of(architecture: Architecture) -> Cost:
    return FAMILIES[architecture.kind].cost(architecture)


def _parse(part: str, saved: Any) -> Any:
    """Read a family's genome or architecture from JSON values."""
    if not isinstance(saved, dict) or not isinstance(kind := saved.get("kind"), str):
        raise ValueError(f"the {part} has no kind")
    if kind not in FAMILIES:
        raise AvidityError(
            f"The family '{kind}' is not built in. Name the file that registers it with --plugin FILE.py."
        )
    return adapter_for(getattr(FAMILIES[kind], part)).validate_python(saved)


adapter_for: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
AnyGenome = Annotated[Genome, PlainValidator(partial(_parse, "genome"))]
AnyEvolvable = Annotated[EvolvableGenome, PlainValidator(partial(_parse, "genome"))]
AnyArchitecture = Annotated[Architecture, PlainValidator(partial(_parse, "architecture"))]
