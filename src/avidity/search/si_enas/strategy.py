"""`--strategy si-enas`: evolve cells in a store of nodes, then train the best in full."""

import math
from collections.abc import Sequence

from avidity.ensemble.selection import Choice
from avidity.search.candidate import Candidate
from avidity.search.delivery import Delivery, member_allowances, sound
from avidity.search.order import Inheritance, Order
from avidity.search.papers import announce, final_split, fixed_vote
from avidity.search.progress import Observer
from avidity.search.si_enas.evolution import evolve, initial_population
from avidity.search.si_enas.habitat import TrainingHabitat
from avidity.search.si_enas.plan import Plan
from avidity.search.sizing import task_of
from avidity.search.trials import Trials
from avidity.settings import Settings
from avidity.spaces.cells import Cells, decode_cells
from avidity.training.budget import Allowance
from avidity.training.loop import steps_per_epoch
from avidity.workers.job import Job


def execute(trials: Trials, plan: Plan, settings: Settings, observer: Observer) -> Delivery:
    announce(observer, "si_enas", plan.scaled, plan.estimated_seconds, "its last epoch")
    used, stopped_by = plan.settings, None
    population = initial_population(plan.starts, used, trials.rng("founders"))
    lineages: list[tuple[Cells, Candidate | None]] = [(one, None) for one in plan.starts or population]
    survivors: list[Candidate] = []

    def is_allowed(cells: Cells) -> bool:
        return trials.limits.allow(decode_cells(plan.genome(cells), task_of(trials.data)))

    lineages = [lineage for lineage in lineages if is_allowed(lineage[0])] or lineages
    if plan.search:
        observer.phase("Searching")
        habitat = TrainingHabitat(trials, plan, population, observer)
        last = list(dict.fromkeys(evolve(habitat.population, habitat, used)))
        best = ([one for one in last if is_allowed(one)] or last)[: used.final.members]
        survivors = [habitat.cut_out(one) for one in best]
        lineages = list(zip(best, survivors, strict=True))
        stopped_by = "budget" if habitat.state.generation < settings.si_enas.generations else "generations"
        del habitat  # Its store is several times the size of a network.
    kept = tuple(one.id for one in survivors)
    if not settings.search.final_training:
        return Delivery(Choice(_equal_votes(survivors), trials.objective.by_prior), None, kept, stopped_by)

    split, generation = final_split(trials.data, used.hold_out), 1 + max((s.generation for s in survivors), default=-1)
    every_epoch = Allowance(
        used.final.epochs * steps_per_epoch(len(split.training), plan.final_recipe.batch_size), "steps"
    )
    inheritance: Inheritance = "overlap" if used.final.inherit else "none"

    def final_order(allowance: Allowance, lineage: tuple[Cells, Candidate | None]) -> Order:
        genome, allowance = plan.genome(lineage[0]), every_epoch if math.isinf(allowance.amount) else allowance
        job = Job(decode_cells(genome, task_of(trials.data)), plan.final_recipe, split, allowance)
        return Order(job, genome, "final", generation, lineage[1], trials.objective.score, inheritance)

    allowances = member_allowances(trials, len(lineages[: used.final.members]), observer)
    finalists = list(trials.train_in_order(map(final_order, allowances, lineages)))
    choice, estimate = fixed_vote(trials, _equal_votes(finalists), split)
    return Delivery(choice, estimate, kept, stopped_by)


def _equal_votes(candidates: Sequence[Candidate]) -> dict[int, float]:
    members = sound(candidates)
    return {one.id: 1 / len(members) for one in members}
