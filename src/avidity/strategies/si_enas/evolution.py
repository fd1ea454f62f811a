"""SI-ENAS's Algorithms 1 to 3. They know nothing of images or tensors."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, Protocol

from avidity.models.cells.genome import (
    CELL_OPERATIONS,
    WITHOUT_FR,
    Cells,
    Exchange,
    Operation,
    crossover,
    exchange_mutation,
    random_cells,
    resampling_mutation,
)
from avidity.settings import SiEnasSettings

Fitness = Mapping[Cells, float]


@dataclass(frozen=True)
class Child:
    """An offspring, with its parent and any exchange mutation that it has had."""

    cells: Cells
    parent: Cells
    """The parent whose genes come before the crossover point."""
    exchange: Exchange | None = None


class CellEvaluator(Protocol):
    """What Algorithm 1 needs from outside: mini-batches, training, fitness and the end of the budget."""

    def generations(self) -> Iterator[Random]:
        """Yield a random generator for each generation that is left."""

    def mini_batches(self) -> Iterator[Any]: ...

    def train(self, individual: Cells, batch: Any) -> None: ...

    def mating_fitness(self, parents: Sequence[Cells]) -> Fitness: ...

    def hand_down_weights(self, parents: Fitness, offspring: Sequence[Child]) -> None: ...

    def fitness(self, individuals: Sequence[Cells]) -> Fitness: ...

    def end_generation(self, survivors: Sequence[Cells], offspring: Sequence[Child], fitness: Fitness) -> None: ...


def evolve(population: list[Cells], evaluator: CellEvaluator, settings: SiEnasSettings) -> list[Cells]:
    """Run Algorithm 1 from its line 2, and return the last population, best first."""
    for rng in evaluator.generations():
        # Lines 4 to 7: sampled training.
        for batch in evaluator.mini_batches():
            evaluator.train(rng.choice(population), batch)
        # Lines 8 to 14: the offspring are scored without any training.
        fitness = evaluator.mating_fitness(population)
        offspring = node_inheritance(population, fitness, settings, rng)
        evaluator.hand_down_weights(fitness, offspring)
        combined = population + [child.cells for child in offspring]
        fitness = evaluator.fitness(combined)
        population = environmental_selection(combined, fitness, settings, rng)
        evaluator.end_generation(population, offspring, fitness)
    return population


def initial_population(starts: Sequence[Cells], settings: SiEnasSettings, rng: Random) -> list[Cells]:
    """Return the first population (Algorithm 2). `starts` take the place of random individuals."""
    population = list(starts[: settings.population])
    while len(population) < settings.population:
        population.append(random_cells(settings.nodes, operation_space(settings), rng))
    return population


def node_inheritance(parents: Sequence[Cells], fitness: Fitness, settings: SiEnasSettings, rng: Random) -> list[Child]:
    """Return as many offspring as there are parents, by crossover and mutation (Algorithm 3)."""
    offspring: list[Child] = []
    while len(offspring) < len(parents):
        pair = binary_tournament(parents, fitness, rng), binary_tournament(parents, fitness, rng)
        crossed = crossover(*pair, rng) if rng.random() < settings.crossover else pair
        offspring += map(Child, crossed, pair)

    def mutate(child: Child) -> Child:
        cells, exchange = child.cells, None
        if rng.random() < settings.resampling:
            cells = resampling_mutation(cells, operation_space(settings), rng)
        if rng.random() < settings.mutation:
            cells, exchange = exchange_mutation(cells, rng)
        return Child(cells, child.parent, exchange)

    return [mutate(child) for child in offspring[: len(parents)]]


def environmental_selection(
    combined: Sequence[Cells], fitness: Fitness, settings: SiEnasSettings, rng: Random
) -> list[Cells]:
    """Return the survivors, best first (Algorithm 1, lines 16 to 21)."""
    pool = list(dict.fromkeys(combined) if settings.distinct_survivors else combined)
    survivors: list[Cells] = []
    while len(survivors) < settings.population and pool:
        survivors.append(binary_tournament(pool, fitness, rng))
        if settings.distinct_survivors:
            pool.remove(survivors[-1])
    survivors.sort(key=fitness.__getitem__, reverse=True)
    best = max(combined, key=fitness.__getitem__)
    return survivors if best in survivors else [best, *survivors[:-1]]


def binary_tournament(pool: Sequence[Cells], fitness: Fitness, rng: Random) -> Cells:
    return max(rng.sample(pool, min(2, len(pool))), key=fitness.__getitem__)


def operation_space(settings: SiEnasSettings) -> tuple[Operation, ...]:
    return CELL_OPERATIONS if settings.fr else WITHOUT_FR
