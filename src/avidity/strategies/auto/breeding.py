"""Makes new genomes that the plan can afford, and whose augmentation the data and the user allow."""

from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any, cast

from avidity.engine import History, Origin, Trial
from avidity.models.chain.genome import ChainGenome, decode
from avidity.models.chain.operators import grow, mutate, newcomer, vary_strength, with_recipe
from avidity.settings import AugmentationSettings
from avidity.strategies.auto.evidence import Evidence
from avidity.strategies.auto.plan import Plan
from avidity.strategies.auto.recipes import obeying
from avidity.strategies.auto.tuning import Tuning
from avidity.strategies.base import Problem
from avidity.strategies.clonal import first_acceptable, mutation_rate

_DRAWS = 300


class Breeder:
    """Makes the genomes of children and newcomers, and adapts any genome's augmentation to the evidence."""

    def __init__(self, problem: Problem, plan: Plan, history: History, augmentation: AugmentationSettings) -> None:
        self._problem, self._plan, self._history, self._augmentation = problem, plan, history, augmentation
        self._task, self.evidence = problem.data.task, Evidence(history, problem.data, augmentation)

    def child_of(self, parent: Trial, rho: float, rng: Random) -> tuple[Origin, ChainGenome]:
        """Return a mutated clone or, now and then, a copy with one more layer."""
        genome, rate = genome_of(parent), Tuning.strongest_mutation * mutation_rate(parent.score, rho)
        least_work = Tuning.least_work_of_parent * self._work(genome)
        untried = partial(self._untried, otherwise=genome, rng=rng, least_work=least_work)
        if (chance := rng.random()) < Tuning.growth_chance:
            return "growth", untried(lambda: grow(genome, rng))
        if chance < Tuning.growth_chance + Tuning.strength_chance:
            return "clone", untried(lambda: mutate(vary_strength(genome, rng), rate / 4, rng))
        return "clone", untried(lambda: mutate(genome, rate, rng))

    def newcomer(self, peer: ChainGenome, rng: Random) -> ChainGenome:
        """Return a random genome of about the peer's size."""
        return self._untried(lambda: newcomer(peer, rng), peer, rng)

    def adapted(self, genome: ChainGenome, rng: Random, **traits: Any) -> ChainGenome:
        """Return the genome with these recipe traits. Evidence of harm overrules them, and the user's settings both."""
        return obeying(with_recipe(genome, rng, **traits | self.evidence.traits()), self._augmentation, rng)

    def is_affordable(self, genome: ChainGenome) -> bool:
        architecture, (least, most) = decode(genome, self._task).architecture, Tuning.work_range
        is_similar = least <= architecture.cost().work / self._plan.work <= most
        fits = is_similar and self._problem.costs.can_hold_images(architecture.input)
        return fits and self._problem.limits.allow(architecture)

    def _work(self, genome: ChainGenome) -> int:
        return decode(genome, self._task).architecture.cost().work

    def _untried(
        self, draw: Callable[[], ChainGenome], otherwise: ChainGenome, rng: Random, least_work: float = 0
    ) -> ChainGenome:
        tried = {decode(trial.genome, self._task) for trial in self._history if isinstance(trial.genome, ChainGenome)}

        def is_acceptable(genome: ChainGenome) -> bool:
            is_new = decode(genome, self._task) not in tried
            return is_new and self._work(genome) >= least_work and self.is_affordable(genome)

        return first_acceptable(lambda: self.adapted(draw(), rng), is_acceptable, _DRAWS) or otherwise


def genome_of(trial: Trial) -> ChainGenome:
    return cast(ChainGenome, trial.genome)
