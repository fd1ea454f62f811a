"""`--strategy immunes`, `random` and `ga`: search by partial training, then train the best networks in full."""

from collections.abc import Mapping
from typing import Any

from avidity.engine import Engine, Trial
from avidity.ensemble.delivery import without_failures
from avidity.errors import AvidityError
from avidity.models.graph.genome import GraphGenome
from avidity.strategies.base import SearchResult, Strategy
from avidity.strategies.immunes.algorithms import ALGORITHMS
from avidity.strategies.immunes.partial_training import PartialTraining
from avidity.strategies.immunes.plan import Plan, make_plan
from avidity.strategies.papers import announce, train_members


class Immunes(Strategy):
    genomes, plan_type, make_plan = (GraphGenome,), Plan, staticmethod(make_plan)
    plan: Plan

    @staticmethod
    def settings_to_keep(plan: Mapping[str, Any]) -> dict[str, Any]:
        """A later search may not score on more images than this one did, since the survivors trained on the rest."""
        return {"immunes": {"partial": {"validation_share": plan["settings"]["partial"]["validation_share"]}}}

    def search(self, engine: Engine) -> SearchResult:
        plan, final, observer, name = self.plan, self.plan.settings.final, self.problem.observer, self.settings.strategy
        stops_early = plan.settings.stop_on_plateau and name != "random"
        end = "the paper's stopping rule" if stops_early else "immunes.max_evaluations"
        announce(observer, "immunes", plan.scaled, plan.estimated_seconds, end if plan.search else "its last epoch")
        evaluator, survivors, stopped_by = PartialTraining(self.problem, plan, engine), list[Trial](), None
        if plan.search:
            observer.phase("Searching")
            if not (survivors := [self.history[best.id] for best in ALGORITHMS[name](evaluator, plan.starts)]):
                raise AvidityError(
                    "No network of this space fits the budget. Give more time, or lower immunes.stem_width."
                )
            stopped_by = "evaluations" if evaluator.is_spent() else "plateau"
            stopped_by = "budget" if evaluator.is_out_of_budget() else stopped_by
        if self.settings.search.final_training:
            proposals = [evaluator.proposal(parent.genome, "final", parent) for parent in survivors[: final.members]]
            starts = plan.starts[: final.members]
            proposals = proposals or [evaluator.proposal(genome, "final", None) for genome in starts]
            members = train_members(self.problem, engine, proposals, final.epochs)
        else:
            members = without_failures(survivors[: final.members])
        return SearchResult(members, survivors, stopped_by, {member.id: self._affinity(member) for member in members})

    def _affinity(self, member: Trial) -> float:
        """Return the score that the member's genome had in the search, or 1 if there was no search."""
        searched = member.parent if member.role == "member" else member.id
        return 1.0 if searched is None else max(self.history[searched].score, 1e-6)
