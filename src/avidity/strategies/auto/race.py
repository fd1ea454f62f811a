"""Finds the right kind of network for the data, by a race in heats (successive halving).

In the first heat a small network of each kind trains for the same time. In the second, the better half continue from
their weights. A third heat follows if the leaders have barely begun to learn. The winner's lineages then get the
budget, and share it with a runner-up that is not clearly worse.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from random import Random

import numpy as np

from avidity.data.training_set import Split
from avidity.engine import History, Proposal, Trial
from avidity.models.design import EvolvableGenome
from avidity.settings import Settings
from avidity.strategies.auto.breeding import Breeder, genome_of
from avidity.strategies.auto.entrants import second_heat_entrants
from avidity.strategies.auto.evidence import Evidence, is_clearly_worse
from avidity.strategies.auto.lineage import Lineage
from avidity.strategies.auto.plan import Plan
from avidity.strategies.auto.succession import Succession
from avidity.strategies.auto.tuning import Tuning
from avidity.strategies.base import Problem
from avidity.strategies.splits import search_split
from avidity.task import Numbers


class Race:
    """Proposes the heats' trials, and reads the result from the history."""

    def __init__(self, problem: Problem, plan: Plan, history: History, settings: Settings) -> None:
        self._problem, self._history, self._settings, self._first = problem, history, settings, plan
        self._plans = {own.title: own for own in (plan, *plan.rivals)}
        self._evidence = Evidence(history, problem.data, settings.augmentation, plan.title)

    def propose(self, running: Sequence[Proposal]) -> Proposal | None:
        started: list[Proposal | Trial] = [*running, *self._trials()]
        begun = {(own.architecture.title, own.generation) for own in started}
        if waiting := [plan for plan in self._plans.values() if plan.entrant and (plan.title, 0) not in begun]:
            return self._proposal(waiting[0], None)
        for heat, advancing in enumerate((self._better_half, self._undecided)):
            if any(proposal.generation == heat for proposal in running):
                return None
            for parent in advancing(self._heat(heat)):
                if (parent.architecture.title, heat + 1) not in begun:
                    return self._proposal(self._plans[parent.architecture.title], parent)
        return None

    def winners(self) -> list[tuple[Plan, float]]:
        """Return the plans to carry out, best first, each with its share of the budget that is left."""
        if not self._first.entrant:
            return [(plan, 1 / len(self._plans)) for plan in self._plans.values()]
        leaders = self._leaders(self._heat(2) or self._heat(1) or self._heat(0))
        best, *runner_up = [self._plans[trial.architecture.title] for trial in leaders] or [self._first]
        # Only the chain gets time without having shown that it can learn the task at all.
        is_promising = runner_up and (runner_up[0] is self._first or not self._has_barely_started(leaders[1]))
        if not is_promising or best.delivers_one:
            return [(best, 1.0)]
        shares = (best, 1 - Tuning.runner_up_share), (runner_up[0], Tuning.runner_up_share)
        return [(self.scaled(plan, share), share) for plan, share in shares]

    def short_trial(self, plan: Plan, genome: EvolvableGenome, amount: float, parent: Trial | None = None) -> Proposal:
        """Propose to train a network of an entrant's size for that amount, and to score it on the race's images."""
        assert plan.entrant
        rate = self._settings.training.learning_rate or Tuning.race_rate
        plan = replace(plan, batch_size=plan.entrant.batch_size, learning_rates=(rate, rate))
        succession, heat = (
            Succession(self._problem, plan, self._history, self._settings),
            parent.generation + 1 if parent else 0,
        )
        proposal = succession.proposal(Lineage(0), "probe", genome, parent, heat, "race")
        # Testing flips and distortions costs time, and says little until a network has learned something.
        proposal = proposal if parent else replace(proposal, views=proposal.trained_views, distortions=())
        return replace(proposal, split=self._split, allowance=self._problem.budget.allow(amount), lineage=None)

    def _leaders(self, heat: Sequence[Trial]) -> list[Trial]:
        """Return the heat's winner, and a runner-up if one is not clearly worse."""
        losses = {trial.id: self._projected_losses(trial) for trial in heat}
        ranked = sorted(heat, key=lambda trial: losses[trial.id].mean())
        close = [trial for trial in ranked[1:] if not _is_clearly_worse(losses[trial.id], losses[ranked[0].id])]
        # The first kind is the chain. It is slow to start, yet the safest choice, so only clear evidence drops it.
        close.sort(key=lambda trial: trial.architecture.title != self._first.title)
        return ranked[:1] + close[:1]

    def _undecided(self, second_heat: Sequence[Trial]) -> list[Trial]:
        """Return the two leaders if they tie only because neither has learned much yet."""
        leaders = self._leaders(second_heat)
        return leaders if len(leaders) == 2 and self._has_barely_started(leaders[0]) else []

    def _has_barely_started(self, trial: Trial) -> bool:
        data = self._problem.data
        guessing = data.target.score_of_guessing(data.labels[self._split.scoring])
        return trial.score - guessing < Tuning.barely_started * (1 - guessing)

    def scaled(self, plan: Plan, share: float) -> Plan:
        """Return the plan for that share of its budget. If that buys one cycle, its end trains on all images."""
        has_one_lineage = self._problem.data.folds_to_score * self._problem.costs.workers == 1
        if round(share * plan.cycles) > 1 or not has_one_lineage:
            return plan
        return replace(plan, cycle=share * plan.cycles * plan.cycle, cycles=1, ends_on_all_images=plan.refit_share > 0)

    def _trials(self) -> list[Trial]:
        return [trial for trial in self._history.this_round if trial.role == "race"]

    def _heat(self, number: int) -> list[Trial]:
        return [trial for trial in self._trials() if trial.generation == number and not trial.failure]

    def _better_half(self, first_heat: Sequence[Trial]) -> list[Trial]:
        """Return the better half. The next entrant and the chain join it, unless they are clearly worse than it all."""
        losses, ranked = self._evidence.losses, sorted(first_heat, key=lambda trial: -trial.score)
        best, rest = ranked[: (count := second_heat_entrants(len(self._plans)))], ranked[count:]
        rest = rest[:1] + [trial for trial in rest[1:] if trial.architecture.title == self._first.title]
        return best + [trial for trial in rest if not _is_clearly_worse(losses(trial.id), losses(best[-1].id))]

    def _projected_losses(self, trial: Trial) -> Numbers:
        """Return each image's loss, lowered again as the last heat lowered it. Cheap models soon stop gaining."""
        losses = self._evidence.losses(trial.id)
        before = losses if trial.parent is None else self._evidence.losses(trial.parent)
        return losses * np.clip(losses.mean() / max(before.mean(), 1e-9), Tuning.steepest_projection, 1)

    def _proposal(self, plan: Plan, parent: Trial | None) -> Proposal:
        entrant = plan.entrant
        assert entrant
        self._problem.observer.phase(f"Trying {plan.title}")
        # A stopped run may have been resumed with less time than the plan had.
        heat = min(entrant.heat, Tuning.heat_share * self._problem.budget.amount)
        if parent:
            return self.short_trial(plan, genome_of(parent), heat * Tuning.second_heat, parent)
        breeder = Breeder(self._problem, plan, self._history, self._settings.augmentation)
        return self.short_trial(plan, breeder.adapted(entrant.genome, Random(0), poses=False), heat)

    @cached_property
    def _split(self) -> Split:
        """The race neither trains nor chooses on the first fold, so the winner can inherit, and be scored there."""
        data = self._problem.data
        return search_split(data, True, min(Tuning.race_validation, Tuning.most_scored / len(data.split(0).training)))


def _is_clearly_worse(losses: Numbers, others: Numbers) -> bool:
    return is_clearly_worse(losses, others, *Tuning.clearly_worse)
