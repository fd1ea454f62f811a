"""Decides which lineage trains next and for how long, from the journal and the budget alone.

So it resumes from any journal, and any number of workers can ask.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from avidity.search.auto.breeding import genome_of
from avidity.search.auto.lineage import Lineage, lineages_of
from avidity.search.auto.plan import TAIL, Plan
from avidity.search.auto.succession import Step, Succession
from avidity.search.delivery import seconds_to_close
from avidity.search.order import Inheritance, Order
from avidity.search.sizing import task_of
from avidity.search.trials import Trials
from avidity.spaces.augmentation import VIEWS
from avidity.spaces.macro import decode
from avidity.training.budget import Allowance
from avidity.workers.job import Job

_PROBE_IMAGES, _MOST_SCORED_IN_EVERY_VIEW = 1000, 1000
_FAILURES_TO_GIVE_UP = 3


class Schedule:
    def __init__(self, trials: Trials, plan: Plan, succession: Succession) -> None:
        self._trials, self._plan, self._succession, self._task = trials, plan, succession, task_of(trials.data)

    def next_order(self, running: Sequence[Order]) -> Order | None:
        """None when nothing more can be started."""
        trials, plan, lineages = self._trials, self._plan, lineages_of(self._trials)
        latest = trials.of_this_round[-_FAILURES_TO_GIVE_UP:]
        if len(latest) == _FAILURES_TO_GIVE_UP and not any(one.is_sound for one in latest):
            return None
        busy, rng = {order.lineage for order in running}, trials.rng(f"order {len(running)}")
        has_model = any(one.may_vote and one.is_sound for one in trials.of_this_round)
        left = self._share(trials.left, running)
        idle = [lineage for lineage in lineages if lineage.number not in busy]
        if unfinished := next((one for one in idle if one.trained and not one.trained[-1].is_annealed), None):
            return self._tail(unfinished, running) if left > 0 else None
        begun = busy.union(one.number for one in lineages if one.trained)
        unscored_folds = max(trials.data.folds_to_score - len(begun), 0)
        # What trunks have left over still buys a short turn, for a lone network or for a fold that must be scored.
        shortest = plan.turn / (2 if begun - busy and not unscored_folds else 8)
        if left <= shortest and (has_model or running):
            return None

        turns = max(round(left / plan.turn), math.ceil(unscored_folds / trials.worker.slots), 1)
        lineage = next((one for one in idle[::-1] if not one.trained or self._turns_for(one, turns) > 0), None)
        if lineage is None:
            # A lone turn is better spent on another member of the last lineage than on a founder without a rival.
            is_short = bool(idle) and not unscored_folds and turns < min(2, plan.lineage_turns)
            taken = busy.union(one.number for one in lineages)
            lineage = idle[-1] if is_short else Lineage.of(trials, next(n for n in count() if n not in taken))
        if probe := self.next_probe(lineage):
            return probe
        step = self._succession.step(lineage, self._turns_for(lineage, turns), rng)
        return self._order(lineage, step, turns, running)

    def next_probe(self, lineage: Lineage) -> Order | None:
        step = self._succession.probe(lineage)
        return self._job(lineage, step, Allowance(self._plan.probe_steps, "steps")) if step else None

    def _share(self, left: float, running: Sequence[Order]) -> float:
        """What one worker still has to spend."""
        trials = self._trials
        if trials.budget.unit == "seconds":
            return left - seconds_to_close(trials, self._plan.turns)
        return min(left / trials.worker.slots, left - sum(order.job.allowance.amount for order in running))

    def _turns_for(self, lineage: Lineage, turns: int) -> int:
        """How many of the turns that are left go to this lineage."""
        used = sum(one.turns for one in lineage.trained if one.is_annealed)
        total = used + turns
        # This lineage, and one for each later fold that must be scored.
        needed = math.ceil((self._trials.data.folds_to_score - lineage.number) / self._trials.worker.slots)
        return round(total / max(1, needed, round(total / self._plan.lineage_turns))) - used

    def _order(self, lineage: Lineage, step: Step, turns: int, running: Sequence[Order]) -> Order:
        trials, done = self._trials, self._trials.head_start
        amount, span = self._share(trials.budget.left(), running) * step.turns / (turns - done * step.turns), (0.0, 1.0)
        if step.inherits and step.parent and step.parent.origin != "probe" and amount < self._plan.turn / 2:
            # Too short to recover from the full learning rate.
            span = (1 - max(amount, 0) / self._plan.turn, 1.0)
        elif (
            self._plan.ends_on_all_images
            and not lineage.trained
            and not any(one.may_vote for one in trials.of_this_round)
        ):
            amount, span = amount * (1 - TAIL), (0.0, 1 - TAIL)
        return self._job(lineage, step, trials.budget.allow(amount * (1 - done)), span)

    def _tail(self, lineage: Lineage, running: Sequence[Order]) -> Order:
        parent, budget = lineage.trained[-1], self._trials.budget
        left = self._share(budget.left(), running)
        amount = left if left < self._plan.turn / 2 else TAIL * self._plan.turn
        step = Step("final", genome_of(parent), parent, parent.generation + 1, inherits=True, holds_out=False)
        return self._job(lineage, step, budget.allow(amount), (parent.recipe.span[1], 1.0))

    def _job(self, lineage: Lineage, step: Step, allowance: Allowance, span: tuple[float, float] = (0, 1)) -> Order:
        design, data = decode(step.genome, self._task), self._trials.data
        split = data.split(lineage.fold if step.holds_out else None, _PROBE_IMAGES if step.origin == "probe" else None)
        views = voting = VIEWS[design.augmentation.symmetry]
        if len(split.scoring) <= _MOST_SCORED_IN_EVERY_VIEW:
            views = VIEWS["dihedral" if design.architecture.input.is_square else "flips"]
        if design.architecture.poses > 1:
            # Of the other flips it could say nothing, having learned to tell turns apart.
            views = voting if len(voting) > 1 else VIEWS["mirror"]
        if step.origin != "probe" and not self._trials.limits.allow(design.architecture, voting):
            views = ("plain",)
        job = Job(design.architecture, replace(self._plan.recipe(design), span=span), split, allowance, views)
        if len(split.scoring):
            job = replace(job, distortions=self._succession.distortions_to_try(step, lineage))
        inheritance: Inheritance = "overlap" if step.inherits else "none"
        scorer = self._trials.objective.smooth_score
        order = Order(job, step.genome, step.origin, step.generation, step.parent, scorer, inheritance)
        return replace(order, lineage=lineage.number, teachers=step.teachers, turns=step.turns)
