"""`--strategy immunes`, `random` and `ga`: search by partial training, train the best in full, vote by affinity."""

from collections.abc import Sequence

from avidity.ensemble.selection import Choice
from avidity.errors import AvidityError
from avidity.search.candidate import Candidate
from avidity.search.delivery import Delivery, member_allowances, sound
from avidity.search.immunes.baselines import ALGORITHMS
from avidity.search.immunes.plan import Plan, stops_on_plateau
from avidity.search.immunes.training import TrainingArena
from avidity.search.papers import announce, final_split, fixed_vote
from avidity.search.population import Individual
from avidity.search.progress import Observer
from avidity.search.trials import Trials
from avidity.settings import Settings
from avidity.spaces.graph import GraphGenome


def execute(trials: Trials, plan: Plan, settings: Settings, observer: Observer) -> Delivery:
    end = "the paper's stopping rule" if stops_on_plateau(settings) else "immunes.max_evaluations"
    announce(observer, "immunes", plan.scaled, plan.estimated_seconds, end if plan.search else "its last epoch")
    arena, stopped_by = TrainingArena(trials, plan, observer), None
    survivors: list[Individual] = []
    if plan.search:
        observer.phase("Searching")
        survivors = ALGORITHMS[settings.strategy](arena, plan.starts)
        stopped_by = "budget" if arena.is_out_of_budget() else "evaluations" if arena.is_spent() else "plateau"
        if not survivors:
            raise AvidityError("No network of this space fits the budget. Give more time, or lower immunes.stem_width.")
    best = survivors[: plan.settings.final.members]
    population = tuple(one.id for one in survivors)
    if not settings.search.final_training:
        members = sound([trials.candidates[one.id] for one in best])
        return Delivery(Choice(_by_affinity(trials, members), trials.objective.by_prior), None, population, stopped_by)

    lineages: list[tuple[GraphGenome, Individual | None]] = [(one.genome, one) for one in best]
    lineages = lineages or [(genome, None) for genome in plan.starts[: plan.settings.final.members]]
    allowances = zip(member_allowances(trials, len(lineages), observer), lineages, strict=False)
    finalists = list(trials.train_in_order(arena.final_order(*lineage, share) for share, lineage in allowances))
    split = final_split(trials.data, plan.settings.hold_out)
    choice, estimate = fixed_vote(trials, _by_affinity(trials, sound(finalists)), split)
    return Delivery(choice, estimate, population, stopped_by)


def _by_affinity(trials: Trials, members: Sequence[Candidate]) -> dict[int, float]:
    """Affinities from the search, divided by their sum. Members that had no search vote equally."""
    searched = [one.parent if one.origin == "final" else one.id for one in members]
    affinities = [1.0 if one is None else max(trials.candidates[one].score, 1e-6) for one in searched]
    return {one.id: affinity / sum(affinities) for one, affinity in zip(members, affinities, strict=True)}
