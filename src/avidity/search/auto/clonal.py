"""ImmuNES's clonal selection over growing networks, for as long as the plan allows.

All of it happens on one fold, because scores on different folds differ more by luck than by design.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from avidity.nets.build import Architecture, cost_of
from avidity.search.auto.nursery import Nursery, Seedling
from avidity.search.candidate import Candidate, Origin
from avidity.search.population import SearchState, mean_score, select_best
from avidity.search.progress import Observer
from avidity.settings import SearchSettings
from avidity.spaces.macro import Genome, decode
from avidity.spaces.operators import grow, mutate, mutation_rate, newcomer
from avidity.training.budget import Allowance

_GROWTH_PERIOD = 3
_COST_RANGE = (0.8, 1.3)
"""Against the founder. Short trials flatter cheap networks, and the plan cannot train dear ones in full."""
_DRAWS = 100


def search(
    nursery: Nursery, founders: Sequence[Seedling], stop_at: float, settings: SearchSettings, observer: Observer
) -> list[Candidate]:
    """Evolves until only `stop_at` of the budget is left. Returns the survivors, best first."""
    trials, plan = nursery.trials, nursery.plan
    state, trial = SearchState(0, ()), Allowance(plan.trial_steps, "steps")
    population: list[Candidate] = []
    while not population or trials.left > stop_at:
        brood = _breed(nursery, population, state.generation, settings) if population else _found(nursery, founders)
        children = []
        for origin, child in brood:
            children.append(nursery.train(child, origin, state.generation, trial, trials.data.search_fold))
            if trials.left <= stop_at:
                break
        population = select_best(population + children, plan.population)
        if not children:
            break
        observer.scores(state.generation, population[0].score, mean_score(population))
        state = SearchState(state.generation + 1, tuple(survivor.id for survivor in population))
        trials.save_search(state, state.population)
    return population


def _found(nursery: Nursery, founders: Sequence[Seedling]) -> Iterator[tuple[Origin, Seedling]]:
    """The founders, an earlier round's survivors of their size, and distant variants of the first to fill up."""
    earlier = (one for one in nursery.trials.forebears if _is_affordable(nursery, one.architecture))
    founders = [*founders, *map(Seedling.of, earlier)]
    for founder in founders:
        yield "founder", founder
    for _ in range(nursery.plan.population - len(founders)):
        vary = partial(mutate, founders[0].genome, mutation_rate(0, 0), nursery.trials.rng("founder"))
        if genome := _novel(nursery, vary):
            yield "founder", Seedling(genome, founders[0].parent)


def _breed(
    nursery: Nursery, population: Sequence[Candidate], generation: int, settings: SearchSettings
) -> Iterator[tuple[Origin, Seedling]]:
    """Mutated clones of each survivor or, every few generations, grown copies and random newcomers."""
    growing, rng = generation % _GROWTH_PERIOD == 0, nursery.trials.rng("brood")
    best, worst = population[0].score, population[-1].score
    for parent in list(population) * settings.clones:
        # Raw scores lie too close together to scale mutation, so affinity runs from the worst survivor to the best.
        affinity = (parent.score - worst) / (best - worst) if best > worst else 1.0
        genes, rate = Seedling.of(parent).genome, mutation_rate(affinity, settings.rho)
        if growing and (genome := _novel(nursery, partial(grow, genes, rng))):
            yield "growth", Seedling(genome, parent)
        elif genome := _novel(nursery, partial(mutate, genes, rate, rng)):
            yield "clone", Seedling(genome, parent)
    for _ in range(settings.newcomers * growing):
        if genome := _novel(nursery, partial(newcomer, Seedling.of(population[0]).genome, rng)):
            yield "newcomer", Seedling(genome, None)


def _novel(nursery: Nursery, draw: Callable[[], Genome]) -> Genome | None:
    """Draws until a genome expresses an untried design that the plan can afford."""
    for _ in range(_DRAWS):
        design = decode(genome := draw(), nursery.task)
        if design not in nursery.tried and _is_affordable(nursery, design.architecture):
            return genome
    return None


def _is_affordable(nursery: Nursery, architecture: Architecture) -> bool:
    in_range = _COST_RANGE[0] <= cost_of(architecture).work / nursery.plan.work <= _COST_RANGE[1]
    return in_range and nursery.trials.worker.cache.can_hold(architecture.input)
