"""The paper's baselines: random search (section IV-C) and a genetic algorithm (section IV-D)."""

from collections.abc import Sequence
from typing import Any

from avidity.search.immunes import clonal
from avidity.search.immunes.arena import Arena
from avidity.search.population import Individual

_DEPTHS = (3, 12)


def random_search(arena: Arena, starts: Sequence[Any] = ()) -> list[Individual]:
    pop = arena.select(arena.founders(starts))
    while not pop or not arena.is_spent():
        rng = arena.rng("depths")
        drawn = arena.random_architectures(
            [rng.randint(*_DEPTHS) for _ in range(arena.settings.population)], "newcomer"
        )
        if not drawn:
            break
        pop = arena.select(pop + drawn)
        arena.end_generation(pop)
    return pop


def genetic_search(arena: Arena, starts: Sequence[Any] = ()) -> list[Individual]:
    """ImmuNES's framework, with tournaments in place of clonal selection."""
    return clonal.search(arena, starts, _tournaments)


def _tournaments(arena: Arena, pop: list[Individual]) -> tuple[list[Individual], list[Individual]]:
    """Real et al., 2017: of two drawn at random, the worse dies and the better has a child. There is no crossover."""
    settings, rng, pop = arena.settings, arena.rng("tournaments"), list(pop)
    for _ in range(settings.population * settings.clones):
        pair = sorted(rng.sample(pop, min(2, len(pop))), key=lambda one: one.score)
        if children := arena.mutated_clones([(pair[-1], rng.uniform(0, settings.ga_max_rate))]):
            if len(pop) >= settings.population:
                pop.remove(pair[0])
            pop += children
    return arena.select(pop), []


ALGORITHMS = {"immunes": clonal.search, "random": random_search, "ga": genetic_search}
