"""`--strategy si-enas`: evolve cells on shared weights, and then train the best in full."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from avidity.engine import Engine, Proposal, Trial
from avidity.ensemble.delivery import without_failures
from avidity.models.cells.genome import CellGenome, Cells, decode_cells
from avidity.strategies.base import SearchResult, Strategy
from avidity.strategies.papers import announce, train_members, with_mirrored_view
from avidity.strategies.si_enas.evaluator.store import StoreEvaluator
from avidity.strategies.si_enas.evolution import evolve, initial_population
from avidity.strategies.si_enas.plan import Plan, make_plan
from avidity.strategies.splits import final_split


class SiEnas(Strategy):
    genomes, plan_type, make_plan = (CellGenome,), Plan, staticmethod(make_plan)
    plan: Plan

    @staticmethod
    def settings_to_keep(plan: Mapping[str, Any]) -> dict[str, Any]:
        """A later search may not score on more images than this one did, since the survivors trained on the rest."""
        return {"si_enas": {"validation_share": plan["settings"]["validation_share"]}}

    def search(self, engine: Engine) -> SearchResult:
        plan, used, observer = self.plan, self.plan.settings, self.problem.observer
        announce(observer, "si_enas", plan.scaled, plan.estimated_seconds, "its last epoch")
        rng = self.history.rng("founders", self.history.round.first_candidate)
        founders = initial_population(plan.starts, used, rng)
        best, survivors, stopped_by = self._best_allowed(plan.starts or founders), list[Trial](), None
        if plan.search:
            observer.phase("Searching")
            evaluator = engine.evaluator(StoreEvaluator, plan, founders, self.problem)
            best = self._best_allowed(list(dict.fromkeys(evolve(evaluator.population, evaluator, used))))
            survivors = list(map(evaluator.cut_out, best))
            stopped_by = "budget" if evaluator.state.generation < self.settings.si_enas.generations else "generations"
            del evaluator  # Its store is several times the size of a network.
        if self.settings.search.final_training:
            proposals = [self._final(cells, parent) for cells, parent in zip_longest(best, survivors)]
            members = train_members(self.problem, engine, proposals, used.final.epochs)
        else:
            members = without_failures(survivors)
        return SearchResult(members, survivors, stopped_by, {member.id: 1 for member in members})

    def _best_allowed(self, ranked: Sequence[Cells]) -> Sequence[Cells]:
        """Return the first few that keep the user's limits or, if none does, the first few of all."""
        stacks = {cells: decode_cells(self.plan.genome(cells), self.problem.data.task) for cells in ranked}
        allowed = [cells for cells in ranked if self.problem.limits.allow(stacks[cells])]
        return (allowed or ranked)[: self.plan.settings.final.members]

    def _final(self, cells: Cells, parent: Trial | None) -> Proposal:
        genome, data, used = self.plan.genome(cells), self.problem.data, self.plan.settings
        stack, split = decode_cells(genome, data.task), final_split(data, used.hold_out)
        proposal = with_mirrored_view(Proposal(genome, stack, self.plan.final_recipe, split), self.problem.limits)
        proposal = replace(proposal, parent=parent, generation=parent.generation + 1 if parent else 0)
        return proposal if used.final.inherit else replace(proposal, inheritance="none")
