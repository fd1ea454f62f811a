"""Lays SI-ENAS's networks out as a list of steps, in which whatever several of them share appears once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Literal

from avidity.models.base import Cost
from avidity.models.cells.genome import CELL_OPERATIONS, SOURCES, Cell, Exchange, Operation, Stack
from avidity.models.layers.attention import attention_kernel, squeezed_width
from avidity.task import Shape

Kind = Operation | Literal["stem", "halve", "adapter", "add", "slice", "output", "se", "rcam", "head"]

_BLOCKS = (0, 1, 2, 1, 2)
"""Figure 3: which cell each block is made from. Blocks of one cell have weights of their own."""
_REDUCTION = 2
_WEIGHTLESS = ("avg", "max", "add", "halve")
_KERNELS = {"stem": 3, "dw3": 3, "dw5": 5, "fr3": 3, "fr5": 5}


@dataclass(frozen=True)
class Layer:
    """An entry of the node store. Every network that has a layer of this name uses the same weights."""

    name: str
    kind: Kind
    input: Shape
    output: Shape

    @property
    def kernel(self) -> int:
        return _KERNELS.get(self.kind, 1)


@dataclass(frozen=True)
class Step:
    """One application of a layer to earlier values of a forward pass, which are numbered. Value 0 is the images."""

    layer: Layer
    inputs: tuple[int, ...]
    output: int
    last_uses: tuple[int, ...] = ()
    """The values that no later step reads."""


@dataclass(frozen=True)
class Wiring:
    """The forward pass of one or more networks, as a list of steps."""

    steps: tuple[Step, ...]
    outputs: tuple[int, ...]
    """The number of the value that holds each network's logits."""

    @property
    def layers(self) -> list[Layer]:
        return list(dict.fromkeys(step.layer for step in self.steps))


def wire(stacks: Sequence[Stack]) -> Wiring:
    # In sorted order, networks that begin alike follow each other, so what they share is soon freed.
    builder = _WiringBuilder(stacks[0].input.shape)
    outputs = {stack: builder.network(stack) for stack in sorted(set(stacks), key=_edges_in_order)}
    needed, steps = set(outputs.values()), []
    for step in reversed(builder.steps):
        # A block that neither of the next two reads has no effect.
        if step.output in needed:
            steps.append(replace(step, last_uses=tuple(set(step.inputs) - needed)))
            needed.update(step.inputs)
    return Wiring(tuple(reversed(steps)), tuple(outputs[stack] for stack in stacks))


@lru_cache(maxsize=256)
def wire_one(stack: Stack) -> Wiring:
    return wire([stack])


def every_layer(stack: Stack) -> list[Layer]:
    """Return every layer that a network with this one's frame and number of nodes could use."""
    edges = len(stack.cells[0].inputs)
    # Where all edges read sources, every node is loose and every source is adapted.
    uniform = [
        [Cell(tuple(1 + edge % sources for edge in range(edges)), (operation,) * edges) for sources in SOURCES]
        for operation in CELL_OPERATIONS
    ]
    return wire([replace(stack, cells=(first, normal, reduction)) for first, normal, reduction in uniform]).layers


def moved_layers(stack: Stack, exchange: Exchange) -> Iterator[tuple[str, str]]:
    """Yield the old and the new layer name of each operation that an exchange mutation has moved."""
    operations = stack.cells[exchange.cell].operations
    for block in (block for block, cell in enumerate(_BLOCKS) if cell == exchange.cell):
        for old, new in (exchange.edges, exchange.edges[::-1]):
            if operations[new] not in (*_WEIGHTLESS, "identity"):
                yield _edge_name(block, old, operations[new]), _edge_name(block, new, operations[new])


def stack_cost(stack: Stack) -> Cost:
    return sum((_cost(step.layer) for step in wire_one(stack).steps), Cost(0, 0, 0))


class _WiringBuilder:
    def __init__(self, image: Shape) -> None:
        self.steps: list[Step] = []
        self._shapes, self._values = [image], dict[tuple[str, tuple[int, ...]], int]()

    def network(self, stack: Stack) -> int:
        frame, image = stack.frame, stack.input.shape
        shape = replace(image, channels=frame.width).reduced(frame.stem_stride if image.can_stride else 1)
        previous = older = self._apply("stem", "stem", shape, 0)
        for block, cell in enumerate(_BLOCKS):
            if cell == _REDUCTION:
                shape = replace(shape, channels=2 * shape.channels).reduced(2 if shape.can_pool else 1)
            output = self._block(block, stack.cells[cell], shape, (previous, older)[: SOURCES[cell]])
            if frame.between_blocks != "none" and block < len(_BLOCKS) - 1:
                output = self._apply(f"block{block}_{frame.between_blocks}", frame.between_blocks, shape, output)
            previous, older = output, previous
        return self._apply("head", "head", Shape(stack.classes, 1, 1), previous)

    def _block(self, block: int, cell: Cell, shape: Shape, sources: tuple[int, ...]) -> int:
        add = partial(self._apply, "add", "add", shape)
        nodes = {
            node: self._adapt(f"block{block}_source{node}", shape, value) if block else value
            for node, value in enumerate(sources, 1)
            if node in cell.inputs
        }
        computed = range(len(sources) + 1, len(sources) + 1 + len(cell.inputs) // 2)
        for index, node in enumerate(computed):
            edges = (2 * index, 2 * index + 1)
            nodes[node] = add(*(self._edge(block, e, cell.operations[e], nodes[cell.inputs[e]]) for e in edges))
        # A pointwise convolution of the loose nodes' concatenation, as a sum with one slice of weights for each.
        loose = (node for node in computed if node not in cell.inputs)
        slices = [self._apply(f"block{block}_slice{node}", "slice", shape, nodes[node]) for node in loose]
        return self._apply(f"block{block}_output", "output", shape, add(*slices) if slices[1:] else slices[0])

    def _adapt(self, name: str, shape: Shape, value: int) -> int:
        """Brings a source to the block's size and width, so that every operation inside has stride 1."""
        halved = replace(shape, channels=self._shapes[value].channels)
        if halved != self._shapes[value]:
            value = self._apply("halve", "halve", halved, value)
        return self._apply(name, "adapter", shape, value)

    def _edge(self, block: int, edge: int, operation: Operation, value: int) -> int:
        if operation == "identity":
            return value
        name = operation if operation in _WEIGHTLESS else _edge_name(block, edge, operation)
        return self._apply(name, operation, self._shapes[value], value)

    def _apply(self, name: str, kind: Kind, output: Shape, *inputs: int) -> int:
        if (name, inputs) not in self._values:
            self.steps.append(Step(Layer(name, kind, self._shapes[inputs[0]], output), inputs, len(self._shapes)))
            self._shapes.append(output)
            self._values[name, inputs] = len(self.steps)
        return self._values[name, inputs]


def _edge_name(block: int, edge: int, operation: str) -> str:
    return f"block{block}_edge{edge}_{operation}"


def _edges_in_order(stack: Stack) -> list[tuple[int, Operation]]:
    return [edge for cell in stack.cells for edge in zip(cell.inputs, cell.operations, strict=True)]


def _cost(layer: Layer) -> Cost:
    inputs, width, maps = layer.input.channels, layer.output.channels, layer.output.elements
    pixels, filters = maps // width, inputs * width * layer.kernel**2
    match layer.kind:
        case "stem" | "adapter":
            return Cost(filters + 2 * width, filters * pixels, maps)
        case "dw3" | "dw5":
            filters = width * (layer.kernel**2 + width)
            return Cost(filters + 2 * width, filters * pixels, 2 * maps)
        case "fr3" | "fr5":
            gate = attention_kernel(width)
            return Cost(filters + 2 * width + gate, filters * pixels, 2 * maps)
        case "slice":
            return Cost(filters, filters * pixels, 0)
        case "output":
            return Cost(2 * width, 0, maps)
        case "se" | "rcam":
            inner = squeezed_width(width)
            return Cost(2 * inner * width + inner + width, 2 * inner * width, maps)
        case "head":
            return Cost(filters + width, filters, 0)
    return Cost(0, 0, maps * (layer.kind != "add"))
