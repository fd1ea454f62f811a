"""Evolves the large genes of the race's winner, before its lineages begin.

Each clone has one gene moved far, since a small change would be lost in the noise of training. All have about the same
work, train for the same time, and are scored on the same images. They start from scratch, because inherited weights
would favour the parent's own genes. A clone that leads may only be quick to start, so it must lead again after longer.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from random import Random

from avidity.engine import Engine, Origin, Proposal, Trial
from avidity.models.design import EvolvableGenome
from avidity.models.genes import Genes, express
from avidity.settings import Settings
from avidity.strategies.auto.breeding import Breeder, genome_of
from avidity.strategies.auto.evidence import is_clearly_worse
from avidity.strategies.auto.plan import Plan
from avidity.strategies.auto.race import Race
from avidity.strategies.auto.tuning import Tuning
from avidity.strategies.base import Problem

_UNMUTATED: tuple[Origin, ...] = "founder", "sibling"


class Evolution:
    """What the history already has is not trained again, so this stage can be resumed."""

    def __init__(self, problem: Problem, engine: Engine, race: Race, plan: Plan, settings: Settings) -> None:
        assert plan.entrant
        self._problem, self._engine, self._race, self._plan = problem, engine, race, plan
        self._breeder = Breeder(problem, plan, engine.history, settings.augmentation)
        self._is_random, self._parent = settings.search.method == "random", plan.entrant.genome
        self._amount = plan.entrant.clone

    def run(self) -> None:
        """Train the clones, unless the backbones, or a resume with less time, have left too little of the budget."""
        spent = sum(Tuning.second_heat if trial.generation else 1 for trial in self._trials())
        if self._problem.budget.left() < (Tuning.clones_in_budget - spent) * self._amount:
            return
        self._train([self._first_trial(origin, genome) for origin, genome in self._births()])
        first = self._generation(0)
        if leaders := self._leaders(first)[: Tuning.clones_to_confirm]:
            parents = sorted((trial for trial in first if trial.origin in _UNMUTATED), key=lambda trial: -trial.score)
            self._train(map(self._second_trial, parents[:1] + leaders))

    def evolved_plan(self) -> Plan:
        """Return the plan, with the best clone's genes in its founders if that clone has clearly led twice."""
        for best in self._leaders(self._generation(1)):
            # The founders take all its large genes, since they may have differed from its parent's in those.
            genes = {name: genome_of(best).frame[name] for name in self._parent.LARGE_GENES}
            founders = tuple(self._with(founder, genes, self._plan.work) for founder in self._plan.founders)
            if self._breeder.is_affordable(founders[0]):
                before, after = (express(own.frame, own.FRAME) for own in (self._parent, genome_of(best)))
                changes = ", ".join(f"{name} = {after[name]}" for name in genes if after[name] != before[name])
                self._problem.observer.note(f"A variant of {self._plan.title} did best, and is used: {changes}.")
                return replace(self._plan, founders=founders, first_parent=best.id)
        return self._plan

    def _births(self) -> list[tuple[Origin, EvolvableGenome]]:
        """Return the genomes to try. The parent trains twice, so that one unlucky seed does not replace it."""
        parent, work, task = self._parent, self._breeder.work(self._parent), self._problem.data.task

        def is_usable(genome: EvolvableGenome) -> bool:
            design, (least, most) = genome.decode(task), Tuning.work_range
            # A gene may have no effect on this input, as a further halving has none on a map of one pixel.
            is_new = design.architecture != parent.decode(task).architecture
            is_alike = least <= self._breeder.work(genome) / work <= most
            return is_new and is_alike and self._problem.limits.allow(design.architecture)

        if self._is_random:
            rng, count = self._engine.history.rng("newcomers", 0), Tuning.most_clones + len(_UNMUTATED)
            drawn = (self._with(parent, parent.newcomer(rng).frame, work) for _ in range(20 * count))
            return [("newcomer", own) for own in islice(filter(is_usable, drawn), count)]
        clones = (self._with(parent, genes, work) for genes in parent.large_mutations())
        usable = list(islice(filter(is_usable, clones), Tuning.most_clones))
        return [*((origin, parent) for origin in _UNMUTATED if usable), *(("clone", clone) for clone in usable)]

    def _with(self, genome: EvolvableGenome, genes: Genes, work: int) -> EvolvableGenome:
        """Return the genome with these genes, at the width whose work is nearest to `work`."""
        count = len(genome.FRAME.get("width", ()))
        widths: list[Genes] = [{"width": (index + 0.5) / count} for index in range(count)] or [{}]
        copies = (replace(genome, frame={**genome.frame, **genes, **width}) for width in widths)
        return min(copies, key=lambda copy: abs(math.log(self._breeder.work(copy) / work)))

    def _first_trial(self, origin: Origin, genome: EvolvableGenome) -> Proposal:
        genome = self._breeder.adapted(genome, Random(0), **Tuning.clone_recipe)
        return replace(self._race.short_trial(self._plan, genome, self._amount), origin=origin)

    def _second_trial(self, first: Trial) -> Proposal:
        longer = self._race.short_trial(self._plan, genome_of(first), Tuning.second_heat * self._amount)
        return replace(longer, origin=first.origin, generation=1, parent=first)

    def _train(self, proposals: Iterable[Proposal]) -> None:
        self._problem.observer.phase(f"Trying large mutations of {self._plan.title}")
        done = {(trial.generation, trial.origin, trial.architecture) for trial in self._trials()}
        waiting = (own for own in proposals if (own.generation, own.origin, own.architecture) not in done)
        list(self._engine.run(replace(own, role="search") for own in waiting))

    def _trials(self) -> list[Trial]:
        searched = (trial for trial in self._engine.history.this_round if trial.role == "search")
        return [trial for trial in searched if trial.architecture.title == self._plan.title]

    def _generation(self, number: int) -> list[Trial]:
        return [trial for trial in self._trials() if trial.generation == number and not trial.failure]

    def _leaders(self, trials: Sequence[Trial]) -> list[Trial]:
        """Return the mutated trials that clearly beat all the unmutated ones, best first."""
        losses = self._breeder.evidence.losses
        parents = [losses(trial.id) for trial in trials if trial.origin in _UNMUTATED]
        if not parents and not self._is_random:
            return []
        mutated = sorted((trial for trial in trials if trial.origin not in _UNMUTATED), key=lambda trial: -trial.score)
        return [t for t in mutated if all(is_clearly_worse(own, losses(t.id), *Tuning.clone_lead) for own in parents)]
