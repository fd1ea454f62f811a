"""Evolves the large genes of the race's winner, before its lineages begin.

Each clone has one gene moved far, since a small change would be lost in the noise of training. All have about the same
work, train from scratch for the same time, and are scored on the same images. Inherited weights would favour the
parent's own genes, which are the only ones that they fit.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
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


class Evolution:
    """What the history already has is not trained again, so this stage can be resumed."""

    def __init__(self, problem: Problem, engine: Engine, race: Race, plan: Plan, settings: Settings) -> None:
        assert plan.entrant
        self._problem, self._engine, self._race, self._plan, self._entrant = problem, engine, race, plan, plan.entrant
        self._is_random, self._task = settings.search.method == "random", problem.data.task
        self._breeder = Breeder(problem, plan, engine.history, settings.augmentation)
        self._work = self._breeder.work(self._entrant.genome)

    def run(self) -> None:
        """Train the parent twice and each clone once, and then one child with the genes of all clear winners."""
        parent = self._entrant.genome
        if self._is_random:
            rngs = map(Random, range(Tuning.most_clones + 2))
            self._train([("newcomer", self._with(parent, parent.newcomer(rng).frame)) for rng in rngs])
            return
        clones = [self._with(parent, genes) for genes in parent.large_mutations()]
        clones = [clone for clone in clones if self._is_usable(clone)][: Tuning.most_clones]
        if clones:
            self._train([("founder", parent), ("sibling", parent), *(("clone", clone) for clone in clones)])
        if len(winners := self._winners()) > 1:
            genes = {name: gene for trial in reversed(winners) for name, gene in self._changes(trial).items()}
            self._train([("offspring", self._with(parent, genes))])

    def evolved_plan(self) -> Plan:
        """Return the plan, with the best clone's genes in its founders if it clearly beat the parent."""
        for best in self._winners():
            genes, plan = self._changes(best), self._plan
            founders = tuple(self._with(founder, genes, plan.work) for founder in plan.founders)
            if self._breeder.is_affordable(founders[0]):
                traits = express(genes, {name: founders[0].FRAME[name] for name in genes})
                changes = ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in traits.items())
                self._problem.observer.note(f"A mutation of {plan.title} did better, and is used: {changes}.")
                return replace(plan, founders=founders, first_parent=best.id)
        return self._plan

    def _trials(self) -> list[Trial]:
        searched = (trial for trial in self._engine.history.this_round if trial.role == "search")
        return [trial for trial in searched if trial.architecture.title == self._plan.title]

    def _winners(self) -> list[Trial]:
        """Return the children that clearly beat both trainings of the parent, best first."""
        losses, scored = self._breeder.evidence.losses, [trial for trial in self._trials() if not trial.failure]
        parents = [losses(trial.id) for trial in scored if trial.origin in ("founder", "sibling")]
        children = (trial for trial in scored if trial.origin not in ("founder", "sibling"))
        winners = (
            t for t in children if all(is_clearly_worse(own, losses(t.id), *Tuning.clone_lead) for own in parents)
        )
        return sorted(winners, key=lambda trial: losses(trial.id).mean())

    def _changes(self, trial: Trial) -> Genes:
        before = self._entrant.genome.frame
        return {
            name: gene for name, gene in genome_of(trial).frame.items() if name != "width" and gene != before.get(name)
        }

    def _with(self, genome: EvolvableGenome, genes: Genes, work: int | None = None) -> EvolvableGenome:
        """Return the genome with these genes, at the width whose work is nearest to `work`, or to the parent's."""
        count = len(genome.FRAME.get("width", ()))
        widths: list[Genes] = [{"width": (index + 0.5) / count} for index in range(count)] or [{}]
        copies = (replace(genome, frame={**genome.frame, **genes, **width}) for width in widths)
        return min(copies, key=lambda copy: abs(math.log(self._breeder.work(copy) / (work or self._work))))

    def _is_usable(self, clone: EvolvableGenome) -> bool:
        architecture, (least, most) = clone.decode(self._task).architecture, Tuning.work_range
        is_new = architecture != self._entrant.genome.decode(self._task).architecture
        return is_new and least <= self._breeder.work(clone) / self._work <= most

    def _train(self, births: Sequence[tuple[Origin, EvolvableGenome]]) -> None:
        budget, done = self._problem.budget, {(trial.origin, trial.architecture) for trial in self._trials()}
        # A stopped run may have been resumed with less time than the plan had.
        amount = min(self._entrant.clone, Tuning.clone_share * budget.amount)

        def proposal(origin: Origin, genome: EvolvableGenome) -> Proposal:
            self._problem.observer.phase(f"Trying large mutations of {self._plan.title}")
            parent = None if origin in ("founder", "newcomer") else self._trials()[0] if self._trials() else None
            short = self._race.short_trial(self._plan, self._breeder.adapted(genome, Random(0)), amount)
            generation = {"founder": 0, "newcomer": 0, "offspring": 2}.get(origin, 1)
            return replace(
                short, role="search", origin=origin, generation=generation, parent=parent, inheritance="none"
            )

        proposals = (proposal(*birth) for birth in births)
        list(self._engine.run(own for own in proposals if (own.origin, own.architecture) not in done))
