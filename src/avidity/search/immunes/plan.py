"""Takes the paper's values as they are or, where there is a budget, scales them down to fit it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from avidity.data.training_set import TrainingSet
from avidity.errors import AvidityError
from avidity.search.immunes.scaling import (
    TRIAL_BATCH,
    TRIAL_OVERHEAD,
    WORK_RANGE,
    halfway_genomes,
    measure_scale,
    scale_search,
    smallest_network,
    typical_evaluations,
    typical_network,
    widest_worthwhile,
)
from avidity.search.immunes.splits import partial_split, partial_steps
from avidity.search.limits import Limits
from avidity.search.papers import Changes, changes_between
from avidity.search.sizing import batch_size_for, muon_rate_for, task_of
from avidity.settings import ImmunesSettings, Settings
from avidity.spaces.graph import OPERATIONS, STEM_WIDTHS, GraphGenome, decode_graph
from avidity.training.budget import Amount, Budget
from avidity.training.recipe import Recipe
from avidity.workers.local import LocalWorker

_SEARCH_SHARE = 0.4
_MEMBER_EPOCHS = 8
_MOST_WORK = 5_000_000_000
"""Bounds memory where no budget does."""


@dataclass(frozen=True)
class Plan:
    settings: ImmunesSettings
    """After scaling."""
    starts: tuple[GraphGenome, ...]
    template: GraphGenome
    """Has no nodes. Random genomes are made from it."""
    max_work: int
    search: Amount
    """What the search may spend, in the budget's unit."""
    final_batch_size: int
    final_epochs: float
    muon_rate: float
    scaled: Changes = field(default_factory=dict)
    estimated_seconds: float | None = None
    """For a run without a budget."""


def make_plan(worker: LocalWorker, budget: Budget, settings: Settings, starts: Sequence[GraphGenome]) -> Plan:
    plan = _unscaled(worker.data, settings, tuple(starts))
    share = 1.0 if not settings.search.final_training else (settings.search.share or _SEARCH_SHARE) * bool(plan.search)
    if (limits := Limits(settings, worker.data)).exist and plan.starts:
        limits.require(decode_graph(plan.starts[0], task_of(worker.data)), "The first network")
    elif limits.exist and math.isinf(budget.amount):
        limits.require(smallest_network(worker.data, plan.template, plan.settings), "A small network of this space")
    if math.isinf(budget.amount):
        return replace(plan, estimated_seconds=_estimate(worker, plan, share, stops_early=stops_on_plateau(settings)))
    return _scaled(plan, worker, budget, settings, share)


def stops_on_plateau(settings: Settings) -> bool:
    return settings.immunes.stop_on_plateau and settings.strategy != "random"


def _unscaled(data: TrainingSet, settings: Settings, starts: tuple[GraphGenome, ...]) -> Plan:
    asked, image = settings.immunes, task_of(data).image
    native = math.ceil(math.sqrt(image.height * image.width))
    operations, searching = (
        OPERATIONS[asked.space] + asked.extra_operations,
        not starts or settings.search.keep_searching,
    )
    if starts and searching and starts[0].operations != operations:
        raise AvidityError(
            f"These genomes are made of {', '.join(starts[0].operations)}, and cannot be searched on with other "
            "operations. Leave out the preset, immunes.space or immunes.extra_operations."
        )
    frame = {name: value for name in ("stem_width", "resolution") if (value := getattr(asked, name))}
    starts = tuple(replace(start, **frame) for start in starts)
    template = replace(
        starts[0] if starts else GraphGenome(operations, STEM_WIDTHS[asked.space], native), nodes=(), **frame
    )
    template = replace(template, resolution=min(template.resolution, native))
    members = min(asked.final.members, asked.population) if searching else len(starts)
    return Plan(
        settings=_framed(asked, template).changed(final=asked.final.changed(members=members)),
        starts=starts,
        template=template,
        max_work=_MOST_WORK,
        search=math.inf if searching else 0,
        final_batch_size=settings.training.batch_size or asked.partial.batch_size,
        final_epochs=asked.final.epochs,
        muon_rate=settings.training.learning_rate or muon_rate_for(len(data.labels)),
    )


def _scaled(plan: Plan, worker: LocalWorker, budget: Budget, settings: Settings, share: float) -> Plan:
    asked, images = plan.settings, len(worker.data.labels)
    if plan.starts:
        scale = replace(measure_scale(worker, budget, plan.starts), template=plan.template)
    else:
        scale = widest_worthwhile(worker, budget, plan.template, asked, Limits(settings, worker.data))
    used, total = _framed(asked, scale.template), max(budget.left(), scale.price)
    slots = worker.slots if budget.unit == "seconds" else 1
    epochs, members = (
        (1 - share) * slots * total / scale.price * TRIAL_BATCH / images,
        min(asked.final.members, settings.ensemble.max_members),
    )
    if share:
        used = scale_search(
            used, worker.data, share * total / scale.price * (1 if settings.strategy == "ga" else slots)
        )
        affordable = slots * max(round(epochs / slots / _MEMBER_EPOCHS), 1) if share < 1 else members
        members = min(members, affordable, used.population)
    used, epochs = used.changed(final=used.final.changed(members=members)), epochs / members
    is_free = used.recipe == "fast" and budget.unit == "seconds"
    batch_size = batch_size_for(epochs * images, images) if is_free else used.partial.batch_size
    return replace(
        plan,
        settings=used,
        template=scale.template,
        max_work=WORK_RANGE * scale.work,
        search=share * total,
        final_batch_size=settings.training.batch_size or batch_size,
        final_epochs=epochs,
        scaled=changes_between(asked, used) | {"final.epochs": (asked.final.epochs, round(epochs, 1))},
    )


def _framed(settings: ImmunesSettings, template: GraphGenome) -> ImmunesSettings:
    return settings.changed(stem_width=template.stem_width, resolution=template.resolution)


def _estimate(worker: LocalWorker, plan: Plan, share: float, *, stops_early: bool) -> float:
    """Seconds for a typical search whose trials stop halfway, and for final training."""
    settings, data = plan.settings, worker.data
    graph = typical_network(data, plan.starts or halfway_genomes(plan.template, settings))
    recipe = Recipe(settings.partial.batch_size, optimiser="muon" if settings.recipe == "fast" else "adam")
    evaluations = typical_evaluations(settings) if stops_early else settings.max_evaluations
    search = TRIAL_OVERHEAD * evaluations * partial_steps(partial_split(data, settings), settings) / 2
    final = settings.final.members * settings.final.epochs * len(data.labels) / recipe.batch_size
    return worker.seconds_per_step(graph, recipe) * (search * (share > 0) + final * (share < 1))
