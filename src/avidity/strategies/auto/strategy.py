"""`--strategy auto`: decides which lineage trains next and for how long, until the budget is spent.

It decides from the history and the budget alone. So it resumes from any journal, and any number of workers can ask.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import count
from random import Random

from avidity.engine import Engine, Proposal, SearchState, Trial
from avidity.ensemble.delivery import seconds_to_close, without_failures
from avidity.models.chain.genome import decode
from avidity.strategies.auto.breeding import genome_of
from avidity.strategies.auto.lineage import Lineage, lineages_of
from avidity.strategies.auto.plan import Plan, make_plan
from avidity.strategies.auto.succession import Succession
from avidity.strategies.auto.tuning import Tuning
from avidity.strategies.base import SearchResult, Strategy
from avidity.strategies.clonal import mean_score
from avidity.strategies.pretrained.stage import PretrainedStage
from avidity.strategies.pretrained.tuning import PretrainedTuning


class Auto(Strategy):
    families, plan_type, make_plan, keeps_genomes = ("chain", "trunk"), Plan, staticmethod(make_plan), False
    plan: Plan

    @cached_property
    def _succession(self) -> Succession:
        return Succession(self.problem, self.plan, self.history, self.settings)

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
        # A half-trained network is delivered only if no member has finished.
        from_scratch = [trial for trial in history.this_round if trial.lineage is not None]
        finalists = finalists or without_failures(from_scratch)[-1:]
        return SearchResult(finalists, self._survivors(), "budget") if plan.searches else SearchResult(finalists)

    def propose(self, running: Sequence[Proposal]) -> Proposal | None:
        return self._announced(self._next(running))

    def _next(self, running: Sequence[Proposal]) -> Proposal | None:
        plan, trials, lineages = self.plan, self.history.this_round, lineages_of(self.history)
        if sum(bool(trial.failure) for trial in trials[-Tuning.failures_to_give_up :]) == Tuning.failures_to_give_up:
            return None
        busy, left = {proposal.lineage for proposal in running}, self._left(running)
        idle = [lineage for lineage in lineages if lineage.number not in busy]
        if unfinished := [lineage for lineage in idle if lineage.trained and lineage.trained[-1].role == "interim"]:
            return self._rest_of_schedule(unfinished[0], left) if left > 0 else None
        begun = busy.union(lineage.number for lineage in lineages if lineage.trained)
        unscored_folds = max(self.problem.data.folds_to_score - len(begun), 0)
        shortest = plan.cycle * (
            Tuning.shortest_cycle if begun - busy and not unscored_folds else Tuning.shortest_needed
        )
        if left <= shortest and (running or any(trial.may_be_member for trial in trials)):
            return None

        cycles = max(round(left / plan.cycle), math.ceil(unscored_folds / self.problem.costs.workers), 1)
        lineage = next((last for last in idle[::-1] if not last.trained or self._cycles_for(last, cycles) > 0), None)
        if lineage is None:
            # With one cycle left, extend the last lineage. A new founder would be too weak on its own.
            is_short = bool(idle) and not unscored_folds and cycles < min(2, plan.lineage_cycles)
            taken = busy.union(lineage.number for lineage in lineages)
            lineage = idle[-1] if is_short else Lineage(next(number for number in count() if number not in taken))
        rng = self.history.rng(f"order {len(running)}")
        return self._succession.probe(lineage) or self._next_cycle(lineage, cycles, left, rng)

    def _try_backbones(self, engine: Engine) -> None:
        # The backbones download while the probes train.
        stage = PretrainedStage(self.problem, engine, self.plan.trunks)
        while probe := self._announced(self._succession.probe(Lineage.of(self.history, 0))):
            list(engine.run([probe]))
        breeder = self._succession.breeder
        genome = breeder.adapted(self.plan.founders[0], Random(0), **PretrainedTuning.tuning_augmentation)
        rival = max(breeder.evidence.from_scratch(), key=lambda trial: trial.score, default=None)
        stage.run(rival, decode(genome, self.problem.data.task).augmentation)

    def _survivors(self) -> list[Trial]:
        """Return each lineage's best trials, those of the latest lineage first."""
        lineages = reversed(lineages_of(self.history))
        return [trial for lineage in lineages for trial in self._succession.survivors(lineage)]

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

    def _next_cycle(self, lineage: Lineage, cycles: int, left: float, rng: Random) -> Proposal:
        proposal, plan = self._succession.next(lineage, self._cycles_for(lineage, cycles), rng), self.plan
        amount, parent = left * proposal.cycles / cycles, proposal.parent
        if proposal.inheritance != "none" and parent and parent.role != "probe" and amount < plan.cycle / 2:
            # So short a cycle could not recover from the full learning rate.
            return self._scheduled(proposal, amount, (1 - max(amount, 0) / plan.cycle, 1.0))
        has_member = any(trial.may_be_member for trial in self.history.this_round)
        if plan.ends_on_all_images and not (lineage.trained or has_member):
            scored_at = 1 - Tuning.tail_share
            return self._scheduled(replace(proposal, role="interim"), amount * scored_at, (0.0, scored_at))
        return self._scheduled(proposal, amount, (0.0, 1.0))

    def _rest_of_schedule(self, lineage: Lineage, left: float) -> Proposal:
        """Propose that a lone network, which has now been scored, finishes its schedule on all images."""
        parent, amount = (
            lineage.trained[-1],
            left if left < self.plan.cycle / 2 else Tuning.tail_share * self.plan.cycle,
        )
        refit = self._succession.proposal(lineage, "final", genome_of(parent), parent, parent.generation + 1, "refit")
        return self._scheduled(refit, amount, (parent.recipe.span[1], 1.0))

    def _scheduled(self, proposal: Proposal, amount: float, span: tuple[float, float]) -> Proposal:
        """Give the proposal that amount of the budget, for that span of the learning-rate schedule."""
        recipe = replace(proposal.recipe, span=span)
        return replace(proposal, allowance=self.problem.budget.allow(amount), recipe=recipe)

    def _announced(self, proposal: Proposal | None) -> Proposal | None:
        if proposal and proposal.role == "probe":
            tiles = "Trying tiles at the images' own scale" * bool(proposal.architecture.input.tiles)
            self.problem.observer.phase(tiles or "Trying which flips and distortions keep the label")
        elif proposal:
            network = "a mutated network" if proposal.origin in ("clone", "growth") else "a network"
            images = "on all images" if proposal.role == "refit" else "with one fold held out"
            self.problem.observer.phase(f"Training {network} {images}")
        return proposal
