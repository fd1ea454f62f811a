from dataclasses import replace
from random import Random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from cell_scoring import score_in_turn
from hypothesis import given
from hypothesis import strategies as st
from made import read, save_npz
from torch.utils.flop_counter import FlopCounterMode

from avidity.budget import start_clock
from avidity.engine.executor import LocalExecutor
from avidity.models.cells.genome import CELL_OPERATIONS, Cell, Exchange, Frame, Stack, random_cells
from avidity.models.cells.layers import AveragePool, MaxPool
from avidity.models.cells.network import NodeStore
from avidity.models.cells.wiring import every_layer, wire, wire_one
from avidity.models.layers.attention import EfficientChannelAttention, SqueezeAndExcitation
from avidity.models.layers.depthwise import DepthwiseConv2d
from avidity.models.registry import build_network, cost_of
from avidity.settings import SiEnasSettings
from avidity.strategies.si_enas.evaluator.scorer import GenerationScorer, validation_batches
from avidity.strategies.si_enas.evaluator.weights import BestParentWeights, SharedWeights
from avidity.strategies.si_enas.evolution import Child, initial_population, node_inheritance
from avidity.task import Geometry, Shape
from avidity.task.classification.target import Classification
from avidity.training.device import choose_hardware
from avidity.training.recipe import Recipe
from avidity.training.sampled import SampledStore
from avidity.training.trainer import Trainer

TEMPLATE = Stack(Geometry(2, 8, 8), Frame(4, 8), random_cells(5, CELL_OPERATIONS, Random(0)), 3)
TARGET = Classification(range(3))


@st.composite
def children(draw):
    rng = Random(draw(st.integers(0, 2**32)))
    settings = SiEnasSettings(nodes=draw(st.integers(1, 5)), population=2, mutation=1)
    parents = initial_population((), settings, rng)
    child = node_inheritance(parents, dict.fromkeys(parents, 0), settings, rng)[0]
    frame = Frame(
        draw(st.integers(2, 6)), 8, draw(st.sampled_from([1, 2])), draw(st.sampled_from(["none", "se", "rcam"]))
    )
    return Stack(
        Geometry(draw(st.integers(1, 4)), draw(st.integers(2, 9)), draw(st.integers(2, 9))), frame, child.cells, 3
    )


def images_for(stack, count=6):
    torch.manual_seed(0)
    return torch.randn(count, stack.input.channels, stack.input.height, stack.input.width)


def store_maker(optimiser="sgd", device="cpu"):
    recipe, hardware = Recipe(6, optimiser=optimiser), choose_hardware(device, "auto")
    return lambda layers: SampledStore(layers, 0.0, recipe, hardware)


def snapshot(store):
    return {name: one.clone() for name, one in (store.nodes.state_dict() | store.optimiser.state).items()}


@given(children())
def test_every_child_is_a_network_of_the_stated_cost_all_of_whose_weights_train(stack):
    network, cost = build_network(stack), cost_of(stack)
    network(images_for(stack)).square().sum().backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())
    assert cost.parameters == sum(weight.numel() for weight in network.parameters())
    with FlopCounterMode(display=False) as counter:
        assert network.eval()(images_for(stack, 1)).shape == (1, 3)
    # On a CPU, average pooling is a convolution too.
    pooling = sum(9 * step.layer.output.elements for step in wire_one(stack).steps if step.layer.kind == "avg")
    assert cost.multiply_adds + pooling == counter.get_total_flops() // 2


@given(children())
def test_a_network_cut_out_of_the_store_gives_the_same_outputs(stack):
    images, store = images_for(stack, 16), NodeStore(every_layer(stack), 0.5).eval()
    other = replace(stack, cells=random_cells(len(stack.cells[0].inputs) // 2, CELL_OPERATIONS, Random(1)))
    with torch.no_grad():
        _, inside = store(wire([other, stack]), images)
        assert torch.allclose(store.cut_out(stack, [images]).train()(images), inside, atol=1e-4)
    assert not list(store.buffers())


def test_a_network_that_is_cut_out_gets_statistics_of_its_own():
    images, store = images_for(TEMPLATE, 1024) + 3, NodeStore(every_layer(TEMPLATE), 0.5).eval()
    with torch.no_grad():
        # Saved variances have Bessel's correction, and a batch's own do not.
        assert torch.allclose(
            store.cut_out(TEMPLATE, [images])(images), store(wire_one(TEMPLATE), images)[0], atol=0.02
        )


def test_the_blocks_are_stacked_as_in_figure_three():
    outputs = [layer.output for layer in every_layer(TEMPLATE) if layer.kind == "output"]
    assert outputs == [Shape(4, 8, 8), Shape(4, 8, 8), Shape(8, 4, 4), Shape(8, 4, 4), Shape(16, 2, 2)]


def test_a_block_that_nothing_reads_is_left_out():
    def cell(node):
        return Cell((node, node), ("fr3", "dw3"))

    names = {layer.name for layer in wire_one(replace(TEMPLATE, cells=(cell(1), cell(2), cell(1)))).layers}
    assert {name[:6] for name in names if name.startswith("block")} == {"block1", "block3", "block4"}


@pytest.mark.parametrize("optimiser", ["sgd", "muon"])
def test_a_step_leaves_unused_entries_and_their_momentum_bit_identical(optimiser, device):
    store, images = store_maker(optimiser, device)(every_layer(TEMPLATE)), images_for(TEMPLATE).to(device)
    other, labels = (
        replace(TEMPLATE, cells=random_cells(5, CELL_OPERATIONS, Random(1))),
        torch.arange(6, device=device) % 3,
    )
    store.train(other, images, labels, TARGET, 1.0)
    before = snapshot(store)
    store.train(TEMPLATE, images, labels, TARGET, 1.0)
    changed = {
        name.split(".")[1] for name, one in snapshot(store).items() if name in before and not one.equal(before[name])
    }
    assert changed == {layer.name for layer in wire_one(TEMPLATE).layers} & {name.split(".")[1] for name in before}


@pytest.fixture(scope="module")
def generation():
    rng, settings = Random(0), SiEnasSettings(population=6)
    parents = initial_population((), settings, rng)
    return (
        parents + [one.cells for one in node_inheritance(parents, dict.fromkeys(parents, 0), settings, rng)] + parents
    )


@pytest.mark.parametrize("metric", ["accuracy", "nll"])
def test_scoring_together_equals_scoring_in_turn(generation, device, metric, tmp_path):
    pixels = images_for(TEMPLATE, 512).permute(0, 2, 3, 1).numpy()
    data = read(save_npz(tmp_path / "data.npz", x_train=pixels, y_train=np.arange(512) % 3), metric=metric)
    store = store_maker(device=device)(every_layer(TEMPLATE))
    executor = LocalExecutor(Trainer(data, choose_hardware(device, "float32"), start_clock()))
    setting = TEMPLATE, lambda _: store, validation_batches(torch.arange(512)), data, executor
    exam, reference = GenerationScorer(*setting), score_in_turn(*setting, generation)
    exam.first_round(generation[:6])
    assert [*map(exam.exact(generation).get, generation)] == reference
    assert len(set(reference)) > 5

    early = GenerationScorer(*setting).dropping_early(generation)
    assert early.keys() == set(generation)
    for finisher in sorted(early, key=early.get)[-3:]:
        assert early[finisher] == reference[generation.index(finisher)]


def test_what_networks_share_is_computed_once():
    relative = replace(TEMPLATE, cells=(*TEMPLATE.cells[:2], random_cells(5, CELL_OPERATIONS, Random(1))[2]))
    alone, together = wire([TEMPLATE]), wire([TEMPLATE, relative, TEMPLATE])

    def early_steps(wiring):
        return [step.layer.name for step in wiring.steps if step.layer.name.startswith(("stem", "block0", "block1"))]

    assert early_steps(together) == early_steps(alone)
    assert together.outputs[0] == together.outputs[2] != together.outputs[1]


@pytest.mark.parametrize("carry", [True, False])
def test_a_moved_operation_takes_its_weights_only_to_an_entry_that_no_parent_trains(carry):
    def cells(*operations):
        return Cell((1, 1), operations), Cell((1, 2), ("max", "max")), Cell((1, 2), ("max", "max"))

    parent, other = cells("fr3", "dw3"), cells("dw3", "avg")
    weights = SharedWeights(replace(TEMPLATE, cells=parent), store_maker(), carry=carry)
    store, child = weights.store_of(parent), Child(cells("dw3", "fr3"), parent, Exchange(0, (0, 1)))
    store.train(replace(TEMPLATE, cells=child.cells), images_for(TEMPLATE), torch.arange(6) % 3, TARGET, 1.0)
    weights.hand_down({parent: 0.5, other: 0.5}, [child])
    state = snapshot(store)

    def copied(operation):
        return state[f"layers.block0_edge0_{operation}.conv.weight"].equal(
            state[f"layers.block0_edge1_{operation}.conv.weight"]
        )

    assert (copied("fr3"), copied("dw3")) == (carry, False)
    assert ("layers.block0_edge1_fr3.conv.weight/momentum" in state) != carry


def test_in_the_baseline_parents_have_weights_of_their_own_and_offspring_copy_the_best(generation):
    weights, (poor, best, *_) = BestParentWeights(TEMPLATE, store_maker()), generation
    weights.hand_down({poor: 0.1, best: 0.9}, [Child(generation[6], poor)])
    poors, bests, childs = (snapshot(weights.store_of(one)) for one in (poor, best, generation[6]))
    assert all(childs[name].equal(bests[name]) for name in childs.keys() & bests.keys())
    assert not poors["layers.stem.conv.weight"].equal(bests["layers.stem.conv.weight"])


def test_the_quick_layers_equal_their_definitions():
    maps, attention = images_for(replace(TEMPLATE, input=Geometry(16, 5, 7))), EfficientChannelAttention(16)
    gate = F.conv1d(maps.mean((2, 3))[:, None], attention.weight[None, None], padding=1).sigmoid()
    assert torch.allclose(attention(maps), maps * gate.view(-1, 16, 1, 1), atol=1e-6)
    assert torch.allclose(AveragePool()(maps), F.avg_pool2d(maps.relu(), 3, 1, 1), atol=1e-6)
    assert MaxPool().eval()(maps).equal(F.max_pool2d(maps.relu(), 3, 1, 1))
    plain, residual = SqueezeAndExcitation(16, residual=False), SqueezeAndExcitation(16, residual=True)
    residual.load_state_dict(plain.state_dict())
    assert torch.allclose(residual(maps), maps + plain(maps), atol=1e-6)


@pytest.mark.parametrize("kernel", [5, 7])
@pytest.mark.parametrize("size", [(1, 1), (1, 4), (2, 9), (8, 8)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.bfloat16, 0.5)])
def test_a_wide_depthwise_kernel_gets_the_usual_gradients(kernel, size, dtype, tolerance):
    layer, maps = DepthwiseConv2d(16, kernel), images_for(replace(TEMPLATE, input=Geometry(16, *size))).requires_grad_()
    usual, pull = F.conv2d(maps, layer.weight, padding=kernel // 2, groups=16), torch.randn_like(maps)
    with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        ours = layer(maps.to(dtype, memory_format=torch.channels_last)).float()
    gradients = (torch.autograd.grad(output, [maps, layer.weight], pull) for output in (ours, usual))
    assert all(torch.allclose(a, b, atol=tolerance) for a, b in zip(*gradients, strict=True))
