"""ImmuNES's Figure 2: clonal selection inside progressive growth."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from avidity.search.immunes.arena import Arena
from avidity.search.population import Individual, mean_score
from avidity.training.patience import Patience

Generation = Callable[[Arena, list[Individual]], tuple[list[Individual], list[Individual]]]
"""From a population to its survivors and any newcomers, who breed once before they face selection."""


def clonal_generation(arena: Arena, pop: list[Individual]) -> tuple[list[Individual], list[Individual]]:
    """The body of Figure 2's inner loop."""
    settings = arena.settings
    clones = arena.mutated_clones((parent, math.exp(-settings.rho * parent.score)) for parent in pop * settings.clones)
    pop = arena.select(pop + clones)
    depth = round(fmean(arena.space.depth(one.genome) for one in pop))
    return pop, arena.random_architectures([depth] * settings.insertions, "newcomer")


def search(arena: Arena, starts: Sequence[Any] = (), generation: Generation = clonal_generation) -> list[Individual]:
    """Returns the last selected population, best first. `starts` take the place of the random founders."""
    settings = arena.settings
    pop = arena.founders(starts)
    pop += arena.random_architectures([settings.initial_layers] * (settings.population - len(pop)), "founder")
    if not pop:
        return []
    opening = pop + arena.augmented_copies(pop)
    pop = arena.select(opening)
    newcomers = [one for one in opening if one not in pop] if settings.wide_opening else []
    arena.end_generation(pop + newcomers)

    outer = Patience(settings.patience, settings.threshold).after(mean_score(pop))
    while not arena.is_spent() and not (outer.is_over and settings.stop_on_plateau):
        inner = Patience(settings.patience, settings.threshold).after(mean_score(pop))
        last_generation, evaluations = arena.generation + (settings.phase_generations or math.inf), arena.evaluations
        while not arena.is_spent() and not inner.is_over and arena.generation < last_generation:
            pop, newcomers = generation(arena, pop + newcomers)
            inner = inner.after(mean_score(pop))
            arena.end_generation(pop + newcomers, inner, outer)

        pop, newcomers = arena.select(pop + newcomers + arena.augmented_copies(pop + newcomers)), []
        outer = outer.after(mean_score(pop))
        arena.end_generation(pop, inner, outer)
        if arena.evaluations == evaluations:
            break  # A small space has nothing new left.
    return pop
