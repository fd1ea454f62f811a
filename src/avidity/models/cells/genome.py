"""SI-ENAS's genomes (section III-C) and their operators (Algorithms 2 and 3).

docs/si-enas.md lists what was decided where the paper is silent.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from random import Random
from typing import Literal, get_args

from avidity.models.base import Architecture, Genome
from avidity.task import Geometry, Task

Operation = Literal["identity", "dw3", "dw5", "fr3", "fr5", "avg", "max"]
CELL_OPERATIONS: tuple[Operation, ...] = get_args(Operation)
"""The operations of the paper's Table I, in the order of its genotypes 1 to 7."""
WITHOUT_FR = tuple(operation for operation in CELL_OPERATIONS if not operation.startswith("fr"))

SOURCES = (1, 2, 2)
"""How many source nodes the first, the normal and the reduction cell have."""


@dataclass(frozen=True, order=True)
class Cell:
    """The chromosome of one kind of block. Edges 2n and 2n + 1 are added up in its nth computation node."""

    inputs: tuple[int, ...]
    """The node string. Nodes count from 1, sources first: the previous block, then the one before it."""
    operations: tuple[Operation, ...]

    def __str__(self) -> str:
        edges = [f"{operation}({node})" for operation, node in zip(self.operations, self.inputs, strict=True)]
        return " ".join(map("+".join, zip(edges[::2], edges[1::2], strict=True)))


Cells = tuple[Cell, Cell, Cell]
"""An individual: its first cell, its normal cell and its reduction cell."""


@dataclass(frozen=True)
class Frame:
    """The sizes and options that all networks of one SI-ENAS search have in common."""

    width: int
    resolution: int
    stem_stride: Literal[1, 2] = 1
    between_blocks: Literal["none", "se", "rcam"] = "none"
    dropout: float = 0.0


@dataclass(frozen=True)
class CellGenome(Genome):
    """SI-ENAS's genome. Only the cells evolve."""

    cells: Cells
    frame: Frame
    kind: Literal["cells"] = "cells"

    def is_valid(self) -> bool:
        return is_valid(self.cells) and min(self.frame.width, self.frame.resolution) >= 2


@dataclass(frozen=True)
class Stack(Architecture):
    """The architecture of Figure 3: a stem, five blocks, then global pooling, dropout and a linear layer."""

    input: Geometry
    frame: Frame
    cells: Cells
    classes: int
    kind: Literal["cells"] = "cells"

    def describe(self) -> list[str]:
        return list(map(str, self.cells))


@dataclass(frozen=True)
class Exchange:
    """Two edges of one cell whose operations changed places."""

    cell: int
    edges: tuple[int, int]


def decode_cells(genome: CellGenome, task: Task) -> Stack:
    return Stack(task.image.shrunk_to(genome.frame.resolution), genome.frame, genome.cells, task.target.outputs)


def node_space(cell: int, edge: int) -> range:
    """Return the nodes that an edge may read: the cell's sources and its earlier nodes."""
    return range(1, SOURCES[cell] + edge // 2 + 1)


def is_valid(cells: Cells) -> bool:
    edges = len(cells[0].inputs)
    whole = edges > 0 and edges % 2 == 0 and all(len(cell.inputs) == len(cell.operations) == edges for cell in cells)
    return whole and all(
        node in node_space(index, edge) for index, cell in enumerate(cells) for edge, node in enumerate(cell.inputs)
    )


def random_cells(nodes: int, operations: Sequence[Operation], rng: Random) -> Cells:
    """Return a random individual (Algorithm 2, lines 4 to 27)."""
    edges = range(2 * nodes)
    first, normal, reduction = (
        Cell(tuple(rng.choice(node_space(cell, edge)) for edge in edges), tuple(rng.choice(operations) for _ in edges))
        for cell in range(len(SOURCES))
    )
    return first, normal, reduction


def crossover(mother: Cells, father: Cells, rng: Random) -> tuple[Cells, Cells]:
    """Return two children, from one cut through the three cells' edges at the same place in both parents."""
    edges = len(mother[0].inputs)
    cell, edge = divmod(rng.randrange(1, len(mother) * edges), edges)

    def join(head: Cells, tail: Cells) -> Cells:
        before, after = head[cell], tail[cell]
        cut = Cell(before.inputs[:edge] + after.inputs[edge:], before.operations[:edge] + after.operations[edge:])
        return _with_cell(head[:cell] + tail[cell:], cell, cut)

    return join(mother, father), join(father, mother)


def exchange_mutation(cells: Cells, rng: Random) -> tuple[Cells, Exchange | None]:
    """Swaps two unequal genes in one string of one cell. No node may come to read itself or a later one."""
    index = rng.randrange(len(cells))
    inputs, operations = list(cells[index].inputs), list(cells[index].operations)
    pairs = list(combinations(range(len(inputs)), 2))
    rewirings = [(a, b) for a, b in pairs if inputs[a] != inputs[b] and inputs[b] in node_space(index, a)]
    moves = [(a, b) for a, b in pairs if operations[a] != operations[b]]
    exchange = None
    if rewirings and (rng.random() < 0.5 or not moves):
        a, b = rng.choice(rewirings)
        inputs[a], inputs[b] = inputs[b], inputs[a]
    elif moves:
        a, b = rng.choice(moves)
        operations[a], operations[b] = operations[b], operations[a]
        exchange = Exchange(index, (a, b))
    return _with_cell(cells, index, Cell(tuple(inputs), tuple(operations))), exchange


def resampling_mutation(cells: Cells, operations: Sequence[Operation], rng: Random) -> Cells:
    """Draws one gene anew. The paper's operators only move genes about, so a value that is lost never returns."""
    index = rng.randrange(len(cells))
    cell = cells[index]
    edge = rng.randrange(len(cell.inputs))
    other_nodes = [node for node in node_space(index, edge) if node != cell.inputs[edge]]
    if other_nodes and rng.random() < 0.5:
        cell = replace(cell, inputs=(*cell.inputs[:edge], rng.choice(other_nodes), *cell.inputs[edge + 1 :]))
    else:
        operation = rng.choice([other for other in operations if other != cell.operations[edge]])
        cell = replace(cell, operations=(*cell.operations[:edge], operation, *cell.operations[edge + 1 :]))
    return _with_cell(cells, index, cell)


def _with_cell(cells: Sequence[Cell], index: int, cell: Cell) -> Cells:
    first, normal, reduction = (cell if place == index else old for place, old in enumerate(cells))
    return first, normal, reduction
