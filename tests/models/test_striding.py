import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

from avidity.models.chain.architecture import Block, Chain, Conv, Stem
from avidity.models.graph.operations import resnet
from avidity.models.registry import build_network
from avidity.task import Geometry, Shape


def strided_pointwise_layers(width):
    """Of both spaces that have them, without their normalisation."""
    block = Block("only", (Conv("conv", width, 2 * width, 1, 2),))
    chain = build_network(Chain(Geometry(1, 8, 8), Stem(4, 1), (block,), "mean", 0.0, 2))
    return resnet(Shape(width, 8, 8), 3, True).shortcut[:-1], chain.blocks["only"][:-1]


@pytest.mark.parametrize("width", [6, 16])
def test_the_layers_are_strided_convolutions_with_the_same_weights(width):
    maps = torch.randn(2, width, 7, 10)
    for layer in strided_pointwise_layers(width):
        assert list(layer.state_dict()) == ["conv.weight"]
        assert torch.allclose(layer(maps), F.conv2d(maps, layer.conv.weight, stride=2), atol=1e-5)


@pytest.mark.parametrize("limit", ["AVX2", "ALL"])
def test_they_get_their_gradients_at_every_width(limit):
    # oneDNN reads its limit once, and the fault can end the process.
    subprocess.run([sys.executable, __file__], env=os.environ | {"ONEDNN_MAX_CPU_ISA": limit}, check=True)


if __name__ == "__main__":
    torch.manual_seed(0)
    for width in range(1, 20):
        for layer in strided_pointwise_layers(width):
            maps, found = torch.randn(32, width, 32, 32), []
            for dtype, layout in ((torch.float32, torch.channels_last), (torch.float64, torch.contiguous_format)):
                output = layer.to(dtype, memory_format=layout)(maps.to(dtype, memory_format=layout))
                found.append(torch.autograd.grad(output.square().mean(), layer.conv.weight)[0].double())
            assert torch.allclose(*found, atol=1e-4), width
