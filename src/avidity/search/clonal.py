"""The `auto` strategy: ImmuNES's clonal selection over growing networks, for as long as the plan allows.

All of it happens on one fold, because scores on different folds differ more by luck than by design.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from avidity.runs.folder import SEARCH_STATE
from avidity.search.progress import Observer
from avidity.search.symmetry import find_symmetry
from avidity.search.trials import Candidate, Origin, Trials
from avidity.settings import SearchSettings
from avidity.spaces.macro import Genome, decode
from avidity.spaces.operators import grow, mutate, mutation_rate, newcomer, with_recipe
from avidity.training.budget import Allowance

_GROWTH_PERIOD = 3
_COST_RANGE = (0.8, 1.3)
"""Against the founder. Short trials flatter cheap networks, and the plan cannot train dear ones in full."""
_DRAWS = 100


@dataclass(frozen=True)
class SearchState:
    """With the journal and the survivors' weights, all that the search needs in order to go on."""

    generation: int
    population: tuple[int, ...]
    """Journal ids, best first."""


@dataclass(frozen=True)
class Seedling:
    """A genome to train, and the candidate that it came from."""

    genome: Genome
    parent: Candidate | None


def search(trials: Trials, settings: SearchSettings, observer: Observer) -> list[Seedling]:
    """Returns what deserves full training, best first."""
    plan = trials.plan
    if not plan.probe:
        return [Seedling(plan.founder, None)]
    stop_at = trials.budget.left() - plan.search
    observer.phase("Trying which flips keep the label")
    fold = trials.data.search_fold if plan.search else 0
    founder = _probe(trials, fold)
    if not plan.search:
        return [founder]

    observer.phase("Searching")
    state, trial = SearchState(0, ()), Allowance(plan.trial_steps, "steps")
    while trials.budget.left() > stop_at:
        population = [trials.candidates[survivor] for survivor in state.population]
        brood = _breed(trials, population, state.generation, settings) if population else _found(trials, founder)
        children = []
        for origin, child in brood:
            children.append(trials.train(child.genome, origin, state.generation, trial, fold, child.parent))
            if trials.budget.left() <= stop_at:
                break
        survivors = _select(population + children, plan.population)
        if not children or not survivors:
            break
        observer.scores(state.generation, survivors[0].score, fmean(survivor.score for survivor in survivors))
        state = SearchState(state.generation + 1, tuple(survivor.id for survivor in survivors))
        trials.run.write_record(SEARCH_STATE, state)
        trials.keep_weights_of(state.population)
    survivors = [trials.candidates[survivor] for survivor in state.population]
    return [Seedling(survivor.genome, survivor) for survivor in survivors] or [founder]


def _probe(trials: Trials, fold: int) -> Seedling:
    """Starts training the founder without flips, then gives it those that keep the label. No training is lost."""
    probe = trials.train(trials.plan.founder, "probe", 0, trials.budget.allow(trials.plan.probe), fold)
    if probe.diverged:
        return Seedling(probe.genome, None)
    symmetry = find_symmetry(trials.held_out_by_view(probe), trials.data.labels[trials.data.held_out_rows(fold)])
    return Seedling(with_recipe(probe.genome, trials.rng("symmetry"), symmetry=symmetry), probe)


def _found(trials: Trials, founder: Seedling) -> Iterator[tuple[Origin, Seedling]]:
    """The founder and distant variants of it."""
    yield "founder", founder
    for _ in range(trials.plan.population - 1):
        vary = partial(mutate, founder.genome, mutation_rate(0, 0), trials.rng("founder"))
        if genome := _novel(trials, vary):
            yield "founder", Seedling(genome, founder.parent)


def _breed(
    trials: Trials, population: Sequence[Candidate], generation: int, settings: SearchSettings
) -> Iterator[tuple[Origin, Seedling]]:
    """Mutated clones of each survivor or, every few generations, grown copies and random newcomers."""
    growing = generation % _GROWTH_PERIOD == 0
    best, worst = population[0].score, population[-1].score
    for parent in population:
        # Raw scores lie too close together to scale mutation, so affinity runs from the worst survivor to the best.
        affinity = (parent.score - worst) / (best - worst) if best > worst else 1.0
        for _ in range(settings.clones):
            rng, rate = trials.rng("child"), mutation_rate(affinity, settings.rho)
            if growing and (genome := _novel(trials, partial(grow, parent.genome, rng))):
                yield "growth", Seedling(genome, parent)
            elif genome := _novel(trials, partial(mutate, parent.genome, rate, rng)):
                yield "clone", Seedling(genome, parent)
    for _ in range(settings.newcomers * growing):
        if genome := _novel(trials, partial(newcomer, population[0].genome, trials.rng("newcomer"))):
            yield "newcomer", Seedling(genome, None)


def _novel(trials: Trials, draw: Callable[[], Genome]) -> Genome | None:
    """Draws until a genome expresses an untried design that the plan can afford."""
    tried = {candidate.design for candidate in trials.candidates}
    for _ in range(_DRAWS):
        design = decode(genome := draw(), trials.task)
        affordable = _COST_RANGE[0] <= design.architecture.cost().work / trials.plan.work <= _COST_RANGE[1]
        if affordable and design not in tried and trials.worker.cache.can_hold(design.architecture.input):
            return genome
    return None


def _select(candidates: Sequence[Candidate], count: int) -> list[Candidate]:
    sound = [candidate for candidate in candidates if not candidate.diverged]
    return sorted(sound, key=lambda candidate: (-candidate.score, candidate.parameters, candidate.id))[:count]
