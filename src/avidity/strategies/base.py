"""What every strategy is given, and what it must provide."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from avidity.budget import Budget
from avidity.data.training_set import TrainingSet
from avidity.engine import CostModel, Engine, History, Proposal, Trial
from avidity.ensemble.delivery import without_failures
from avidity.ensemble.limits import Limits
from avidity.models import Genome
from avidity.progress import Observer
from avidity.settings import Settings


@dataclass(frozen=True)
class Problem:
    """What a strategy knows before any trial: the data, its budget, what networks cost, and the user's limits."""

    data: TrainingSet
    budget: Budget
    costs: CostModel
    limits: Limits
    observer: Observer


@dataclass(frozen=True)
class SearchResult:
    """What a strategy returns when its budget is spent."""

    finalists: Sequence[Trial]
    """The trials that compete for the ensemble."""
    survivors: Sequence[Trial] = ()
    """The search's last population, best first. A later round can continue from their weights."""
    stopped_by: str | None = None
    """What ended the search: budget, plateau, evaluations or generations. None if there was no search."""
    weights: dict[int, float] | None = None
    """The finalists' weights by id, where the strategy fixes them. Otherwise held-out predictions decide."""


class Strategy:
    """A subclass overrides `propose` or, if it is written as a loop, `search`."""

    genomes: ClassVar[tuple[type[Genome], ...]] = ()
    """The types of genome that it can start from."""
    plan_type: ClassVar[Any] = None
    """The type that `make_plan` returns. The plan is saved, and a resumed round reads it back as this type."""
    keeps_genomes: ClassVar[bool] = True
    """Whether a later round starts from the last round's genomes, rather than sizing new ones to its budget."""

    def __init__(self, problem: Problem, settings: Settings, plan: Any, history: History) -> None:
        self.problem, self.settings, self.plan, self.history = problem, settings, plan, history

    @staticmethod
    def make_plan(problem: Problem, settings: Settings, starts: Sequence[Any], /) -> Any:
        """Make the decisions that must not change when a round is resumed, such as those that rest on timings."""

    @staticmethod
    def settings_to_keep(plan: Mapping[str, Any]) -> dict[str, Any]:
        """Return the settings that a later round must take over from this round's saved plan."""
        return {}

    def propose(self, running: Sequence[Proposal]) -> Proposal | None:
        """Return the next trial to run, or None. Decide only by the plan, the history and the budget that is left."""
        raise NotImplementedError

    def search(self, engine: Engine) -> SearchResult:
        list(engine.run_on_demand(self.propose))
        members = [trial for trial in self.history.this_round if trial.role in ("member", "refit")]
        return SearchResult(without_failures(members))
