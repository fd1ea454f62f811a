"""New designs that the plan can afford, and that the data and the user allow."""

from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any

from avidity.search.auto.evidence import Evidence
from avidity.search.auto.plan import Plan
from avidity.search.auto.recipes import obeying
from avidity.search.candidate import Candidate, Origin
from avidity.search.sizing import task_of
from avidity.search.trials import Trials
from avidity.settings import Settings
from avidity.spaces.macro import Genome, decode
from avidity.spaces.operators import grow, mutate, mutation_rate, newcomer, vary_strength, with_recipe

_COST_RANGE, _LEAST_OF_PARENT = (0.55, 2.3), 0.95
"""Candidates get equal time, too little for a much dearer network. One that shrinks loses what it inherits."""
_GROWTH_CHANCE, _STRENGTH_CHANCE = 0.1, 0.3
_DRAWS = 300


class Breeder:
    def __init__(self, trials: Trials, plan: Plan, settings: Settings, evidence: Evidence) -> None:
        self._evidence = evidence
        self._trials, self._plan, self._settings, self._task = trials, plan, settings, task_of(trials.data)

    def child_of(self, parent: Candidate, rng: Random) -> tuple[Origin, Genome]:
        """A mutated clone or, now and then, a grown copy."""
        genome, rate = genome_of(parent), mutation_rate(parent.score, self._settings.search.rho)
        novel = partial(self._novel, otherwise=genome, rng=rng, least=_LEAST_OF_PARENT * self._work(genome))
        if (chance := rng.random()) < _GROWTH_CHANCE:
            return "growth", novel(lambda: grow(genome, rng))
        if chance < _GROWTH_CHANCE + _STRENGTH_CHANCE:
            return "clone", novel(lambda: mutate(vary_strength(genome, rng), rate / 4, rng))
        return "clone", novel(lambda: mutate(genome, rate, rng))

    def stranger(self, peer: Genome, rng: Random) -> Genome:
        return self._novel(lambda: newcomer(peer, rng), peer, rng)

    def adapted(self, genome: Genome, rng: Random, **traits: Any) -> Genome:
        """The data's word overrules `traits`, and the user's overrules both."""
        return obeying(with_recipe(genome, rng, **traits | self._evidence.traits()), self._settings.augmentation, rng)

    def is_affordable(self, genome: Genome) -> bool:
        architecture, worker = decode(genome, self._task).architecture, self._trials.worker
        in_range = _COST_RANGE[0] <= architecture.cost().work / self._plan.work <= _COST_RANGE[1]
        return in_range and worker.cache.can_hold(architecture.input) and self._trials.limits.allow(architecture)

    def _work(self, genome: Genome) -> int:
        return decode(genome, self._task).architecture.cost().work

    def _novel(self, draw: Callable[[], Genome], otherwise: Genome, rng: Random, least: float = 0) -> Genome:
        tried = {decode(one.genome, self._task) for one in self._trials.candidates if isinstance(one.genome, Genome)}
        for _ in range(_DRAWS):
            genome = self.adapted(draw(), rng)
            if decode(genome, self._task) not in tried and self._work(genome) >= least and self.is_affordable(genome):
                return genome
        return otherwise


def genome_of(candidate: Candidate) -> Genome:
    assert isinstance(candidate.genome, Genome)
    return candidate.genome
