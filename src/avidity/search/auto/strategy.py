"""`--strategy auto` from top to bottom: train lineages until the budget is spent, then choose among them all."""

from avidity.search.auto.lineage import Lineage, lineages_of
from avidity.search.auto.plan import Plan
from avidity.search.auto.schedule import Schedule
from avidity.search.auto.succession import Succession
from avidity.search.candidate import Candidate
from avidity.search.delivery import Delivery, choose_among, sound
from avidity.search.order import Order
from avidity.search.population import SearchState, mean_score
from avidity.search.pretrained.stage import TrunkStage
from avidity.search.progress import Observer
from avidity.search.trials import Trials
from avidity.settings import Settings


def execute(trials: Trials, plan: Plan, settings: Settings, observer: Observer) -> Delivery:
    trials.take_up_journal()
    succession = Succession(trials, plan, settings)
    schedule = Schedule(trials, plan, succession)

    def announced(order: Order | None) -> Order | None:
        if order:
            observer.phase(_describe(order))
        return order

    def survivors() -> list[Candidate]:
        """The latest lineage's first."""
        return [one for lineage in reversed(lineages_of(trials)) for one in succession.survivors(lineage)]

    if plan.trunks and not any(lineage.trained for lineage in lineages_of(trials)):
        trunks = TrunkStage(trials, plan.trunks, observer)
        while probe := announced(schedule.next_probe(Lineage.of(trials, 0))):
            list(trials.train_in_order([probe]))
        rival = max(succession.evidence.from_scratch(), key=lambda one: one.score, default=None)
        trunks.run(rival, succession.gentle_augmentation())
        del trunks  # It holds whole trunks and their features.

    for candidate in trials.train_as_asked(lambda running: announced(schedule.next_order(running))):
        if candidate.is_from_search and (best := survivors()):
            observer.scores(candidate.generation, best[0].score, mean_score(best))
            state = SearchState(candidate.generation + 1, tuple(one.id for one in best))
            trials.save_search(state, (one.id for one in trials.of_this_round))

    observer.phase("Choosing the ensemble")
    voters = [one for one in trials.of_this_round if one.may_vote and one.is_sound]
    if plan.delivers_one and any(one.lineage is not None and one.fold is None for one in voters):
        # Its teachers would outvote the student, which has no held-out images to show for itself.
        voters = [one for one in voters if one.fold is None or one.lineage is None]
    # Only where the time or the memory ran out first must a half-trained network do.
    voters = voters or sound([one for one in trials.of_this_round if one.lineage is not None])[-1:]
    choice, estimate = choose_among(trials, voters, settings.ensemble.max_members)
    population = tuple(one.id for one in survivors() if plan.searches)
    return Delivery(choice, estimate, population, "budget" if plan.searches else None)


def _describe(order: Order) -> str:
    if order.origin == "probe":
        tiles = order.job.architecture.input.tiles
        return "Trying tiles at the images' own scale" if tiles else "Trying which flips and distortions keep the label"
    on_all = " on all images" * (order.job.split.fold is None)
    return f"Training lineage {1 + (order.lineage or 0)}, generation {order.generation}: {order.origin}{on_all}"
