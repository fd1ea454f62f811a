"""Trains the lineages of one or more kinds of network, each within its part of the budget."""

from collections.abc import Callable, Mapping, Sequence

from avidity.engine import Engine, Proposal, SearchState, Trial
from avidity.strategies.auto.evidence import is_clearly_worse
from avidity.strategies.auto.schedule import Schedule
from avidity.strategies.auto.tuning import Tuning
from avidity.strategies.base import Problem
from avidity.strategies.clonal import mean_score


class SharedBudget:
    """It decides from the history alone, so it can be resumed."""

    def __init__(self, problem: Problem, engine: Engine, amounts: Mapping[Schedule, float]) -> None:
        self._problem, self._engine, self._amounts = problem, engine, amounts
        self.beaten: list[str] = []
        """The titles of the kinds that were stopped after their first network."""

    def train_all(self) -> None:
        self._train_in_turn(list(self._amounts))

    def train_unless_beaten(self) -> None:
        """Train the first network of each kind, and go on only with the kinds that are not clearly worse there.

        A tie in a race of seconds often ends once the networks have their full size and length of training.
        """
        for schedule in self._amounts:
            self._train(schedule, schedule.propose_first, [other for other in self._amounts if other is not schedule])
        losses = [found for schedule in self._amounts if (found := schedule.first_losses()) is not None]

        def is_beaten(schedule: Schedule) -> bool:
            # A lone network has not quite finished its schedule, and the rest of that costs little.
            own = None if schedule.plan.ends_on_all_images else schedule.first_losses()
            return own is not None and any(is_clearly_worse(own, other, *Tuning.clearly_worse) for other in losses)

        self.beaten = [schedule.plan.title for schedule in self._amounts if is_beaten(schedule)]
        self._train_in_turn([schedule for schedule in self._amounts if schedule.plan.title not in self.beaten])

    def survivors(self) -> list[Trial]:
        return [trial for schedule in self._amounts for trial in schedule.survivors()]

    def _train_in_turn(self, schedules: Sequence[Schedule]) -> None:
        for index, schedule in enumerate(schedules):
            self._train(schedule, schedule.propose, schedules[index + 1 :])

    def _train(
        self, schedule: Schedule, propose: Callable[[Sequence[Proposal]], Proposal | None], waiting: Sequence[Schedule]
    ) -> None:
        schedule.reserve = sum(max(self._amounts[other] - other.spent(), 0) for other in waiting)
        for trial in self._engine.run_on_demand(propose):
            if trial.is_from_search and (best := self.survivors()):
                self._problem.observer.scores(trial.generation, best[0].score, mean_score(best))
                state = SearchState(trial.generation + 1, tuple(survivor.id for survivor in best))
                self._engine.save_search(state, (living.id for living in self._engine.history.this_round))
