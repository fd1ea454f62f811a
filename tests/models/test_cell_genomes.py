from collections import Counter
from random import Random

from hypothesis import given
from hypothesis import strategies as st

from avidity.models.cells.genome import (
    CELL_OPERATIONS,
    crossover,
    exchange_mutation,
    is_valid,
    random_cells,
    resampling_mutation,
)
from avidity.models.layers.attention import attention_kernel
from avidity.settings import SiEnasSettings
from avidity.strategies.si_enas.evolution import environmental_selection, initial_population, node_inheritance

seeds, node_counts = st.integers(0, 2**32), st.integers(1, 6)
LITERAL = SiEnasSettings(resampling=0, distinct_survivors=False)


def edges(cells):
    return [edge for cell in cells for edge in zip(cell.inputs, cell.operations, strict=True)]


@given(seeds, node_counts)
def test_crossover_makes_one_cut_and_keeps_each_input_with_its_operation(seed, nodes):
    rng = Random(seed)
    mother, father = random_cells(nodes, CELL_OPERATIONS[:3], rng), random_cells(nodes, CELL_OPERATIONS[3:], rng)
    first, second = crossover(mother, father, rng)
    cut = sum(operation in CELL_OPERATIONS[:3] for _, operation in edges(first))
    assert 0 < cut < 6 * nodes
    assert edges(first) == edges(mother)[:cut] + edges(father)[cut:]
    assert edges(second) == edges(father)[:cut] + edges(mother)[cut:]
    assert is_valid(first) and is_valid(second)


@given(seeds, st.integers(4, 6))
def test_an_exchange_swaps_two_genes_of_one_string(seed, nodes):
    rng = Random(seed)
    parent = random_cells(nodes, CELL_OPERATIONS, rng)
    for _ in range(20):
        child, exchange = exchange_mutation(parent, rng)
        ((before, after),) = [pair for pair in zip(parent, child, strict=True) if pair[0] != pair[1]]
        assert is_valid(child)
        assert sum(a != b for a, b in zip(edges(parent), edges(child), strict=True)) == 2
        assert Counter(before.inputs + before.operations) == Counter(after.inputs + after.operations)
        assert (before.inputs == after.inputs) == (exchange is not None)


@given(seeds, node_counts)
def test_resampling_changes_one_gene(seed, nodes):
    rng = Random(seed)
    child = resampling_mutation(parent := random_cells(nodes, CELL_OPERATIONS, rng), CELL_OPERATIONS, rng)
    assert is_valid(child)
    assert sum(a != b for a, b in zip(edges(parent), edges(child), strict=True)) == 1


@given(seeds, st.booleans())
def test_selection_keeps_the_best_and_favours_the_fit(seed, distinct):
    rng, settings = Random(seed), SiEnasSettings(distinct_survivors=distinct, population=100)
    combined = initial_population((), settings.changed(population=200), rng)
    fitness = {one: rank for rank, one in enumerate(combined)}
    survivors = environmental_selection(combined, fitness, settings, rng)
    assert (len(survivors), survivors[0]) == (100, combined[-1])
    assert (len(set(survivors)) == 100) == distinct
    assert sum(map(fitness.get, survivors)) / 100 > 110


def distinct_after_fifty_generations(settings):
    rng = Random(0)
    population = initial_population((), settings, rng)
    for _ in range(50):
        offspring = node_inheritance(population, {one: rng.random() for one in population}, settings, rng)
        assert len(offspring) == 25
        combined = population + [child.cells for child in offspring]
        population = environmental_selection(combined, {one: rng.random() for one in combined}, settings, rng)
    return len(set(population))


def test_the_literal_operators_lose_variety_and_the_default_ones_keep_it():
    assert distinct_after_fifty_generations(LITERAL) < 10
    assert distinct_after_fifty_generations(SiEnasSettings()) == 25


def test_the_attention_kernel_grows_with_the_width():
    assert [attention_kernel(width) for width in (4, 16, 64, 128, 512, 2048)] == [3, 3, 3, 5, 5, 7]
