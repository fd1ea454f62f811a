from dataclasses import replace
from random import Random

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from pydantic import TypeAdapter
from torch.utils.flop_counter import FlopCounterMode

from avidity.budget import Allowance, start_clock
from avidity.models.graph.genome import (
    OPERATIONS,
    Graph,
    GraphGenome,
    Node,
    add_nodes,
    decode_graph,
    insert_node,
    mutate_graph,
    mutate_one_node,
)
from avidity.models.graph.network import unchanged_weights
from avidity.models.graph.operations import BUILDERS
from avidity.models.inheritance import inherit
from avidity.models.registry import AnyArchitecture, AnyGenome, build_network, cost_of
from avidity.task import Geometry, Shape, Task
from avidity.task.classification.target import Classification
from avidity.training.device import choose_hardware
from avidity.training.loop import train
from avidity.training.recipe import Recipe
from avidity.training.step import TrainingStep

tasks = st.builds(
    Task,
    st.builds(Geometry, st.integers(1, 5), st.integers(8, 21), st.integers(8, 21)),
    st.integers(2, 9).map(range).map(Classification),
)


def lineage(space, seed, growths):
    rng = Random(seed)
    genomes = [add_nodes(GraphGenome(OPERATIONS[space], 6, 32, stem_stride=1 + seed % 2), 3, rng)]
    for grows in growths:
        genomes.append(add_nodes(genomes[-1], 1, rng) if grows else mutate_graph(genomes[-1], 0.3, rng))
    return genomes


lineages = st.builds(
    lineage, st.sampled_from(list(OPERATIONS)), st.integers(0, 9999), st.lists(st.booleans(), min_size=1, max_size=8)
)


def stepped(network, optimiser="adam"):
    shape, rows = network.architecture.input, torch.arange(4)
    images, recipe = torch.randn(4, shape.channels, shape.height, shape.width), Recipe(4, optimiser=optimiser)
    train(
        TrainingStep(network, images, rows % 2, Classification(range(2)), recipe, choose_hardware("cpu", "auto")),
        rows,
        Allowance(1),
        start_clock(),
    )
    return network.eval(), images


@given(lineages, tasks, st.sampled_from(["adam", "muon"]))
def test_any_genome_builds_inherits_trains_and_survives_json(genomes, task, optimiser):
    torch.manual_seed(0)
    parent, graph = (decode_graph(genome, task) for genome in genomes[-2:])
    network = build_network(graph)
    assert 0 < inherit(network, build_network(parent).state_dict()) <= 1
    stem = next(network.stem.parameters()).clone()
    network, images = stepped(network, optimiser)
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        logits = network(images[:1])
    assert logits.shape == (1, task.target.outputs)
    assert logits.isfinite().all()
    assert not torch.equal(stem, next(network.stem.parameters()))
    assert cost_of(graph).multiply_adds == counter.get_total_flops() // 2
    assert cost_of(graph).parameters == sum(parameter.numel() for parameter in network.parameters())
    for kind, value in ((AnyGenome, genomes[-1]), (AnyArchitecture, graph)):
        assert TypeAdapter(kind).validate_json(TypeAdapter(kind).dump_json(value)) == value


@given(lineages, tasks)
def test_a_graph_computes_the_same_without_its_identities(genomes, task):
    graph = decode_graph(genomes[-1], task)
    assume(graph.without_identities().nodes)
    whole, short = (build_network(own).eval() for own in (graph, graph.without_identities()))
    short.load_state_dict(dict(zip(short.state_dict(), whole.state_dict().values(), strict=True)))
    images = torch.randn(2, graph.input.channels, graph.input.height, graph.input.width)
    assert torch.equal(whole(images), short(images))


def test_growth_and_mutation_can_reach_every_place():
    rng = Random(0)
    genome, inserted, mutated = add_nodes(GraphGenome(OPERATIONS["simple"], 6, 32), 4, rng), set(), set()
    for _ in range(60):
        longer, changed = insert_node(genome, rng, plain=True).nodes, mutate_one_node(genome, 0.1, rng).nodes
        assert tuple(node for node in longer if node in genome.nodes) == genome.nodes
        inserted |= {place for place, node in enumerate(longer) if node not in genome.nodes}
        (place,) = (place for place, node in enumerate(changed) if node != genome.nodes[place])
        mutated.add(place)
    assert (inserted, mutated) == ({0, 1, 2, 3, 4}, {0, 1, 2, 3})


@given(st.integers(0, 9999), tasks)
def test_plain_nodes_have_no_skip_and_normalise_their_convolutions(seed, task):
    genome = add_nodes(GraphGenome(OPERATIONS["simple"], 6, 32), 8, Random(seed), plain=True)
    for node in decode_graph(genome, task).nodes:
        options = dict(node.hyper_parameters)
        assert node.skip_from is None and options.get("batch_norm", True) and options.get("relu", True)


@given(lineages, tasks)
def test_unchanged_layers_inherit_bit_for_bit_and_changed_ones_nothing(genomes, task):
    (parent, _), child = (
        stepped(build_network(decode_graph(genomes[-2], task))),
        build_network(decode_graph(genomes[-1], task)),
    )
    fresh = {name: tensor.clone() for name, tensor in child.state_dict().items()}
    inherit(child, unchanged_weights(parent.architecture, child.architecture, parent.state_dict()))
    assert all(map(torch.equal, child.stem.parameters(), parent.stem.parameters()))
    pairs = zip(
        parent.architecture.nodes, child.architecture.nodes, parent.nodes.values(), child.nodes.items(), strict=False
    )
    for old, new, theirs, (name, ours) in pairs:
        shapes = [[tensor.shape for tensor in layer.state_dict().values()] for layer in (theirs, ours)]
        unchanged = (old.operation, old.hyper_parameters) == (new.operation, new.hyper_parameters) and shapes[
            0
        ] == shapes[1]
        for key, tensor in ours.state_dict().items():
            assert torch.equal(tensor, theirs.state_dict()[key] if unchanged else fresh[f"nodes.{name}.{key}"])


@pytest.mark.parametrize(
    ("operation", "values", "output"),
    [
        ("conv", (7, True, False), (12, 7, 9)),
        ("dsepconv", (5, False, True), (12, 7, 9)),
        ("pool", ("avg", 5, 5 / 3), (20, 4, 5)),
        ("block_pool", ("max", 3), (12, 4, 5)),
        ("resnet", (3, True), (24, 4, 5)),
        ("resnet_bottleneck", (5, False), (12, 7, 9)),
        ("densenet", (24, False), (36, 7, 9)),
        ("densenet_bottleneck", (36, True), (24, 7, 9)),
        ("inception_resnet_a", (3, 0.1), (12, 7, 9)),
        ("inception_resnet_b", (5, 0.75), (12, 7, 9)),
    ],
)
def test_operations_change_shape_as_the_paper_says(operation, values, output):
    assert BUILDERS[operation](Shape(12, 7, 9), *values)(torch.randn(2, 12, 7, 9)).shape[1:] == output


def test_a_skip_is_pooled_to_size_then_padded_or_concatenated():
    widen = Node("pool", (("type", "max"), ("kernel", 3), ("multiplier", 2.0)))
    graph = Graph(Geometry(1, 7, 7), 4, (widen, Node("identity", (), 0, "add")), 2)
    joined = replace(graph, nodes=(widen, Node("identity", (), 0, "concatenate")))
    assert [build_network(one).head[0].num_features for one in (graph, joined)] == [2 * 8, 2 * 12]
