from dataclasses import replace
from random import Random

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from avidity.budget import Allowance, start_clock
from avidity.models.chain.founders import Size, founder
from avidity.models.chain.genome import LAYER
from avidity.models.chain.network import ChainNetwork
from avidity.models.genes import draw, express
from avidity.models.inheritance import inherit
from avidity.models.layers.depthwise import DepthwiseConv2d
from avidity.task import Geometry, Task
from avidity.task.classification.target import Classification
from avidity.training.device import choose_hardware
from avidity.training.loop import train
from avidity.training.recipe import Recipe
from avidity.training.step import TrainingStep

TASK = Task(Geometry(3, 16, 16), Classification(range(4)))
FOUNDER = founder(Size(16, 16), TASK, Random(0))
IMAGES = torch.randn(8, 3, 16, 16, generator=torch.Generator().manual_seed(0))

tasks = st.builds(
    Task,
    st.builds(Geometry, st.integers(1, 9), st.integers(1, 40), st.integers(1, 40)),
    st.integers(2, 9).map(range).map(Classification),
)


def evolve(task, seed, moves):
    rng = Random(seed)
    genome = founder(Size(16, 8), task, rng, poses=bool(seed % 2))
    for move in moves:
        genome = genome.mutated(1.0, rng) if move == "mutated" else getattr(genome, move)(rng)
    return genome


def trained(design, images, parent=None):
    network = ChainNetwork(design.architecture)
    network.stem.fit(images)
    if parent:
        inherit(network, parent.state_dict())
    rows, recipe = torch.arange(len(images)), Recipe(4, design.augmentation)
    train(
        TrainingStep(network, images, rows % 2, Classification(range(2)), recipe, choose_hardware("cpu", "auto")),
        rows,
        Allowance(2),
        start_clock(),
    )
    return network.eval()


@given(tasks, st.integers(0, 9999), st.lists(st.sampled_from(["mutated", "grown", "newcomer"]), max_size=5))
def test_any_genome_inherits_trains_and_costs_what_was_foretold(task, seed, moves):
    torch.manual_seed(seed)
    network = None
    for genome in (evolve(task, seed, moves[:-1]), evolve(task, seed, moves)):
        design = genome.decode(task)
        shape = design.architecture.input
        images = torch.randn(4, shape.channels, shape.height, shape.width)
        network = trained(design, images, network)
    with FlopCounterMode(display=False) as counter:
        logits = network(images[:1])
    cost = design.architecture.cost()
    assert logits.shape == (1, task.target.outputs)
    assert logits.isfinite().all()
    assert design.architecture.poses * cost.multiply_adds == counter.get_total_flops() // 2
    assert cost.parameters == sum(parameter.numel() for parameter in network.parameters())


@given(st.integers(1, 40), st.integers(1, 5), st.integers(0, 9999))
def test_no_strided_convolution_ends_one_pixel_wide(height, width, seed):
    task = Task(Geometry(3, height, width), Classification(range(2)))
    architecture = evolve(task, seed, ["newcomer"]).decode(task).architecture
    strides = [architecture.stem.stride, *(block.convs[0].stride for block in architecture.blocks)]
    assert all(stride == 1 or shape.width > 1 for stride, shape in zip(strides, architecture.shapes(), strict=True))


def test_a_depthwise_convolution_is_the_same_on_every_device(device):
    layer = DepthwiseConv2d(3, 5, stride=2)
    expected = torch.nn.functional.conv2d(IMAGES, layer.weight, None, 2, 2, groups=3).detach()
    assert torch.allclose(layer.to(device)(IMAGES.to(device)).cpu(), expected, atol=5e-3)


def test_the_stem_whitens():
    network, images = ChainNetwork(FOUNDER.decode(TASK).architecture), IMAGES.cumsum(3).repeat(4, 1, 1, 1)
    network.stem.fit(images)
    positive, negative = network.stem(images)[..., ::2, ::2].chunk(2, dim=1)
    signal = (positive - negative).transpose(0, 1).flatten(1)
    assert torch.allclose(signal @ signal.T / signal.shape[1], torch.eye(len(signal)), atol=0.01)


def test_a_grown_child_starts_as_its_parent():
    parent = trained(FOUNDER.decode(TASK), IMAGES)
    for seed in range(5):
        child = ChainNetwork(FOUNDER.grown(Random(seed)).decode(TASK).architecture).eval()
        share = inherit(child, parent.state_dict())
        assert all(torch.equal(child.state_dict()[name], tensor) for name, tensor in parent.state_dict().items())
        assert share == parent.architecture.cost().parameters / child.architecture.cost().parameters
        assert torch.allclose(child(IMAGES), parent(IMAGES), atol=1e-4)


def test_a_wider_layer_with_a_larger_kernel_keeps_its_function():
    parent, (first, second, *rest) = trained(FOUNDER.decode(TASK), IMAGES), FOUNDER.layers
    genes = draw(LAYER, Random(0), **express(second.genes, LAYER) | {"widen": 2.0, "kernel": 5})
    child = ChainNetwork(
        replace(FOUNDER, layers=(first, replace(second, genes=genes), *rest)).decode(TASK).architecture
    )
    assert 0.3 < inherit(child, parent.state_dict()) < 1
    assert torch.allclose(child.eval()(IMAGES), parent(IMAGES), atol=1e-4)
