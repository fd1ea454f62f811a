"""`--strategy auto`: races kinds of network, tries pretrained backbones, and then evolves the winners' lineages."""

import math
from collections.abc import Sequence
from random import Random

from avidity.engine import Engine, Trial
from avidity.ensemble.delivery import without_failures
from avidity.models.design import EvolvableGenome
from avidity.models.trunk.genome import TrunkGenome
from avidity.strategies.auto.evolution import Evolution
from avidity.strategies.auto.plan import Plan, make_plan
from avidity.strategies.auto.race import Race
from avidity.strategies.auto.schedule import Schedule
from avidity.strategies.auto.sharing import SharedBudget
from avidity.strategies.auto.tuning import Tuning
from avidity.strategies.base import SearchResult, Strategy
from avidity.strategies.pretrained.stage import PretrainedStage
from avidity.strategies.pretrained.tuning import PretrainedTuning


class Auto(Strategy):
    genomes, plan_type, make_plan, keeps_genomes = (EvolvableGenome, TrunkGenome), Plan, staticmethod(make_plan), False
    plan: Plan

    def search(self, engine: Engine) -> SearchResult:
        problem, history = self.problem, self.history
        # The backbones download while the race and the probes train.
        stage = PretrainedStage(problem, engine, self.plan.trunks) if self.plan.trunks and not self._trained() else None
        list(engine.run_on_demand((race := Race(problem, self.plan, history, self.settings)).propose))
        plans, shares = zip(*race.winners(), strict=True)
        if stage and (self.settings.backbones or self._may_backbones_pay(engine, plans)):
            self._try_backbones(engine, stage, Schedule(problem, plans[0], history, self.settings))
        if evolves := bool(plans[0].entrant and plans[0].entrant.clone and self.settings.search.share != 0):
            evolution = Evolution(problem, engine, race, plans[0], self.settings)
            if not self._trained():
                evolution.run()
            plans = evolution.evolved_plan(), *plans[1:]

        # This is the same after a resume, unless the run is then given less time.
        whole = min(engine.left_before(next((t.id for t in self._trained()), len(history))), problem.budget.amount)
        if evolves:
            # The plans did not count on the clones' share.
            left = (whole * share / (plan.cycle * plan.cycles) for plan, share in zip(plans, shares, strict=True))
            plans = tuple(map(race.scaled, plans, left))
        schedules = (Schedule(problem, plan, history, self.settings) for plan in plans)
        shared = SharedBudget(problem, engine, {s: whole * share for s, share in zip(schedules, shares, strict=True)})
        if self.plan.entrant and len(plans) > 1:
            shared.train_unless_beaten()
        else:
            shared.train_all()
        finalists = self._finalists(plans[0], shared.beaten)
        if any(plan.searches for plan in plans):
            return SearchResult(finalists, shared.survivors(), "budget")
        return SearchResult(finalists)

    def _may_backbones_pay(self, engine: Engine, winners: Sequence[Plan]) -> bool:
        """Where an image network has clearly lost, the built-in backbones would too, unless they can read slices."""
        if self._reads_volumes(winners[0]):
            whole = engine.left_before(self.history.round.first_candidate)
            return whole >= self.problem.budget.price(*Tuning.least_for_backbones_on_volumes)
        return any(plan.title == self.plan.title for plan in winners)

    def _reads_volumes(self, plan: Plan) -> bool:
        return plan.founders[0].decode(self.problem.data.task).architecture.input.is_volume

    def _trained(self) -> list[Trial]:
        """Return the lineages' trials, other than probes and failures."""
        in_lineages = (trial for trial in self.history.this_round if trial.lineage is not None)
        return [trial for trial in in_lineages if trial.role != "probe" and not trial.failure]

    def _finalists(self, plan: Plan, beaten: Sequence[str]) -> list[Trial]:
        members = [trial for trial in self.history.this_round if trial.may_be_member]
        # Each kind starts with one vote, so a beaten kind's one network would weigh as much as all the winner's.
        finalists = [trial for trial in members if trial.architecture.title not in beaten] or members
        if plan.delivers_one and any(trial.role == "refit" for trial in finalists):
            # The refit has no held-out predictions of its own, so its ancestors and teachers would outweigh it.
            finalists = [trial for trial in finalists if trial.role == "refit" or trial.lineage is None]
        # A half-trained network is delivered only if no member has finished.
        from_scratch = [trial for trial in self.history.this_round if isinstance(trial.genome, EvolvableGenome)]
        from_scratch.sort(key=lambda trial: trial.score if trial.lineage is None else math.inf)
        return finalists or without_failures(from_scratch)[-1:]

    def _try_backbones(self, engine: Engine, stage: PretrainedStage, leader: Schedule) -> None:
        while probe := leader.probe():
            list(engine.run([probe]))
        breeder = leader.succession.breeder
        genome = breeder.adapted(self.plan.founders[0], Random(0), **PretrainedTuning.tuning_augmentation)
        rival = max(breeder.evidence.from_scratch(), key=lambda trial: trial.score, default=None)
        stage.run(rival, genome.decode(self.problem.data.task).augmentation, self._reads_volumes(leader.plan))
