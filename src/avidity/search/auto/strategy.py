"""`--strategy auto` from top to bottom: probe, search, train the members in full, choose among them."""

from itertools import cycle

from avidity.search.auto.clonal import search
from avidity.search.auto.nursery import PROBE_IMAGES, Nursery, Seedling
from avidity.search.auto.plan import Plan
from avidity.search.auto.symmetry import find_symmetry
from avidity.search.candidate import Candidate
from avidity.search.delivery import Delivery, choose_among, member_allowances, sound
from avidity.search.progress import Observer
from avidity.search.trials import Trials
from avidity.settings import Settings
from avidity.spaces.operators import with_recipe
from avidity.training.budget import Allowance


def execute(trials: Trials, plan: Plan, settings: Settings, observer: Observer) -> Delivery:
    nursery, stop_at = Nursery(trials, plan, is_delivered=not settings.search.final_training), trials.left - plan.search
    seedlings = [Seedling(founder, None) for founder in plan.founders]
    if plan.probe_steps:
        observer.phase("Trying which flips keep the label")
        seedlings = _probe(nursery)

    survivors: list[Candidate] = []
    if plan.search:
        observer.phase("Searching")
        if trials.budget.unit == "seconds":
            stop_at = max(stop_at, plan.trial_steps * plan.step_price)
        survivors = search(nursery, seedlings, stop_at, settings.search, observer)
        seedlings = [Seedling.of(survivor) for survivor in sound(survivors)]

    # Survivors stand only if there are no finalists: they were picked for their luck as well as their merit.
    finalists = survivors
    if settings.search.final_training:
        generation = 1 + max(
            (candidate.generation for candidate in trials.candidates[trials.round.first_candidate :]), default=-1
        )
        orders = zip(member_allowances(trials, plan.members, observer), cycle(seedlings), _member_folds(nursery))
        finalists = [
            nursery.train(seedling, "final", generation, allowance, fold) for allowance, seedling, fold in orders
        ]

    observer.phase("Choosing the ensemble")
    choice, estimate = choose_among(trials, sound(finalists), settings.ensemble.max_members)
    population, stopped_by = tuple(survivor.id for survivor in survivors), "budget" if plan.search else None
    return Delivery(choice, estimate, population, stopped_by)


def _probe(nursery: Nursery) -> list[Seedling]:
    """Starts training the first founder without flips, then gives all founders those that keep the label."""
    trials, plan = nursery.trials, nursery.plan
    fold = trials.data.search_fold if plan.search else 0
    probe = nursery.train(Seedling(plan.founders[0], None), "probe", 0, Allowance(plan.probe_steps, "steps"), fold)
    labels = trials.data.labels[trials.data.split(fold, PROBE_IMAGES).scoring]
    symmetry = find_symmetry(trials.held_out_by_view(probe), labels) if probe.is_sound else "none"
    first, *others = (with_recipe(founder, trials.rng("symmetry"), symmetry=symmetry) for founder in plan.founders)
    return [Seedling(first, probe), *(Seedling(other, None) for other in others)]


def _member_folds(nursery: Nursery) -> list[int]:
    """Two members to a fold where there are enough, so that out-of-fold predictions come from an ensemble too.

    Members on the search's fold go on from its weights. They come last, as some other fold must give the estimate.
    """
    count, data = nursery.plan.members, nursery.trials.data
    folds = list(range(1 if data.has_validation_part else min((count + 1) // 2, data.search_fold + 1)))
    if nursery.plan.search and len(folds) > 1:
        folds[-1] = data.search_fold
    return [folds[index * len(folds) // count] for index in range(count)]
