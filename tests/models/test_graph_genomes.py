from collections import Counter
from dataclasses import replace
from itertools import product
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avidity.models.graph.genome import OPERATIONS, GraphGenome, NodeGenes, add_nodes, decode_graph, mutate_graph
from avidity.task import Geometry, Task
from avidity.task.classification.target import Classification

TASK = Task(Geometry(1, 28, 28), Classification(range(10)))
YES_NO, POOLS = (True, False), ("max", "avg")
TABLES = {
    "simple": {
        "conv": [(1, 3, 5, 7), YES_NO, YES_NO],
        "dsepconv": [(1, 3, 5, 7), YES_NO, YES_NO],
        "pool": [POOLS, (3, 5), (1, 4 / 3, 5 / 3, 2)],
        "identity": [],
    },
    "block": {
        "resnet": [(3, 5), YES_NO],
        "resnet_bottleneck": [(3, 5), YES_NO],
        "densenet": [(12, 24, 36), YES_NO],
        "densenet_bottleneck": [(12, 24, 36), YES_NO],
        "inception_resnet_a": [(3, 5), (0.1, 0.4, 0.75)],
        "inception_resnet_b": [(3, 5), (0.1, 0.4, 0.75)],
        "block_pool": [POOLS, (3, 5)],
        "identity": [],
    },
}


def random_genome(space, depth, rng):
    return add_nodes(GraphGenome(OPERATIONS[space], 8, 28), depth, rng)


@pytest.mark.parametrize("space", TABLES)
def test_random_nodes_cover_exactly_the_papers_table(space):
    nodes = decode_graph(random_genome(space, 1200, Random(0)), TASK).nodes
    drawn = {(node.operation, tuple(value for _, value in node.hyper_parameters)) for node in nodes}
    assert drawn == {(name, values) for name, lists in TABLES[space].items() for values in product(*lists)}
    assert OPERATIONS[space] == tuple(TABLES[space])
    assert {node.merge for node in nodes} == {None, "add", "concatenate"}


@given(st.integers(1, 14), st.integers(0, 9999))
def test_skips_span_two_layers_or_more_and_only_the_stem_feeds_several(depth, seed):
    nodes = decode_graph(random_genome("simple", depth, Random(seed)), TASK).nodes
    assert all(node.skip_from is None or node.skip_from <= number - 2 for number, node in enumerate(nodes, 1))
    assert max(Counter(node.skip_from for node in nodes if node.skip_from).values(), default=1) == 1


@pytest.mark.parametrize(("space", "operation_factor"), [("simple", 1), ("block", 0.5)])
def test_mutation_strength_follows_equation_one(space, operation_factor):
    rng, rate, centred = Random(0), 0.01, NodeGenes(0.25, 0.5, 0.25, 0.06, (0.4, 0.4, 0.4))
    parent = GraphGenome(OPERATIONS[space], 8, 28, (centred,) * 4)
    clones = [mutate_graph(parent, rate, rng).nodes for _ in range(3000)]
    genes = [[(n.has_skip, n.source, n.merge, n.operation, n.hyper_parameters[0]) for n in nodes] for nodes in clones]
    expected = np.outer(rate * np.arange(1, 5) / 4, [1, 1, 1, operation_factor, 1])
    assert np.allclose(np.std(genes, axis=0), expected, rtol=0.06)


@given(st.sampled_from(list(TABLES)), st.integers(0, 9999))
def test_mutation_stops_at_the_first_kind_of_change(space, seed):
    rng = Random(seed)
    parent = random_genome(space, 6, rng)
    clone = mutate_graph(parent, 0.15, rng)
    before, after = decode_graph(parent, TASK).nodes, decode_graph(clone, TASK).nodes
    rewired = [node.skip_from for node in before] != [node.skip_from for node in after]
    for old, new, was, now in zip(parent.nodes, clone.nodes, before, after, strict=True):
        if rewired:
            assert replace(new, has_skip=old.has_skip, source=old.source) == old
        elif was.merge != now.merge:
            assert (new.operation, new.hyper_parameters) == (old.operation, old.hyper_parameters)
        elif was.operation != now.operation:
            assert new.hyper_parameters == old.hyper_parameters
        else:
            assert new.hyper_parameters != old.hyper_parameters
