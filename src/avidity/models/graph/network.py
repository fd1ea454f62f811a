"""Builds the nn.Module that a Graph describes, and finds its shapes and cost on PyTorch's meta device."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from avidity.errors import AvidityError
from avidity.models.base import Cost
from avidity.models.graph.genome import Graph, Node, choices_of
from avidity.models.graph.operations import BUILDERS, BUILT_IN, stem
from avidity.models.layout import safe_pooling
from avidity.models.network import Network
from avidity.task import Shape

_DROPOUT = 0.2


@dataclass(frozen=True)
class _NodeShapes:
    """The input shape, output shape and cost of one node's operation."""

    input: Shape
    output: Shape
    cost: Cost


class GraphNetwork(Network):
    architecture: Graph

    def __init__(self, architecture: Graph) -> None:
        super().__init__(architecture)
        measured = _node_shapes(architecture)
        last = measured[-1].output
        self.stem = stem(architecture.input.channels, architecture.stem_width, architecture.stem_stride)
        self.nodes = nn.ModuleDict()
        for index, (node, shapes) in enumerate(zip(architecture.nodes, measured, strict=True)):
            self.nodes[_name(index, node)] = _operation(node, shapes.input)
        self._last_size = last.height, last.width
        features = 2 * last.channels
        self.head = nn.Sequential(nn.BatchNorm1d(features), nn.Dropout(_DROPOUT))
        self.classifier = nn.Linear(features, architecture.classes)
        # A user's operation keeps the initialisation that it came with.
        layers = zip(architecture.nodes, self.nodes.values(), strict=True)
        for layer in (self.stem, *(layer for node, layer in layers if node.operation in BUILT_IN)):
            for module in layer.modules():
                if isinstance(module, nn.Conv2d):
                    nn.init.kaiming_normal_(module.weight, nonlinearity="relu")

    def features(self, images: Tensor) -> Tensor:
        maps = [self.stem(images)]
        for node, operation in zip(self.architecture.nodes, self.nodes.values(), strict=True):
            merged = maps[-1] if node.skip_from is None else _merge(maps[-1], maps[node.skip_from], node)
            with safe_pooling(merged):
                maps.append(operation(merged))
        pooled = F.avg_pool2d(maps[-1], self._last_size), F.max_pool2d(maps[-1], self._last_size)
        # Interleaved, so that a channel's features keep their place when the width changes.
        return self.head(torch.stack(pooled, 2).flatten(1))


def graph_cost(graph: Graph) -> Cost:
    measured = _node_shapes(graph)
    first, features = _stem_shape(graph), 2 * measured[-1].output.channels
    # A pointwise stem has a bias, and a strided one has a normalisation's scale and shift.
    filter_size, offsets = (graph.input.channels, 1) if graph.stem_stride == 1 else (9 * graph.input.channels, 2)
    ends = Cost(
        parameters=(filter_size + offsets) * first.channels + 2 * features + (features + 1) * graph.classes,
        multiply_adds=filter_size * first.elements + features * graph.classes,
        activations=first.elements + measured[-1].output.elements,
    )
    return sum((shapes_of_node.cost for shapes_of_node in measured), ends)


def unchanged_weights(parent: Graph, child: Graph, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the parent's weights of the layers whose operation and input width the child shares."""
    theirs, ours = _node_shapes(parent), _node_shapes(child)
    kept = ["stem."] + ["head.", "classifier."] * (theirs[-1].output.channels == ours[-1].output.channels)
    for index, (old, new, was, now) in enumerate(zip(parent.nodes, child.nodes, theirs, ours, strict=False)):
        if _unwired(old) == _unwired(new) and was.input.channels == now.input.channels:
            kept.append(f"nodes.{_name(index, new)}.")
    return {name: tensor for name, tensor in weights.items() if name.startswith(tuple(kept))}


def _name(index: int, node: Node) -> str:
    return f"{index + 1}_{node.operation}"


def _unwired(node: Node) -> Node:
    return replace(node, skip_from=None, merge=None)


def _operation(node: Node, shape: Shape) -> nn.Module:
    choices_of(node.operation)
    return BUILDERS[node.operation](shape, **dict(node.hyper_parameters))


def _merge(maps: Tensor, skipped: Tensor, node: Node) -> Tensor:
    """Join a skip connection. Its maps are pooled to size and, for a sum, the narrower maps are padded with zeros."""
    while skipped.shape[2:] != maps.shape[2:]:
        skipped = F.max_pool2d(skipped, 2, ceil_mode=True)
    if node.merge == "concatenate":
        return torch.cat([maps, skipped], 1)
    narrow, wide = sorted((maps, skipped), key=lambda tensor: tensor.shape[1])
    missing = wide.shape[1] - narrow.shape[1]
    return wide + (F.pad(narrow, (0, 0, 0, 0, 0, missing)) if missing else narrow)


def _stem_shape(graph: Graph) -> Shape:
    return replace(graph.input.shape, channels=graph.stem_width).reduced(graph.stem_stride)


def _node_shapes(graph: Graph) -> list[_NodeShapes]:
    shapes, measured = [_stem_shape(graph)], []
    for node in graph.nodes:
        shape = shapes[-1]
        if node.skip_from is not None:
            widths = shape.channels, shapes[node.skip_from].channels
            shape = replace(shape, channels=sum(widths) if node.merge == "concatenate" else max(widths))
        measured.append(_measure(_unwired(node), shape))
        shapes.append(measured[-1].output)
    return measured


@cache
def _measure(node: Node, shape: Shape) -> _NodeShapes:
    activations = 0

    def count(module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        nonlocal activations
        is_pool = isinstance(module, nn.MaxPool2d | nn.AvgPool2d)
        activations += inputs[0].numel() if is_pool else output.numel() * isinstance(module, nn.Conv2d)

    with torch.device("meta"):
        operation = _operation(node, shape).eval()
        for module in operation.modules():
            module.register_forward_hook(count)
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            output = Shape(*operation(torch.empty(1, shape.channels, shape.height, shape.width)).shape[1:])
    if replace(output, channels=shape.channels) not in (shape, shape.reduced(2)):
        raise AvidityError(
            f"The operation '{node.operation}' turns {shape.height}x{shape.width} into {output.height}x{output.width}. "
            "Pad it so that it keeps the size or halves it, rounding up."
        )
    parameters = sum(parameter.numel() for parameter in operation.parameters())
    return _NodeShapes(shape, output, Cost(parameters, counter.get_total_flops() // 2, activations))
