"""`--strategy auto`: decides which lineage trains next and for how long, until the budget is spent.

It decides from the history and the budget alone. So it resumes from any journal, and any number of workers can ask.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import count
from random import Random

from avidity.budget import Allowance
from avidity.engine import Engine, Proposal, SearchState, Trial
from avidity.ensemble.delivery import seconds_to_close, without_failures
from avidity.models.chain.architecture import Chain
from avidity.models.chain.genome import decode
from avidity.strategies.auto.breeding import Breeder, genome_of
from avidity.strategies.auto.harms import open_distortions
from avidity.strategies.auto.lineage import Lineage, lineages_of
from avidity.strategies.auto.plan import Plan, make_plan
from avidity.strategies.auto.succession import Succession, Successor
from avidity.strategies.auto.tuning import Tuning
from avidity.strategies.base import SearchResult, Strategy
from avidity.strategies.clonal import mean_score
from avidity.strategies.pretrained.stage import PretrainedStage
from avidity.strategies.pretrained.tuning import PretrainedTuning
from avidity.task import VIEWS


class Auto(Strategy):
    families, plan_type, make_plan, keeps_genomes = ("chain", "trunk"), Plan, staticmethod(make_plan), False
    plan: Plan

    @cached_property
    def _succession(self) -> Succession:
        breeder = Breeder(self.problem, self.plan, self.history, self.settings.augmentation)
        return Succession(
            self.problem, self.plan, self.history, breeder, self.settings.search, self.settings.ensemble.distil
        )

    def search(self, engine: Engine) -> SearchResult:
        plan, history = self.plan, self.history
        if plan.trunks and not any(lineage.trained for lineage in lineages_of(history)):
            self._try_backbones(engine)
        for trial in engine.run_on_demand(self.propose):
            if trial.is_from_search and (best := self._survivors()):
                self.problem.observer.scores(trial.generation, best[0].score, mean_score(best))
                state = SearchState(trial.generation + 1, tuple(survivor.id for survivor in best))
                engine.save_search(state, (living.id for living in history.this_round))

        finalists = [trial for trial in history.this_round if trial.may_be_member]
        if plan.delivers_one and any(trial.role == "refit" for trial in finalists):
            # The refit has no held-out predictions of its own, so its ancestors and teachers would outweigh it.
            finalists = [trial for trial in finalists if trial.role == "refit" or trial.lineage is None]
        # A half-trained network must do only where the time or the memory ran out first.
        finalists = (
            finalists or without_failures([trial for trial in history.this_round if trial.lineage is not None])[-1:]
        )
        return SearchResult(finalists, self._survivors(), "budget") if plan.searches else SearchResult(finalists)

    def propose(self, running: Sequence[Proposal]) -> Proposal | None:
        plan, trials, lineages = self.plan, self.history.this_round, lineages_of(self.history)
        if sum(bool(trial.failure) for trial in trials[-Tuning.failures_to_give_up :]) == Tuning.failures_to_give_up:
            return None
        busy, left = {proposal.lineage for proposal in running}, self._left(running)
        idle = [lineage for lineage in lineages if lineage.number not in busy]
        if unfinished := next(
            (lineage for lineage in idle if lineage.trained and lineage.trained[-1].role == "interim"), None
        ):
            return self._rest_of_schedule(unfinished, left) if left > 0 else None
        begun = busy.union(lineage.number for lineage in lineages if lineage.trained)
        unscored_folds = max(self.problem.data.folds_to_score - len(begun), 0)
        shortest = plan.cycle * Tuning.shortest_cycles[not begun - busy or unscored_folds > 0]
        if left <= shortest and (running or any(trial.may_be_member for trial in trials)):
            return None

        cycles = max(round(left / plan.cycle), math.ceil(unscored_folds / self.problem.costs.workers), 1)
        lineage = next((last for last in idle[::-1] if not last.trained or self._cycles_for(last, cycles) > 0), None)
        if lineage is None:
            # A single cycle is better spent on another member of the last lineage than on a founder without a rival.
            is_short = bool(idle) and not unscored_folds and cycles < min(2, plan.lineage_cycles)
            taken = busy.union(lineage.number for lineage in lineages)
            lineage = idle[-1] if is_short else Lineage(next(number for number in count() if number not in taken))
        return self._probe(lineage) or self._next_cycle(
            lineage, cycles, left, self.history.rng(f"order {len(running)}")
        )

    def _try_backbones(self, engine: Engine) -> None:
        # The backbones download while the probes train.
        stage = PretrainedStage(self.problem, engine, self.plan.trunks)
        while probe := self._probe(Lineage.of(self.history, 0)):
            list(engine.run([probe]))
        breeder = self._succession.breeder
        genome = breeder.adapted(self.plan.founders[0], Random(0), **PretrainedTuning.tuning_augmentation)
        rival = max(breeder.evidence.from_scratch(), key=lambda trial: trial.score, default=None)
        stage.run(rival, decode(genome, self.problem.data.task).augmentation)

    def _survivors(self) -> list[Trial]:
        """Return each lineage's best trials, those of the latest lineage first."""
        return [
            trial for lineage in reversed(lineages_of(self.history)) for trial in self._succession.survivors(lineage)
        ]

    def _left(self, running: Sequence[Proposal]) -> float:
        """Return what a free worker can still spend."""
        budget, allowances = self.problem.budget, [proposal.allowance for proposal in running if proposal.allowance]
        closing = budget.price(seconds=lambda: seconds_to_close(self.history, self.problem.data, self.plan.cycles))
        return budget.for_one_worker(self.problem.costs.workers, allowances) - closing

    def _cycles_for(self, lineage: Lineage, cycles: int) -> int:
        """Return how many of the cycles that are left go to this lineage."""
        used = sum(trial.turns for trial in lineage.trained if trial.may_be_member)
        # This lineage is needed, and one for each later fold that must be scored.
        needed = math.ceil((self.problem.data.folds_to_score - lineage.number) / self.problem.costs.workers)
        return round((used + cycles) / max(1, needed, round((used + cycles) / self.plan.lineage_cycles))) - used

    def _probe(self, lineage: Lineage) -> Proposal | None:
        successor = self._succession.probe(lineage)
        return self._proposal(lineage, successor, Allowance(steps=self.plan.probe_steps)) if successor else None

    def _next_cycle(self, lineage: Lineage, cycles: int, left: float, rng: Random) -> Proposal:
        successor, plan = self._succession.next(lineage, self._cycles_for(lineage, cycles), rng), self.plan
        amount, span = left * successor.cycles / cycles, (0.0, 1.0)
        if successor.inherits and successor.parent and successor.parent.role != "probe" and amount < plan.cycle / 2:
            # So short a cycle could not recover from the full learning rate.
            span = (1 - max(amount, 0) / plan.cycle, 1.0)
        elif (
            plan.ends_on_all_images
            and not lineage.trained
            and not any(t.may_be_member for t in self.history.this_round)
        ):
            successor, span = replace(successor, role="interim"), (0.0, 1 - Tuning.tail[0])
            amount *= span[1]
        return self._proposal(lineage, successor, self.problem.budget.allow(amount), span)

    def _rest_of_schedule(self, lineage: Lineage, left: float) -> Proposal:
        """Propose that a lone network, which has now been scored, finishes its schedule on all images."""
        parent, amount = lineage.trained[-1], left if left < self.plan.cycle / 2 else Tuning.tail[0] * self.plan.cycle
        successor = Successor("final", genome_of(parent), parent, parent.generation + 1, inherits=True, role="refit")
        return self._proposal(lineage, successor, self.problem.budget.allow(amount), (parent.recipe.span[1], 1.0))

    def _proposal(
        self, lineage: Lineage, successor: Successor, allowance: Allowance, span: tuple[float, float] = (0, 1)
    ) -> Proposal:
        data, role = self.problem.data, successor.role
        design = decode(successor.genome, data.task)
        split = data.split(
            None if role == "refit" else lineage.fold(data), Tuning.most_scored if role == "probe" else None
        )
        views = trained_views = VIEWS[design.augmentation.symmetry]
        if design.architecture.poses > 1:
            # It learns to tell rotations apart, so its predictions for the other flips would say nothing of them.
            views = trained_views if len(trained_views) > 1 else VIEWS["mirror"]
        elif len(split.scoring) <= Tuning.most_scored:
            views = VIEWS[design.architecture.input.largest_symmetry]
        if role != "probe" and not self.problem.limits.allow(design.architecture, trained_views):
            views = ("plain",)
        # A probe may have learned too little to show a distortion's harm, so the first founder tries them too.
        is_test = role == "probe" or (not lineage.number and not lineage.trained and self.plan.cycles > 1)
        distortions = [
            kind for kind in open_distortions(self.settings.augmentation) if getattr(design.augmentation, kind)
        ]
        self.problem.observer.phase(_describe(successor, design.architecture))
        return Proposal(
            *(successor.genome, design.architecture, replace(self.plan.recipe(design), span=span), split, allowance),
            *(role, successor.origin, successor.generation, successor.parent),
            inheritance="overlap" if successor.inherits else "none",
            smooth_score=True,
            views=views,
            distortions=tuple(distortions) if is_test and len(split.scoring) else (),
            teachers=successor.teachers,
            lineage=lineage.number,
            cycles=successor.cycles,
        )


def _describe(successor: Successor, architecture: Chain) -> str:
    if successor.role == "probe":
        return (
            "Trying tiles at the images' own scale"
            if architecture.input.tiles
            else "Trying which flips and distortions keep the label"
        )
    network = "a mutated network" if successor.origin in ("clone", "growth") else "a network"
    return f"Training {network} " + ("on all images" if successor.role == "refit" else "with one fold held out")
