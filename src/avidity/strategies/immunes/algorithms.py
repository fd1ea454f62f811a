"""ImmuNES's Figure 2, and the paper's baselines. They know nothing of images or networks."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from avidity.strategies.clonal import Birth, Evaluator, Individual, mean_score
from avidity.training.patience import Patience

Generation = Callable[[Evaluator, list[Individual]], tuple[list[Individual], list[Individual]]]
"""From a population to its survivors and any newcomers."""

_RANDOM_DEPTHS = (3, 12)


def immunes_search(
    evaluator: Evaluator, starts: Sequence[Any] = (), generation: Generation = Evaluator.clonal_generation
) -> list[Individual]:
    """Run clonal selection inside progressive growth, and return the last population, best first.

    `starts` take the place of the random founders.
    """
    settings = evaluator.settings
    pop = evaluator.founders(starts)
    if settings.deep_founders and not starts:
        pop = evaluator.select(_of_any_depth(evaluator, settings.deep_founders, "founder"))
    pop += evaluator.random_architectures([settings.initial_layers] * (settings.population - len(pop)), "founder")
    if not pop:
        return []
    opening = pop + evaluator.augmented_copies(pop)
    pop = evaluator.select(opening)
    newcomers = [individual for individual in opening if individual not in pop] if settings.wide_opening else []
    evaluator.end_generation(pop + newcomers)

    outer = Patience(settings.patience, settings.threshold).after(mean_score(pop))
    while not evaluator.is_spent() and not (outer.is_over and settings.stop_on_plateau):
        inner = Patience(settings.patience, settings.threshold).after(mean_score(pop))
        last, evaluations = evaluator.generation + (settings.phase_generations or math.inf), evaluator.evaluations
        while not evaluator.is_spent() and not inner.is_over and evaluator.generation < last:
            pop, newcomers = generation(evaluator, pop + newcomers)
            inner = inner.after(mean_score(pop))
            evaluator.end_generation(pop + newcomers, inner, outer)

        pop, newcomers = evaluator.select(pop + newcomers + evaluator.augmented_copies(pop + newcomers)), []
        outer = outer.after(mean_score(pop))
        evaluator.end_generation(pop, inner, outer)
        if evaluator.evaluations == evaluations:
            break  # A small space has nothing new left.
    return pop


def random_search(evaluator: Evaluator, starts: Sequence[Any] = ()) -> list[Individual]:
    """Run the baseline of section IV-C, which scores random architectures and keeps the best."""
    pop = evaluator.select(evaluator.founders(starts))
    while not pop or not evaluator.is_spent():
        if not (drawn := _of_any_depth(evaluator, evaluator.settings.population, "newcomer")):
            break
        pop = evaluator.select(pop + drawn)
        evaluator.end_generation(pop)
    return pop


def _of_any_depth(evaluator: Evaluator, count: int, birth: Birth) -> list[Individual]:
    rng = evaluator.rng("depths")
    return evaluator.random_architectures([rng.randint(*_RANDOM_DEPTHS) for _ in range(count)], birth)


def tournament_generation(evaluator: Evaluator, pop: list[Individual]) -> tuple[list[Individual], list[Individual]]:
    """Run a generation of section IV-D's genetic algorithm, which has no crossover (Real et al., 2017).

    Of two individuals drawn at random, the worse one dies and the better one has a child.
    """
    settings, rng, pop = evaluator.settings, evaluator.rng("tournaments"), list(pop)
    for _ in range(settings.population * settings.clones):
        pair = sorted(rng.sample(pop, min(2, len(pop))), key=lambda individual: individual.score)
        if children := evaluator.mutated_clones([(pair[-1], rng.uniform(0, settings.ga_max_rate))]):
            if len(pop) >= settings.population:
                pop.remove(pair[0])
            pop += children
    return evaluator.select(pop), []


genetic_search = partial(immunes_search, generation=tournament_generation)
ALGORITHMS: dict[str, Callable[..., Any]] = {"immunes": immunes_search, "random": random_search, "ga": genetic_search}
