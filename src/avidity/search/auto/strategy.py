"""`--strategy auto` from top to bottom: train lineages until the budget is spent, then choose among them all."""

from collections.abc import Sequence

from avidity.search.auto.lineages import Lineages
from avidity.search.auto.plan import Plan
from avidity.search.candidate import Candidate
from avidity.search.delivery import Delivery, choose_among, sound
from avidity.search.order import Order
from avidity.search.population import SearchState, mean_score
from avidity.search.progress import Observer
from avidity.search.trials import Trials
from avidity.settings import Settings


def execute(trials: Trials, plan: Plan, settings: Settings, observer: Observer) -> Delivery:
    trials.take_up_journal()
    lineages = Lineages(trials, plan, settings)

    def next_order(running: Sequence[Order]) -> Order | None:
        if order := lineages.next_order(running):
            observer.phase(_describe(order, len(trials.candidates) + len(running)))
        return order

    for candidate in trials.train_as_asked(next_order):
        if candidate.is_from_search and (survivors := _survivors(lineages)):
            observer.scores(candidate.generation, survivors[0].score, mean_score(survivors))
            state = SearchState(candidate.generation + 1, tuple(one.id for one in survivors))
            trials.save_search(state, (one.id for one in trials.of_this_round))

    observer.phase("Choosing the ensemble")
    trained = [one for one in trials.of_this_round if one.origin != "probe" or not one.is_sound]
    voters = [one for one in sound(trained) if one.may_vote] or sound(trained)
    choice, estimate = choose_among(trials, voters, settings.ensemble.max_members)
    survivors = _survivors(lineages) if plan.searches else []
    return Delivery(choice, estimate, tuple(one.id for one in survivors), "budget" if plan.searches else None)


def _survivors(lineages: Lineages) -> list[Candidate]:
    """The latest lineage's first."""
    return [one for lineage in reversed(lineages.all()) for one in lineages.survivors(lineage)]


def _describe(order: Order, number: int) -> str:
    if order.origin == "probe":
        tiles = order.job.architecture.input.tiles
        return "Trying tiles at the images' own scale" if tiles else "Trying which flips keep the label"
    on_all = " on all images" * (order.job.split.fold is None)
    return f"Training candidate {number} ({order.origin}){on_all}"
