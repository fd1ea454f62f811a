"""Takes the paper's values as they are or, where there is a budget, scales them down to fit it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from avidity.data.training_set import TrainingSet
from avidity.errors import AvidityError
from avidity.models.graph.genome import OPERATIONS, STEM_WIDTHS, GraphGenome, decode_graph
from avidity.settings import ImmunesSettings, Settings
from avidity.strategies.base import Problem
from avidity.strategies.immunes.scaling import partial_split, partial_steps, scale_search, typical_evaluations
from avidity.strategies.immunes.sizes import MemberSize, choose_sizes, require_a_small_network, typical_graph
from avidity.strategies.immunes.tuning import Tuning
from avidity.strategies.papers import Amount, Changes, changes_between, final_batch_size
from avidity.strategies.sizing import muon_rate_for
from avidity.training.recipe import Recipe

_SIZES = "stem_width", "resolution", "stem_stride"


@dataclass(frozen=True)
class Plan:
    """What ImmuNES or one of its baselines has decided for one round."""

    settings: ImmunesSettings
    """The settings after scaling."""
    starts: tuple[GraphGenome, ...]
    template: GraphGenome
    """A genome without nodes, from which random ones are made."""
    max_work: int
    search: Amount
    """What the search may spend, in the budget's unit."""
    final_batch_size: int
    final_epochs: float
    muon_rate: float
    scaled: Changes = field(default_factory=dict)
    estimated_seconds: float | None = None
    """How long a run without a budget is likely to take."""
    member_size: MemberSize | None = None
    """None without a budget."""


def make_plan(problem: Problem, settings: Settings, starts: Sequence[GraphGenome]) -> Plan:
    plan, search = _unscaled(problem.data, settings, tuple(starts)), settings.search
    share = (search.share or Tuning.search_share) * bool(plan.search) if search.final_training else 1.0
    if plan.starts:
        problem.limits.require(decode_graph(plan.starts[0], problem.data.task), "The first network")
    if math.isfinite(problem.budget.amount):
        return _scaled(plan, problem, settings, share)
    if not plan.starts:
        require_a_small_network(problem, plan.template, plan.settings)
    stops_early = settings.immunes.stop_on_plateau and settings.strategy != "random"
    return replace(plan, estimated_seconds=_estimated_seconds(problem, plan, share, stops_early=stops_early))


def _unscaled(data: TrainingSet, settings: Settings, starts: tuple[GraphGenome, ...]) -> Plan:
    asked, native = settings.immunes, math.ceil(data.task.image.resolution)
    operations = OPERATIONS[asked.space] + asked.extra_operations
    searches = not starts or settings.search.keep_searching
    if starts and searches and starts[0].operations != operations:
        raise AvidityError(
            f"These genomes are made of {', '.join(starts[0].operations)}, and cannot be searched on with other "
            "operations. Leave out the preset, immunes.space or immunes.extra_operations."
        )
    sizes = {name: value for name in _SIZES if (value := getattr(asked, name))}
    starts = tuple(replace(start, **sizes) for start in starts)
    template = starts[0] if starts else replace(GraphGenome(operations, STEM_WIDTHS[asked.space], native), **sizes)
    template = replace(template, nodes=(), resolution=min(template.resolution, native))
    members = min(asked.final.members, asked.population) if searches else len(starts)
    return Plan(
        settings=_with_sizes(asked, template).changed(final=asked.final.changed(members=members)),
        starts=starts,
        template=template,
        max_work=Tuning.most_work,
        search=math.inf if searches else 0,
        final_batch_size=settings.training.batch_size or asked.partial.batch_size,
        final_epochs=asked.final.epochs,
        muon_rate=settings.training.learning_rate or muon_rate_for(len(data.labels)),
    )


def _scaled(plan: Plan, problem: Problem, settings: Settings, share: float) -> Plan:
    """`share` is the search's share of the budget."""
    asked, images, budget = plan.settings, len(problem.data.labels), problem.budget
    workers = budget.speed_up(problem.costs.workers)
    members = min(asked.final.members, settings.ensemble.max_members)
    fewest_members = min(Tuning.fewest_members, members)
    sizes = choose_sizes(problem, settings.immunes, plan.template, plan.starts, share, fewest_members)
    used, total = _with_sizes(asked, sizes.template), max(budget.left(), sizes.price)
    epochs = (1 - share) * workers * total / sizes.member_price * Tuning.trial_batch / images
    if share:
        # Tournaments run one after another, so more workers do not speed them up.
        steps = share * total / sizes.price * (1 if settings.strategy == "ga" else workers)
        used = scale_search(used, problem.data, steps)
        affordable = workers * max(round(epochs / workers / Tuning.member_epochs), 1) if share < 1 else members
        members = min(members, max(affordable, fewest_members), used.population)
    used, epochs = used.changed(final=used.final.changed(members=members)), epochs / members
    batch = final_batch_size(budget, used.recipe, used.partial.batch_size, epochs, images)
    return replace(
        plan,
        settings=used,
        template=sizes.template,
        max_work=Tuning.work_range * sizes.work,
        search=share * total,
        final_batch_size=settings.training.batch_size or batch,
        final_epochs=epochs,
        scaled=changes_between(asked, used) | {"final.epochs": (asked.final.epochs, round(epochs, 1))},
        member_size=sizes.member,
    )


def _with_sizes(settings: ImmunesSettings, template: GraphGenome) -> ImmunesSettings:
    return settings.changed(**{name: getattr(template, name) for name in _SIZES})


def _estimated_seconds(problem: Problem, plan: Plan, share: float, *, stops_early: bool) -> float:
    """Return the time for a typical search whose trials stop halfway, and for final training."""
    settings, data = plan.settings, problem.data
    graph = typical_graph(plan.template, plan.starts, settings, data.task)
    recipe = Recipe(settings.partial.batch_size, optimiser="muon" if settings.recipe == "fast" else "adam")
    evaluations = typical_evaluations(settings) if stops_early else settings.max_evaluations
    search = Tuning.trial_overhead * evaluations * partial_steps(partial_split(data, settings), settings.partial) / 2
    final = settings.final.members * settings.final.epochs * len(data.labels) / recipe.batch_size
    return problem.costs.step_seconds(graph, recipe) * (search * (share > 0) + final * (share < 1))
