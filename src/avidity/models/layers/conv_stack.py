"""A stack of residual convolutions over one, two or three axes: as plain data with its cost, and as an nn.Module."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn

from avidity.models.base import Cost
from avidity.models.genes import Choices
from avidity.models.layout import in_layout

Sizes = tuple[int, ...]
"""A length for each axis of a feature map. A 1-D map has two axes, of which the first has length 1."""

STACK_GENES: Choices = {
    "width": (8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256),
    "kernel": (3, 5, 7, 9),
    "stem_stride": (1, 2, 4, 8, 16, 32, 64),
    "halvings": (0, 1, 2, 3, 4, 5),
    "depth": (0, 1, 2, 3, 4, 6, 8),
    "dilation": (1, 2, 3),
}
"""`depth` counts the residual layers after the last halving. Their dilation grows by the factor `dilation`."""

_DILATION_PERIOD = 3
_WIDENING = {1: 2**0.5, 2: 2, 3: 2}
"""The factor by which a halving widens the maps, by the number of axes."""
_MOST_WIDENING = 8


@dataclass(frozen=True)
class StackLayer:
    """A padded convolution, batch normalisation and a ReLU. A residual layer adds its input to that."""

    name: str
    inputs: int
    outputs: int
    kernel: Sizes
    stride: Sizes
    dilation: int = 1
    is_residual: bool = False
    pools: bool = False
    """Whether max pooling halves the last axis after the convolution."""

    def __str__(self) -> str:
        kernel = "x".join(str(side) for side in self.kernel if side > 1) or "1"
        stride, dilation = f"/{max(self.stride)}" * (max(self.stride) > 1), f" dilated({self.dilation})"
        extras = dilation * (self.dilation > 1) + " pool" * self.pools + " skip(1)" * self.is_residual
        return f"conv{kernel}({self.outputs}){stride}{extras}"

    def convolved(self, sizes: Sizes) -> Sizes:
        return tuple(-(-size // stride) for size, stride in zip(sizes, self.stride, strict=True))

    def output(self, sizes: Sizes) -> Sizes:
        *others, last = self.convolved(sizes)
        return *others, -(-last // 2) if self.pools else last


@dataclass(frozen=True)
class ConvStack:
    """Layers in sequence, and the size of the map that the first one reads."""

    sizes: Sizes
    layers: tuple[StackLayer, ...]

    @classmethod
    def of(cls, channels: int, sizes: Sizes, traits: Mapping[str, Any]) -> "ConvStack":
        """Return the stack that the traits of STACK_GENES describe."""
        stack, widening = cls(sizes, ()), _WIDENING[max(sum(size > 1 for size in sizes), 1)]
        width, kernel, stride = traits["width"], traits["kernel"], traits["stem_stride"]
        # The stem's windows overlap by half or, in three dimensions where that is costly, by one value.
        stack = stack._with("stem", channels, width, max(kernel, stride * (2 if len(sizes) < 3 else 1) + 1), stride)
        for stage in range(traits["halvings"]):
            wider = 4 * round(traits["width"] * min(widening ** (stage + 1), _MOST_WIDENING) / 4)
            # Pooling finds a pattern at any phase, which a stride is slow to learn. In one dimension it costs little.
            pools = len(sizes) == 2 and sizes[0] == 1
            stack, width = stack._with(f"halving{stage}", width, wider, kernel, 1 if pools else 2, pools=pools), wider
        for index in range(traits["depth"]):
            dilation = traits["dilation"] ** (index % _DILATION_PERIOD)
            dilation = max(min(dilation, max(stack.output_sizes) // kernel), 1)
            stack = stack._with(f"residual{index}", width, width, kernel, dilation=dilation, is_residual=True)
        return stack

    @property
    def width(self) -> int:
        return self.layers[-1].outputs

    @property
    def output_sizes(self) -> Sizes:
        sizes = self.sizes
        for layer in self.layers:
            sizes = layer.output(sizes)
        return sizes

    @property
    def positions(self) -> int:
        """The number of positions in the last map."""
        return math.prod(self.output_sizes)

    def cost(self) -> Cost:
        total, sizes = Cost(0, 0, 0), self.sizes
        for layer in self.layers:
            weights = layer.inputs * layer.outputs * math.prod(layer.kernel)
            positions, sizes = math.prod(layer.convolved(sizes)), layer.output(sizes)
            total += Cost(weights + 2 * layer.outputs, weights * positions, layer.outputs * positions)
        return total

    def _with(self, name: str, inputs: int, outputs: int, kernel: int, stride: int = 1, **rest: Any) -> "ConvStack":
        sizes = self.output_sizes
        kernels = tuple(min(kernel, 2 * size - 1) for size in sizes)
        # On processors with AMX, a strided bfloat16 convolution whose output is one pixel wide gives garbage.
        strides = tuple(max(min(stride, size - 1), 1) for size in sizes)
        return replace(self, layers=(*self.layers, StackLayer(name, inputs, outputs, kernels, strides, **rest)))


class ConvStackModule(nn.ModuleDict):
    def __init__(self, stack: ConvStack) -> None:
        super().__init__({layer.name: _module(layer) for layer in stack.layers})
        self._layers = stack.layers

    def forward(self, maps: Tensor) -> Tensor:
        """Map (batch, channels, *sizes) to (batch, positions, width)."""
        maps = in_layout(maps)
        for layer, module in zip(self._layers, self.values(), strict=True):
            maps = maps + module(maps) if layer.is_residual else module(maps)
        # With the channels last here too, the gradient comes back in the maps' own layout, which is twice as fast.
        return maps.movedim(1, -1).flatten(1, -2)


def by_channel(maps: Tensor) -> Tensor:
    """Flatten (batch, positions, channels) channel by channel, so that a wider child inherits the leading features."""
    flat = maps.mT.flatten(1)
    if maps.requires_grad:
        # The gradient would come back transposed, and slow every layer before it.
        maps.register_hook(lambda gradient: gradient.contiguous())
    return flat


def _module(layer: StackLayer) -> nn.Sequential:
    conv_type, norm_type = (nn.Conv2d, nn.BatchNorm2d) if len(layer.kernel) == 2 else (nn.Conv3d, nn.BatchNorm3d)
    dilation = [layer.dilation if side > 1 else 1 for side in layer.kernel]
    padding = [step * (side // 2) for step, side in zip(dilation, layer.kernel, strict=True)]
    geometry: Any = layer.kernel, layer.stride, tuple(padding), tuple(dilation)
    conv = conv_type(layer.inputs, layer.outputs, *geometry, bias=False)  # type: ignore[misc]
    # Filters of unit length, which is where the optimiser holds them.
    nn.init.kaiming_normal_(conv.weight, nonlinearity="linear")
    norm = norm_type(layer.outputs, momentum=0.3)
    if layer.is_residual:
        # Starting near the identity, a network learns much sooner. At zero, the ReLU would pass no gradient.
        nn.init.constant_(norm.weight, 0.15)
    pool = [nn.MaxPool2d((1, 2), ceil_mode=True)] * layer.pools
    return nn.Sequential(conv, *pool, norm, nn.ReLU(inplace=True))
