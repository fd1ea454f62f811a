"""The layers of SI-ENAS's networks: Table I's operations, and what joins the blocks."""

from collections import OrderedDict
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avidity.models.cells.wiring import Layer
from avidity.models.layers.attention import EfficientChannelAttention, SqueezeAndExcitation
from avidity.models.layers.depthwise import DepthwiseConv2d


class AveragePool(nn.Module):
    """A ReLU, then 3x3 average pooling. A CPU runs it as a depthwise convolution, which is several times as fast."""

    def forward(self, maps: Tensor) -> Tensor:
        if not maps.is_cpu:
            # Padded beforehand: before PyTorch 2.14, CUDA's own padding gives wrong gradients in channels-last.
            return F.avg_pool2d(F.pad(maps.relu(), (1, 1, 1, 1)), 3, 1)
        return F.conv2d(maps.relu(), maps.new_full((maps.shape[1], 1, 3, 3), 1 / 9), padding=1, groups=maps.shape[1])


class MaxPool(nn.Module):
    """A ReLU, then 3x3 max pooling. In prediction it avoids PyTorch's, which also finds where each maximum was."""

    def forward(self, maps: Tensor) -> Tensor:
        if self.training:
            return F.max_pool2d(maps.relu(), 3, 1, 1)
        padded = F.pad(maps, (1, 1, 1, 1))
        rows = padded[:, :, :-2].maximum(padded[:, :, 1:-1]).maximum(padded[:, :, 2:])
        return rows[..., :-2].maximum(rows[..., 1:-1]).maximum(rows[..., 2:]).relu_()


class Add(nn.Module):
    def forward(self, *maps: Tensor) -> Tensor:
        return reduce(torch.add, maps)


class Head(nn.Module):
    def __init__(self, channels: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.dropout, self.classifier = nn.Dropout(dropout), nn.Linear(channels, classes)

    def features(self, maps: Tensor) -> Tensor:
        return self.dropout(maps.mean((2, 3)))

    def forward(self, maps: Tensor) -> Tensor:
        return self.classifier(self.features(maps))


def build_layer(layer: Layer, dropout: float, *, keeps_statistics: bool) -> nn.Module:
    """Return the module for a layer. Without `keeps_statistics` it always normalises by its batch's statistics."""
    inputs, width = layer.input.channels, layer.output.channels

    def conv(kernel: int, stride: int = 1) -> nn.Module:
        return _he_initialised(nn.Conv2d(inputs, width, kernel, stride, kernel // 2, bias=False))

    def norm() -> nn.Module:
        return nn.BatchNorm2d(width, momentum=0.2, track_running_stats=keeps_statistics)

    match layer.kind:
        case "dw3" | "dw5":
            depthwise = _he_initialised(DepthwiseConv2d(width, layer.kernel))
            return _chain(depthwise=depthwise, conv=conv(1), norm=norm(), relu=nn.ReLU(inplace=True))
        case "fr3" | "fr5":
            attention = EfficientChannelAttention(width)
            return _chain(conv=conv(layer.kernel), norm=norm(), relu=nn.ReLU(inplace=True), attention=attention)
        case "avg":
            return AveragePool()
        case "max":
            return MaxPool()
        case "stem":
            stride = 1 if layer.output.height == layer.input.height else 2
            return _chain(conv=conv(layer.kernel, stride), norm=norm(), relu=nn.ReLU(inplace=True))
        case "halve":
            return nn.AvgPool2d(2, ceil_mode=True)
        case "adapter":
            return _chain(conv=conv(1), norm=norm())
        case "slice":
            return conv(1)
        case "output":
            return _chain(norm=norm(), relu=nn.ReLU(inplace=True))
        case "se" | "rcam":
            return SqueezeAndExcitation(width, residual=layer.kind == "rcam")
        case "head":
            return Head(inputs, width, dropout)
    return Add()


def _chain(**parts: nn.Module) -> nn.Module:
    return nn.Sequential(OrderedDict(parts))


def _he_initialised(convolution: nn.Conv2d) -> nn.Module:
    nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
    return convolution
