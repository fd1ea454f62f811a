"""ImmuNES's networks (section II-B): a line of nodes, each with an operation and perhaps a skip connection.

docs/immunes.md lists what was decided where the paper is silent.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from random import Random
from typing import Literal

from avidity.errors import AvidityError
from avidity.models.base import Architecture, Genome
from avidity.models.genes import Choices, choose, in_range, reflect
from avidity.task import Geometry, Task

Value = bool | int | float | str
Merge = Literal["add", "concatenate"]

_GROWTH = {"growth": (12, 24, 36), "transition": (True, False)}
_RESIDUAL = {"kernel": (3, 5), "downsample": (True, False)}
_INCEPTION = {"kernel": (3, 5), "bottleneck": (0.1, 0.4, 0.75)}
_CONVOLUTION = {"kernel": (1, 3, 5, 7), "batch_norm": (True, False), "relu": (True, False)}
_POOL = {"type": ("max", "avg"), "kernel": (3, 5)}

HYPER_PARAMETERS: dict[str, Choices] = {
    # Table I
    "conv": _CONVOLUTION,
    "dsepconv": _CONVOLUTION,
    "pool": {**_POOL, "multiplier": (1.0, 4 / 3, 5 / 3, 2.0)},
    "identity": {},
    # Table II
    "resnet": _RESIDUAL,
    "resnet_bottleneck": _RESIDUAL,
    "densenet": _GROWTH,
    "densenet_bottleneck": _GROWTH,
    "inception_resnet_a": _INCEPTION,
    "inception_resnet_b": _INCEPTION,
    "block_pool": _POOL,
}
"""Each operation's choices, in the tables' order, which decides what can mutate into what. Users add to it."""

OPERATIONS = {
    "simple": ("conv", "dsepconv", "pool", "identity"),
    "block": (*list(HYPER_PARAMETERS)[4:], "identity"),
}
STEM_WIDTHS = {"simple": 64, "block": 32}

_MERGES: tuple[Merge, ...] = ("add", "concatenate")


@dataclass(frozen=True)
class Node:
    """One operation of an ImmuNES network, with its optional skip connection."""

    operation: str
    hyper_parameters: tuple[tuple[str, Value], ...]
    skip_from: int | None = None
    """Where the skip connection comes from: 0 for the stem's output, and n for the nth node's."""
    merge: Merge | None = None

    def __str__(self) -> str:
        values = (f"{name}={round(v, 2) if isinstance(v, float) else v}" for name, v in self.hyper_parameters)
        return f"{self.merge}({self.skip_from}) " * bool(self.merge) + f"{self.operation}({' '.join(values)})"


@dataclass(frozen=True)
class Graph(Architecture):
    """A pointwise stem, the nodes, then concatenated pooling, normalisation, dropout and a linear layer."""

    input: Geometry
    stem_width: int
    nodes: tuple[Node, ...]
    classes: int
    stem_stride: Literal[1, 2] = 1
    """With 2, the stem is a 3x3 convolution with normalisation and a ReLU."""
    kind: Literal["graph"] = "graph"

    def describe(self) -> list[str]:
        return list(map(str, self.nodes))

    def without_identities(self) -> "Graph":
        """Return a graph that computes the same, without the nodes that only pass their input on."""
        kept: list[Node] = []
        new_places = [0]
        for node in self.nodes:
            if node.skip_from is not None:
                kept.append(replace(node, skip_from=new_places[node.skip_from]))
            elif node.operation != "identity":
                kept.append(node)
            new_places.append(len(kept))
        return replace(self, nodes=tuple(kept))


@dataclass(frozen=True)
class NodeGenes:
    """One node's genes, all in [0, 1]. Those that the node does not use at present are carried along."""

    has_skip: float
    source: float
    merge: float
    operation: float
    hyper_parameters: tuple[float, ...]


@dataclass(frozen=True)
class GraphGenome(Genome):
    """ImmuNES's genome. Only the nodes evolve; the other fields are needed to decode them."""

    operations: tuple[str, ...]
    stem_width: int
    resolution: int
    nodes: tuple[NodeGenes, ...] = ()
    stem_stride: Literal[1, 2] = 1
    kind: Literal["graph"] = "graph"

    def is_valid(self) -> bool:
        needed = max((len(choices_of(operation)) for operation in self.operations), default=0)
        genes = [(n.has_skip, n.source, n.merge, n.operation, *n.hyper_parameters) for n in self.nodes]
        has_sizes = bool(self.operations and genes) and min(self.stem_width, self.resolution) >= 2
        return has_sizes and all(len(node) >= 4 + needed and in_range(node) for node in genes)


def choices_of(operation: str) -> Choices:
    if operation not in HYPER_PARAMETERS:
        raise AvidityError(
            f"The operation '{operation}' is not built in. Name the file that registers it with --plugin FILE.py."
        )
    return HYPER_PARAMETERS[operation]


def decode_graph(genome: GraphGenome, task: Task) -> Graph:
    nodes = []
    for genes, source in zip(genome.nodes, _sources(genome.nodes), strict=True):
        operation = choose(genes.operation, genome.operations)
        merge = None if source is None else choose(genes.merge, _MERGES)
        nodes.append(Node(operation, tuple(_hyper_parameters(genes, operation).items()), source, merge))
    image = task.image.shrunk_to(genome.resolution)
    stride = genome.stem_stride if image.shape.can_stride else 1
    return Graph(image, genome.stem_width, tuple(nodes), task.target.outputs, stride)


def add_nodes(genome: GraphGenome, count: int, rng: Random, *, plain: bool = False) -> GraphGenome:
    """Append random nodes just before the head (section III-C).

    A `plain` node has no skip connection and, if it is a convolution, has normalisation and a ReLU.
    """
    most = max(len(choices_of(operation)) for operation in genome.operations)
    draw = rng.random
    nodes = (NodeGenes(draw(), draw(), draw(), draw(), tuple(draw() for _ in range(most))) for _ in range(count))
    added = (_made_plain(node, genome.operations) if plain else node for node in nodes)
    return replace(genome, nodes=(*genome.nodes, *added))


def insert_node(genome: GraphGenome, rng: Random, *, plain: bool) -> GraphGenome:
    """Add a random node at a random place. The sources of later skip connections may move by a node."""
    *nodes, new = add_nodes(genome, 1, rng, plain=plain).nodes
    nodes.insert(rng.randint(0, len(nodes)), new)
    return replace(genome, nodes=tuple(nodes))


def _made_plain(node: NodeGenes, operations: tuple[str, ...]) -> NodeGenes:
    # The lower half of a gene's range stands for no skip connection, and for an option's first choice.
    node = replace(node, has_skip=node.has_skip / 2)
    if choices_of(choose(node.operation, operations)) is not _CONVOLUTION:
        return node
    kernel, norm, relu, *unused = node.hyper_parameters
    return replace(node, hyper_parameters=(kernel, norm / 2, relu / 2, *unused))


def mutate_graph(genome: GraphGenome, rate: float, rng: Random) -> GraphGenome:
    """Mutate the connections or, if none changes, each node's merge, operation or options (section III-B)."""
    # Equation 1
    return _mutated(genome, [rate * (layer + 1) / len(genome.nodes) for layer in range(len(genome.nodes))], rng)


def mutate_one_node(genome: GraphGenome, rate: float, rng: Random) -> GraphGenome:
    """Mutate one random node, whatever its depth."""
    chosen = rng.randrange(len(genome.nodes))
    return _mutated(genome, [rate * (layer == chosen) for layer in range(len(genome.nodes))], rng)


def _mutated(genome: GraphGenome, sigmas: list[float], rng: Random) -> GraphGenome:
    nodes = tuple(
        replace(genes, has_skip=_nudge(genes.has_skip, sigma, rng), source=_nudge(genes.source, sigma, rng))
        for genes, sigma in zip(genome.nodes, sigmas, strict=True)
    )
    sources = _sources(nodes)
    if sources == _sources(genome.nodes):
        nodes = tuple(
            _mutate_node(genes, source is not None, genome.operations, sigma, rng)
            for genes, source, sigma in zip(nodes, sources, sigmas, strict=True)
        )
    return replace(genome, nodes=nodes)


def _mutate_node(old: NodeGenes, merges: bool, operations: tuple[str, ...], sigma: float, rng: Random) -> NodeGenes:
    new = replace(old, merge=_nudge(old.merge, sigma, rng))
    if merges and choose(new.merge, _MERGES) != choose(old.merge, _MERGES):
        return new
    # Section IV-A halves this for the block space, whose eight bins are half as wide as the simple space's four.
    new = replace(new, operation=_nudge(old.operation, sigma * 4 / len(operations), rng))
    if choose(new.operation, operations) != choose(old.operation, operations):
        return new
    return replace(new, hyper_parameters=tuple(_nudge(gene, sigma, rng) for gene in old.hyper_parameters))


def _nudge(gene: float, sigma: float, rng: Random) -> float:
    return reflect(gene + rng.gauss(0, sigma))


def _hyper_parameters(genes: NodeGenes, operation: str) -> Mapping[str, Value]:
    pairs = zip(choices_of(operation).items(), genes.hyper_parameters, strict=False)
    return {name: choose(gene, values) for (name, values), gene in pairs}


def _sources(nodes: tuple[NodeGenes, ...]) -> list[int | None]:
    """Return each node's skip source. Only the stem may feed several; another that is taken gives way to an earlier."""
    sources: list[int | None] = []
    for earlier_nodes, genes in enumerate(nodes):
        source = choose(genes.source, range(earlier_nodes)) if earlier_nodes and genes.has_skip >= 0.5 else None
        while source and source in sources:
            source -= 1
        sources.append(source)
    return sources
