"""The operations of ImmuNES's Tables I and II. Each takes its input's shape and its hyper-parameters."""

from collections import OrderedDict
from collections.abc import Callable

import torch
from torch import Tensor, nn

from avidity.models.layers.depthwise import DepthwiseConv2d
from avidity.models.layers.striding import EveryOtherPixel, must_stride_first
from avidity.task import Shape


class Residual(nn.Module):
    """A residual block, which computes relu(shortcut(x) + scale * branch(x))."""

    def __init__(self, branch: nn.Module, shortcut: nn.Module, scale: float = 1.0) -> None:
        super().__init__()
        self.branch, self.shortcut, self.scale = branch, shortcut, scale

    def forward(self, maps: Tensor) -> Tensor:
        return torch.add(self.shortcut(maps), self.branch(maps), alpha=self.scale).relu_()


class Parallel(nn.ModuleList):
    """Concatenates the outputs of several branches."""

    def forward(self, maps: Tensor) -> Tensor:
        return torch.cat([branch(maps) for branch in self], 1)


def stem(bands: int, width: int, stride: int) -> nn.Module:
    """Return the paper's pointwise stem, or one that halves the size and so makes every layer a quarter as costly."""
    return nn.Conv2d(bands, width, 1) if stride == 1 else _unit(bands, width, 3, stride)


def conv(shape: Shape, kernel: int, batch_norm: bool, relu: bool) -> nn.Module:
    return _unit(shape.channels, shape.channels, kernel, norm=batch_norm, relu=relu)


def dsepconv(shape: Shape, kernel: int, batch_norm: bool, relu: bool) -> nn.Module:
    """One depthwise and one pointwise convolution."""
    width = shape.channels
    return nn.Sequential(DepthwiseConv2d(width, kernel), _unit(width, width, 1, norm=batch_norm, relu=relu))


def pool(shape: Shape, type: str, kernel: int, multiplier: float = 1.0) -> nn.Module:
    """Halves the size. A pointwise convolution multiplies the channels."""
    window = kernel, 2 if shape.can_pool else 1, kernel // 2
    pooling = nn.MaxPool2d(*window) if type == "max" else nn.AvgPool2d(*window, count_include_pad=False)
    if multiplier == 1:
        return pooling
    return nn.Sequential(pooling, nn.Conv2d(shape.channels, round(shape.channels * multiplier), 1))


def identity(shape: Shape) -> nn.Module:
    return nn.Identity()


def resnet(shape: Shape, kernel: int, downsample: bool) -> nn.Module:
    """Return a basic ResNet block (He et al., 2016). Downsampling halves the size and doubles the width."""
    width, stride, shortcut = _resnet_frame(shape, downsample)
    branch = _unit(shape.channels, width, kernel, stride), _unit(width, width, kernel, relu=False)
    return Residual(nn.Sequential(*branch), shortcut)


def resnet_bottleneck(shape: Shape, kernel: int, downsample: bool) -> nn.Module:
    width, stride, shortcut = _resnet_frame(shape, downsample)
    inner = max(1, width // 4)
    branch = _unit(shape.channels, inner, 1), _unit(inner, inner, kernel, stride), _unit(inner, width, 1, relu=False)
    return Residual(nn.Sequential(*branch), shortcut)


def densenet(shape: Shape, growth: int, transition: bool) -> nn.Module:
    """Return one layer of a dense block (Huang et al., 2017). A transition halves the channels."""
    return _dense(_preactivated(shape.channels, growth, 3), shape.channels + growth, transition)


def densenet_bottleneck(shape: Shape, growth: int, transition: bool) -> nn.Module:
    branch = nn.Sequential(_preactivated(shape.channels, 4 * growth, 1), _preactivated(4 * growth, growth, 3))
    return _dense(branch, shape.channels + growth, transition)


def inception_resnet_a(shape: Shape, kernel: int, bottleneck: float) -> nn.Module:
    """Return a block with branches of zero, one and two square convolutions (Szegedy et al., 2017)."""
    return _inception(shape.channels, bottleneck, [[], [kernel], [kernel, kernel]], scale=0.17)


def inception_resnet_b(shape: Shape, kernel: int, bottleneck: float) -> nn.Module:
    """A pointwise branch, and one that convolves along rows and then along columns."""
    return _inception(shape.channels, bottleneck, [[], [(1, kernel), (kernel, 1)]], scale=0.1)


BUILDERS: dict[str, Callable[..., nn.Module]] = {
    builder.__name__: builder
    for builder in (
        *(conv, dsepconv, pool, identity, resnet, resnet_bottleneck),
        *(densenet, densenet_bottleneck, inception_resnet_a, inception_resnet_b),
    )
} | {"block_pool": pool}
BUILT_IN = frozenset(BUILDERS)


def _unit(
    inputs: int, outputs: int, kernel: int | tuple[int, int], stride: int = 1, *, norm: bool = True, relu: bool = True
) -> nn.Module:
    rows, columns = (kernel, kernel) if isinstance(kernel, int) else kernel
    parts: OrderedDict[str, nn.Module] = OrderedDict()
    if must_stride_first(inputs, kernel, stride):
        parts["stride"], stride = EveryOtherPixel(), 1
    parts["conv"] = nn.Conv2d(inputs, outputs, kernel, stride, (rows // 2, columns // 2), bias=not norm)
    if norm:
        parts["norm"] = nn.BatchNorm2d(outputs)
    if relu:
        parts["relu"] = nn.ReLU(inplace=True)
    return nn.Sequential(parts)


def _preactivated(inputs: int, outputs: int, kernel: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True), convolution)


def _resnet_frame(shape: Shape, downsample: bool) -> tuple[int, int, nn.Module]:
    if not downsample:
        return shape.channels, 1, nn.Identity()
    width, stride = 2 * shape.channels, 2 if shape.can_stride else 1
    return width, stride, _unit(shape.channels, width, 1, stride, relu=False)


def _dense(branch: nn.Module, width: int, transition: bool) -> nn.Module:
    ending = [_preactivated(width, width // 2, 1)] if transition else []
    return nn.Sequential(Parallel([nn.Identity(), branch]), *ending)


def _inception(width: int, bottleneck: float, kernels: list[list[int | tuple[int, int]]], scale: float) -> nn.Module:
    inner = max(1, round(width * bottleneck))
    branches = Parallel(
        nn.Sequential(_unit(width, inner, 1), *(_unit(inner, inner, kernel) for kernel in branch)) for branch in kernels
    )
    return Residual(nn.Sequential(branches, nn.Conv2d(inner * len(kernels), width, 1)), nn.Identity(), scale)
