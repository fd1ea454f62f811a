"""Decides which lineage of one kind of network trains next, and for how long, until its budget is spent.

It decides from the history and the budget alone. So it resumes from any journal, and any number of workers can ask.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from random import Random

from avidity.engine import History, Proposal, Trial
from avidity.ensemble.delivery import seconds_to_close
from avidity.settings import Settings
from avidity.strategies.auto.breeding import genome_of
from avidity.strategies.auto.lineage import Lineage, lineages_of
from avidity.strategies.auto.plan import Plan
from avidity.strategies.auto.succession import Succession
from avidity.strategies.auto.tuning import Tuning
from avidity.strategies.base import Problem
from avidity.task import Numbers


class Schedule:
    def __init__(self, problem: Problem, plan: Plan, history: History, settings: Settings) -> None:
        self.problem, self.plan, self.history = problem, plan, history
        self.succession = Succession(problem, plan, history, settings)
        self.reserve = 0.0
        """What it must leave of the budget, for the kinds of network that follow."""

    def probe(self) -> Proposal | None:
        """Propose the next probe, if one is due."""
        return self._announced(self.succession.probe(Lineage.of(self.history, self.plan.title, 0)))

    def propose(self, running: Sequence[Proposal]) -> Proposal | None:
        return self._announced(self._next(running))

    def propose_first(self, running: Sequence[Proposal]) -> Proposal | None:
        """Propose trials only until one of its lineages has a score."""
        has_score = any(lineage.scored for lineage in lineages_of(self.history, self.plan.title))
        return None if has_score else self.propose(running)

    def first_losses(self) -> Numbers | None:
        """Return the first network's loss on each image of the first fold, once it has trained."""
        scored = Lineage.of(self.history, self.plan.title, 0).scored
        return self.succession.breeder.evidence.losses(scored[0].id) if scored else None

    def spent(self) -> float:
        """Return how much of the budget its lineages have taken."""
        budget = self.problem.budget
        amounts = (budget.price(trial.steps, trial.seconds) for trial in self._trials() if trial.role != "probe")
        return sum(amounts) / budget.speed_up(self.problem.costs.workers)

    def _trials(self) -> list[Trial]:
        in_lineages = (trial for trial in self.history.this_round if trial.lineage is not None)
        return [trial for trial in in_lineages if trial.architecture.title == self.plan.title]

    def _next(self, running: Sequence[Proposal]) -> Proposal | None:
        plan, trials, lineages = self.plan, self.history.this_round, lineages_of(self.history, self.plan.title)
        own = self._trials()
        if sum(bool(trial.failure) for trial in own[-Tuning.failures_to_give_up :]) == Tuning.failures_to_give_up:
            return None
        busy, left = {proposal.lineage for proposal in running}, self._left(running)
        idle = [lineage for lineage in lineages if lineage.number not in busy]
        if unfinished := [lineage for lineage in idle if lineage.trained and lineage.trained[-1].role == "interim"]:
            return self._rest_of_schedule(unfinished[0], left) if left > 0 else None
        begun = busy.union(lineage.number for lineage in lineages if lineage.trained)
        unscored_folds = max(self.problem.data.folds_to_score - len(begun), 0)
        is_needed = not begun - busy or unscored_folds
        shortest = plan.cycle * (Tuning.shortest_needed if is_needed else Tuning.shortest_cycle)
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
        return self.succession.probe(lineage) or self._next_cycle(lineage, cycles, left, rng)

    def survivors(self) -> list[Trial]:
        """Return each lineage's best trials, those of the latest lineage first."""
        lineages = reversed(lineages_of(self.history, self.plan.title))
        return [trial for lineage in lineages for trial in self.succession.survivors(lineage)]

    def _left(self, running: Sequence[Proposal]) -> float:
        """Return what a free worker can still spend."""
        budget, allowances = self.problem.budget, [proposal.allowance for proposal in running if proposal.allowance]
        closing = budget.price(seconds=lambda: seconds_to_close(self.history, self.problem.data, self.plan.cycles))
        without_reserve = replace(budget, amount=budget.amount - self.reserve)
        return without_reserve.for_one_worker(self.problem.costs.workers, allowances) - closing

    def _cycles_for(self, lineage: Lineage, cycles: int) -> int:
        """Return how many of the cycles that are left go to this lineage."""
        used = sum(trial.turns for trial in lineage.trained if trial.may_be_member)
        # This lineage is needed, and one for each later fold that must be scored.
        needed = math.ceil((self.problem.data.folds_to_score - lineage.number) / self.problem.costs.workers)
        return round((used + cycles) / max(1, needed, round((used + cycles) / self.plan.lineage_cycles))) - used

    def _next_cycle(self, lineage: Lineage, cycles: int, left: float, rng: Random) -> Proposal:
        proposal, plan = self.succession.next(lineage, self._cycles_for(lineage, cycles), rng), self.plan
        amount, parent = left * proposal.cycles / cycles, proposal.parent
        continues = proposal.inheritance != "none" and parent and parent.role not in ("probe", "race", "search")
        if continues and amount < plan.cycle / 2:
            # So short a cycle could not recover from the full learning rate.
            return self._scheduled(proposal, amount, (1 - max(amount, 0) / plan.cycle, 1.0))
        members = (trial.architecture for trial in self.history.this_round if trial.may_be_member)
        has_member = any(member.kind == "trunk" or member.title == plan.title for member in members)
        if plan.ends_on_all_images and not (lineage.trained or has_member):
            scored_at = 1 - Tuning.tail_share
            return self._scheduled(replace(proposal, role="interim"), amount * scored_at, (0.0, scored_at))
        return self._scheduled(proposal, amount, (0.0, 1.0))

    def _rest_of_schedule(self, lineage: Lineage, left: float) -> Proposal:
        """Propose that a lone network, which has now been scored, finishes its schedule on all images."""
        parent, cycle = lineage.trained[-1], self.plan.cycle
        amount = left if left < cycle / 2 else Tuning.tail_share * cycle
        refit = self.succession.proposal(lineage, "final", genome_of(parent), parent, parent.generation + 1, "refit")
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
