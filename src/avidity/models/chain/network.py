"""Builds the nn.Module that a Chain describes."""

from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avidity.models.chain.architecture import Block, Chain, Stem
from avidity.models.chain.rotations import with_every_rotation, with_one_rotation_each
from avidity.models.layers.attention import EfficientChannelAttention, SqueezeAndExcitation
from avidity.models.layers.depthwise import DepthwiseConv2d
from avidity.models.layers.striding import EveryOtherPixel, must_stride_first
from avidity.models.network import Network

_WHITENING_PIXELS = 200_000
"""About how many pixels of the training images the stem is fitted to."""


class WhiteningStem(nn.Module):
    """A fixed convolution that whitens 2x2 patches, as in Jordan's "94% on CIFAR-10 in 3.29 Seconds"."""

    filters: Tensor

    def __init__(self, stem: Stem, bands: int) -> None:
        super().__init__()
        self.stride = stem.stride
        self.register_buffer("filters", torch.zeros(2 * stem.components, bands, 2, 2))

    def fit(self, images: Tensor) -> None:
        """Points the filters along the principal axes of these images' patches, scaled to unit variance."""
        patches = F.unfold(images.float(), 2, stride=2).transpose(0, 1).flatten(1)
        # A tiny matrix: on the CPU it needs no solver library loaded on the device.
        variances, axes = torch.linalg.eigh((patches @ patches.T / patches.shape[1]).cpu())
        whitening = (axes * (variances.clamp(min=0) + 5e-4).rsqrt()).T[-len(self.filters) // 2 :]
        self.filters.copy_(torch.cat([whitening, -whitening]).view(self.filters.shape))

    def forward(self, images: Tensor) -> Tensor:
        return F.conv2d(images, self.filters, stride=self.stride).relu_()


class ChainNetwork(Network):
    architecture: Chain

    def __init__(self, architecture: Chain) -> None:
        super().__init__(architecture)
        last = architecture.shapes()[-1]
        self.stem = WhiteningStem(architecture.stem, architecture.input.channels)
        self.blocks = nn.ModuleDict({block.name: _branch(block) for block in architecture.blocks})
        self.pool = (nn.MaxPool2d if architecture.pooling == "max" else nn.AvgPool2d)((last.height, last.width))
        self.dropout = nn.Dropout(architecture.dropout)
        self.classifier = nn.Linear(last.channels, architecture.classes * architecture.poses)

    def initialise_from(self, inputs: Tensor, rows: Tensor) -> None:
        geometry = self.architecture.input
        pixels = len(rows) * geometry.height * geometry.width
        self.stem.fit(geometry.draw(inputs, rows[:: 1 + pixels // _WHITENING_PIXELS]))

    def forward(self, images: Tensor) -> Tensor:
        if (rotations := self.architecture.poses) == 1:
            return super().forward(images)
        return (with_one_rotation_each if self.training else with_every_rotation)(super().forward, images, rotations)

    def features(self, images: Tensor) -> Tensor:
        maps = [self.stem(images)]
        for block, branch in zip(self.architecture.blocks, self.blocks.values(), strict=True):
            output = branch(maps[-1])
            maps.append((output + maps[-block.skip] if block.skip else output).relu_())
        return self.dropout(self.pool(maps[-1]).flatten(1))


def _branch(block: Block) -> nn.Sequential:
    parts: OrderedDict[str, nn.Module] = OrderedDict()
    for conv in block.convs:
        if must_stride_first(conv.inputs, conv.kernel, stride := conv.stride):
            parts["stride"], stride = EveryOtherPixel(), 1
        layer = (
            DepthwiseConv2d(conv.inputs, conv.kernel, stride)
            if conv.groups > 1
            else nn.Conv2d(conv.inputs, conv.outputs, conv.kernel, stride, conv.kernel // 2, bias=False)
        )
        # Filters of unit length, which is where the optimiser holds them.
        nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
        if conv.groups == 1 and conv.outputs >= conv.inputs:
            # Passing the input through lets the later layers learn from the first step on.
            nn.init.dirac_(layer.weight.data[: conv.inputs])
        parts[conv.name] = layer
    if block.pool:
        # Pooling first leaves a quarter as much to normalise.
        parts["pool"] = nn.MaxPool2d(2, ceil_mode=True)
    norm = parts["norm"] = nn.BatchNorm2d(block.convs[-1].outputs, momentum=0.3)
    if block.skip == 1:
        # The block starts as the identity, so growing it into a trained network changes nothing at first.
        nn.init.zeros_(norm.weight)
    if block.attention == "eca":
        parts["attention"] = EfficientChannelAttention(norm.num_features)
    elif block.attention == "rcam":
        parts["attention"] = SqueezeAndExcitation(norm.num_features, residual=True)
    return nn.Sequential(parts)
