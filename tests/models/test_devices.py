"""Each operation on a device, in the layout that it trains in, against the CPU in the contiguous layout."""

import copy
from itertools import product
from random import Random

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from avidity.models.cells.genome import CELL_OPERATIONS, Cell, Frame, Stack
from avidity.models.chain.architecture import Block, Chain, Conv, Stem
from avidity.models.graph.genome import HYPER_PARAMETERS, Graph, Node
from avidity.models.graph.operations import BUILDERS
from avidity.models.layout import layout_on, to_device
from avidity.models.registry import build_network
from avidity.models.residual.genome import ResidualGenome
from avidity.models.shared.genome import SharedGenome
from avidity.models.trunk.network import Trunk
from avidity.task import Geometry, Task
from avidity.task.classification.target import Classification
from avidity.training.device import full_float32

IMAGE = Geometry(3, 13, 10)
TASK = Task(IMAGE, Classification(range(3)))


def graphs(operation):
    choices = HYPER_PARAMETERS[operation]
    for index, values in enumerate(product(*choices.values())):
        node = Node(operation, tuple(zip(choices, values, strict=True)))
        yield Graph(IMAGE, 6, (node, Node("identity", (), 0, ("add", "concatenate")[index % 2])), 3)


def stacks(operation):
    cells = (Cell((1, 1), (operation, "fr3")), *[Cell((1, 2), (operation, "fr3"))] * 2)
    for stride, between in ((1, "none"), (1, "se"), (2, "rcam")):
        yield Stack(Geometry(3, 21, 18), Frame(4, 21, stride, between), cells, 3)


def chains(attention):
    for kernel, stride, pooling, poses in ((3, 1, "max", 1), (5, 1, "mean", 4), (3, 2, "mean", 2), (1, 2, "max", 1)):
        separable = Conv("depthwise", 8, 8, kernel, groups=8), Conv("conv", 8, 8, 1)
        blocks = (
            Block("first", (Conv("conv", 6, 8, kernel, stride),), pool=stride == 1),
            Block("second", separable, skip=1, attention=attention),
        )
        yield Chain(Geometry(3, 12, 12), Stem(3, 1), blocks, pooling, 0.0, 3, poses)


def residuals(axes):
    for stride, head in ((1, "pooled"), (2, "positions")):
        traits = {"width": 8, "kernel": 3, "stem_stride": stride, "halvings": stride - 1, "depth": 2, "dilation": 2}
        yield ResidualGenome.founder(Random(0), axes=axes, head=head, **traits).decode(TASK).architecture


def shared(kernel):
    traits = {"width": 8, "kernel": kernel, "stem_stride": 2, "halvings": 1, "depth": 1, "head_width": 64}
    yield SharedGenome.founder(Random(0), **traits).decode(TASK).architecture


FAMILIES = [
    *((residuals, axes) for axes in ResidualGenome.FRAME["axes"]),
    (shared, 3),
    *((graphs, operation) for operation in HYPER_PARAMETERS),
    *((stacks, operation) for operation in CELL_OPERATIONS),
    *((chains, attention) for attention in ("none", "eca", "rcam")),
]


class OnCuda(torch.Tensor):
    """Takes the networks' branches for CUDA, with the CPU's kernels."""

    is_cpu, is_cuda = False, True


class WithoutFaultyKernels(TorchDispatchMode):
    """Fails at the call that CUDA gets wrong before PyTorch 2.14."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten.avg_pool2d_backward.default:
            _, maps, _, _, padding, *_ = args
            assert not any(padding) or maps.stride() == torch.empty(maps.shape).stride()
        return func(*args, **kwargs or {})


def prepared(architecture, dtype):
    torch.manual_seed(0)
    network, shape = build_network(architecture), architecture.input
    images = torch.randn(8, shape.channels, shape.height, shape.width)
    if isinstance(architecture, Chain):
        network.stem.fit(images)
    for layer in network.modules():
        if isinstance(layer, nn.Dropout):
            layer.p = 0.0
        elif isinstance(layer, nn.BatchNorm2d):
            # A residual block's begins at zero, and would hide the gradients before it.
            nn.init.uniform_(layer.weight, 0.5, 1.5)
    return network.to(dtype), images.to(dtype)


def results(network, images):
    """The output in training, its gradients, and the output in prediction."""
    inputs = {"images": images.detach().requires_grad_(), **dict(network.named_parameters())}
    output = network.train()(inputs["images"])
    pull = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).to(output)
    gradients = torch.autograd.grad(output, list(inputs.values()), pull, materialize_grads=True)
    with torch.no_grad():
        found = dict(zip(inputs, gradients, strict=True), output=output, prediction=network.eval()(images))
    return {name: tensor.detach().cpu().as_subclass(torch.Tensor) for name, tensor in found.items()}


def assert_same(network, images, device, tolerance, kind=torch.Tensor):
    moved = to_device(copy.deepcopy(network), device := torch.device(device))
    expected = results(network, images)
    with full_float32(), WithoutFaultyKernels() if kind is OnCuda else torch.enable_grad():
        found = results(moved, images.to(device, memory_format=layout_on(device)).as_subclass(kind))
    assert expected["images"].any()
    for name, tensor in expected.items():
        # Normalisation makes some gradients zero, but for rounding.
        assert (found[name] - tensor).norm() <= tolerance * (tensor.norm() + 0.01), name


@pytest.mark.parametrize(("family", "operation"), FAMILIES)
def test_outputs_and_gradients_on_the_device_are_the_cpu_s(family, operation, device):
    # In float32 a value may round to the other side of a ReLU. MPS has no float64.
    tolerances = {torch.float32: 0.03} | ({} if device == "mps" else {torch.float64: 1e-6})
    for architecture, (dtype, tolerance) in product(family(operation), tolerances.items()):
        assert_same(*prepared(architecture, dtype), device, tolerance)


@pytest.mark.parametrize(("family", "operation"), FAMILIES)
def test_the_branches_for_cuda_compute_the_same_without_its_faulty_kernel(family, operation):
    for architecture in family(operation):
        assert_same(*prepared(architecture, torch.float64), "cpu", 1e-6, OnCuda)


@pytest.mark.parametrize("shape", [IMAGE, Geometry(3, 1, 1)])
def test_a_user_s_operation_avoids_the_faulty_kernel_too(monkeypatch, shape):
    monkeypatch.setitem(BUILDERS, "blur", lambda shape: nn.AvgPool2d((3, 1), 1, (1, 0), divisor_override=2))
    monkeypatch.setitem(HYPER_PARAMETERS, "blur", {})
    assert_same(*prepared(Graph(shape, 6, (Node("blur", ()),), 3), torch.float64), "cpu", 1e-6, OnCuda)


def test_a_trunk_with_padded_pooling_avoids_the_faulty_kernel_too():
    torch.manual_seed(0)
    trunk = Trunk("poolformer_s12", 16, Geometry(3, 16, 16), reads_slices=False)
    trunk.model.stages[0].blocks[0].layer_scale1.scale.data.fill_(1)
    trunk.cut(trunk.possible_taps()[:1])
    assert_same(trunk, torch.randn(2, 3, 16, 16), "cpu", 1e-3, OnCuda)


def test_mps_never_trains_in_channels_last():
    assert [layout_on(torch.device(name)) == torch.channels_last for name in ("cpu", "cuda", "mps")] == [1, 1, 0]
