"""Makes new genomes that the plan can afford, and whose augmentation the data and the user allow."""

from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any, cast

from avidity.engine import History, Origin, Trial
from avidity.models import cost_of
from avidity.models.design import EvolvableGenome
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
        self._task, self.evidence = problem.data.task, Evidence(history, problem.data, augmentation, plan.title)

    def child_of(self, parent: Trial, rho: float, rng: Random) -> tuple[Origin, EvolvableGenome]:
        """Return a mutated clone or, now and then, a copy with one more layer."""
        genome, rate = genome_of(parent), Tuning.strongest_mutation * mutation_rate(parent.score, rho)
        least_work = Tuning.least_work_of_parent * self.work(genome)
        untried = partial(self._untried, otherwise=genome, rng=rng, least_work=least_work)
        if (chance := rng.random()) < Tuning.growth_chance:
            return "growth", untried(lambda: genome.grown(rng))
        if chance < Tuning.growth_chance + Tuning.strength_chance:
            return "clone", untried(lambda: genome.with_other_strength(rng).mutated(rate / 4, rng))
        return "clone", untried(lambda: genome.mutated(rate, rng))

    def newcomer(self, peer: EvolvableGenome, rng: Random) -> EvolvableGenome:
        """Return a random genome of about the peer's size."""
        return self._untried(lambda: peer.newcomer(rng), peer, rng)

    def adapted(self, genome: EvolvableGenome, rng: Random, **traits: Any) -> EvolvableGenome:
        """Return the genome with these recipe traits. Evidence of harm overrules them, and the user's settings both."""
        return obeying(genome.with_recipe(rng, **traits | self.evidence.traits()), self._augmentation, rng)

    def is_affordable(self, genome: EvolvableGenome) -> bool:
        architecture, (least, most) = genome.decode(self._task).architecture, Tuning.work_range
        is_similar = least <= cost_of(architecture).work / self._plan.work <= most
        fits = is_similar and self._problem.costs.can_hold_images(architecture.input)
        return fits and self._problem.limits.allow(architecture)

    def work(self, genome: EvolvableGenome) -> int:
        return cost_of(genome.decode(self._task).architecture).work

    def _untried(
        self, draw: Callable[[], EvolvableGenome], otherwise: EvolvableGenome, rng: Random, least_work: float = 0
    ) -> EvolvableGenome:
        tried = {t.genome.decode(self._task) for t in self._history if isinstance(t.genome, EvolvableGenome)}

        def is_acceptable(genome: EvolvableGenome) -> bool:
            is_new = genome.decode(self._task) not in tried
            return is_new and self.work(genome) >= least_work and self.is_affordable(genome)

        return first_acceptable(lambda: self.adapted(draw(), rng), is_acceptable, _DRAWS) or otherwise


def genome_of(trial: Trial) -> EvolvableGenome:
    return cast(EvolvableGenome, trial.genome)
