from random import Random

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from avidity.models.chain.founders import Size, founder
from avidity.models.chain.genome import ChainGenome
from avidity.models.genes import express, perturb
from avidity.strategies.clonal import mutation_rate
from avidity.task import Geometry, Task
from avidity.task.classification.target import Classification

TASK = Task(Geometry(3, 32, 32), Classification(range(10)))
FOUNDER = founder(Size(32, 16), TASK, Random(0))


@given(st.floats(0, 1), st.floats(0, 50), st.integers(0, 999))
def test_genes_stay_in_range(gene, sigma, seed):
    assert 0 <= perturb({"g": gene}, {"g": "abc"}, sigma, Random(seed))["g"] <= 1


def test_the_ends_of_the_range_have_bins():
    assert [express({"g": gene}, {"g": "abc"})["g"] for gene in (0, 0.34, 1)] == ["a", "b", "c"]


def test_mutation_follows_equation_one():
    rng, rate = Random(0), mutation_rate(affinity=1, rho=3)
    clones = [FOUNDER.mutated(rate, rng) for _ in range(3000)]
    spread = np.std([[layer.genes["kernel"] for layer in clone.layers] for clone in clones], axis=0)
    assert np.allclose(spread * 3, rate / 4 * np.arange(1, 7) / 6, rtol=0.06)
    assert np.isclose(rate / mutation_rate(affinity=0, rho=3), np.exp(-3))


def test_growth_adds_one_block_and_keeps_the_others():
    before = FOUNDER.decode(TASK).architecture.blocks
    for seed in range(20):
        after = FOUNDER.grown(Random(seed)).decode(TASK).architecture.blocks
        assert len(after) == len(before) + 1
        assert set(before) < set(after)


def test_a_genome_survives_json():
    adapter, genome = TypeAdapter(ChainGenome), FOUNDER.grown(Random(1))
    assert adapter.validate_json(adapter.dump_json(genome)) == genome
