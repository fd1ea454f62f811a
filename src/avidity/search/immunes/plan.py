"""Takes the paper's values as they are or, where there is a budget, scales them down to fit it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from avidity.data.folds import stratified_order
from avidity.data.training_set import Split, TrainingSet
from avidity.errors import AvidityError
from avidity.nets.build import cost_of
from avidity.search.sizing import batch_size_for, images_deserved, muon_rate_for, task_of
from avidity.settings import ImmunesSettings, Settings
from avidity.spaces.graph import OPERATIONS, STEM_WIDTHS, Graph, GraphGenome, add_nodes, decode_graph
from avidity.training.budget import Budget
from avidity.training.loop import steps_per_epoch
from avidity.training.recipe import Recipe
from avidity.workers.local import LocalWorker

_WIDTHS = (16, 24, 32, 48, 64)
_RESOLUTION = 32
_SEARCH_SHARE = 0.4
_PHASES, _GENERATIONS_A_PHASE = 5, 3
"""A typical search: the paper's best networks in the simple space had grown by four or five layers."""
_TRIAL_STEPS, _TRIAL_BATCH, _FEWEST_TRIALS = 40, 64, 12
_TRIAL_OVERHEAD = 1.4
_SMALLEST_POPULATION = 3
_SMALLEST_SUBSET, _SMALLEST_VALIDATION = 5000, 1000
_MEMBER_EPOCHS = 8
_WORK_RANGE, _MOST_WORK = 3, 5_000_000_000


@dataclass(frozen=True)
class Plan:
    settings: ImmunesSettings
    """After scaling."""
    scaled: dict[str, tuple[Any, Any]]
    """Each setting that scaling changed: what was asked for, and what is used."""
    starts: tuple[GraphGenome, ...]
    template: GraphGenome
    """Has no nodes. Random genomes are made from it."""
    max_work: int
    search: float
    """What the search may spend, in the budget's unit."""
    final_batch_size: int
    final_epochs: float
    muon_rate: float
    estimated_seconds: float | None
    """For a run without a budget."""


def make_plan(worker: LocalWorker, budget: Budget, settings: Settings, starts: Sequence[GraphGenome]) -> Plan:
    asked, data = settings.immunes, worker.data
    native = math.ceil(math.sqrt(data.store.format.canvas.height * data.store.format.canvas.width))
    asked = asked.changed(
        stem_width=starts[0].stem_width if starts else asked.stem_width or STEM_WIDTHS[asked.space],
        resolution=min(native, starts[0].resolution if starts else asked.resolution or native),
    )
    searching = not starts or settings.search.keep_searching
    share = 1.0 if not settings.search.final_training else searching * (settings.search.share or _SEARCH_SHARE)
    if not searching:
        asked = asked.changed(final=asked.final.changed(members=len(starts)))
    if math.isinf(budget.amount):
        used, max_work, search, epochs = asked, _MOST_WORK, math.inf, float(asked.final.epochs)
        batch_size, seconds = asked.partial.batch_size, _estimate(worker, asked, starts, share)
    else:
        used, work, price = _affordable_scale(worker, budget, asked, starts)
        total = max(budget.left(), 0)
        if searching:
            used = _scale_search(used, data, share * total / price)
        epochs = (1 - share) * total / price * _TRIAL_BATCH / len(data.labels)
        most = min(used.final.members, settings.ensemble.max_members, used.population if searching else len(starts))
        members = min(max(round(epochs / _MEMBER_EPOCHS), 1), most) if 0 < share < 1 else most
        epochs, max_work, search, seconds = epochs / members, _WORK_RANGE * work, share * total, None
        used = used.changed(final=used.final.changed(members=members))
        is_fast = used.recipe == "fast" and budget.unit == "seconds"
        batch_size = batch_size_for(epochs * len(data.labels), len(data.labels)) if is_fast else used.partial.batch_size
    scaled = _differences(asked.model_dump(), used.model_dump())
    if epochs != asked.final.epochs:
        scaled["final.epochs"] = asked.final.epochs, round(epochs, 1)
    return Plan(
        settings=used,
        scaled=scaled,
        starts=tuple(starts),
        template=_template(used, starts),
        max_work=max_work,
        search=search if searching else 0,
        final_batch_size=settings.training.batch_size or batch_size,
        final_epochs=epochs,
        muon_rate=settings.training.learning_rate or muon_rate_for(len(data.labels)),
        estimated_seconds=seconds,
    )


def final_split(data: TrainingSet, settings: ImmunesSettings) -> Split:
    return data.split(0 if settings.hold_out or data.has_validation_part else None)


def partial_split(data: TrainingSet, settings: ImmunesSettings) -> Split:
    """Two disjoint, stratified parts of what final training will use (section III-D)."""
    whole = final_split(data, settings)
    rows = whole.training[stratified_order(data.labels[whole.training], data.groups[whole.training])]
    scored = max(1, round(settings.partial.validation_share * len(rows)))
    rest = rows[scored:][data.groups[rows[scored:]] != data.groups[rows[scored - 1]]]
    if not len(rest):
        raise AvidityError("There are too few different images to both train and score on. Add more images.")
    return Split(whole.fold, rest[: max(1, round(settings.partial.training_share * len(rows)))], rows[:scored])


def partial_steps(split: Split, settings: ImmunesSettings) -> int:
    return max(
        1, round(settings.partial.max_epochs * steps_per_epoch(len(split.training), settings.partial.batch_size))
    )


def _template(settings: ImmunesSettings, starts: Sequence[GraphGenome]) -> GraphGenome:
    if starts:
        return replace(starts[0], nodes=())
    operations = OPERATIONS[settings.space] + settings.extra_operations
    return GraphGenome(operations, settings.stem_width or 0, settings.resolution or 0)


def _typical(data: TrainingSet, settings: ImmunesSettings, starts: Sequence[GraphGenome]) -> Graph:
    """The network of median cost: among the starts, or among random ones as deep as a search is halfway."""
    rng, template = Random(0), _template(settings, starts)
    genomes = starts or [add_nodes(template, settings.initial_layers + _PHASES // 2 + 1, rng) for _ in range(7)]
    graphs = sorted((decode_graph(genome, task_of(data)) for genome in genomes), key=lambda graph: cost_of(graph).work)
    return graphs[len(graphs) // 2]


def _affordable_scale(
    worker: LocalWorker, budget: Budget, asked: ImmunesSettings, starts: Sequence[GraphGenome]
) -> tuple[ImmunesSettings, int, float]:
    """The widest stem worth training, with a typical network's work and its price for a step of _TRIAL_BATCH."""
    widest, resolution = asked.stem_width or 0, min(asked.resolution or 0, _RESOLUTION)
    widths = [width for width in _WIDTHS if width < widest] + [widest]
    best = None
    for option in [asked] if starts else (asked.changed(stem_width=width, resolution=resolution) for width in widths):
        graph = _typical(worker.data, option, starts)
        work, price = cost_of(graph).work, 1.0
        if budget.unit == "seconds":
            # The last width's price can only be lower, so a width that fails on it need not be timed.
            price = best[2] if best else 0.0
            if images_deserved(_WORK_RANGE * work) / _TRIAL_BATCH * price <= budget.left() or not best:
                price = worker.seconds_per_step(graph, Recipe(_TRIAL_BATCH))
        if best and images_deserved(_WORK_RANGE * work) / _TRIAL_BATCH * price > budget.left():
            break
        best = option, work, price
    assert best
    return best


def _scale_search(settings: ImmunesSettings, data: TrainingSet, steps: float) -> ImmunesSettings:
    """Shortens the trials first. Once they are as short as is useful, the population shrinks."""
    partial, images = settings.partial, len(final_split(data, settings).training)
    steps /= _TRIAL_OVERHEAD
    trial_steps = max(steps / _typical_evaluations(settings), min(_TRIAL_STEPS, steps / _FEWEST_TRIALS), 1)
    room = steps / trial_steps / _typical_evaluations(settings)
    if room < 0.99:
        population = min(max(round(room * settings.population), _SMALLEST_POPULATION), settings.population)
        # Clones keep gaining from their longer training, so a short search would never stall, and never grow.
        settings = settings.changed(population=population, phase_generations=settings.patience)
        for brood in ("clones", "augmented_clones"):
            while getattr(settings, brood) > 1 and _typical_evaluations(settings) > 1.2 * steps / trial_steps:
                settings = settings.changed(**{brood: getattr(settings, brood) - 1})

    shown = trial_steps * _TRIAL_BATCH
    validation = min(partial.validation_share, max(_SMALLEST_VALIDATION, shown / 2) / images)
    # A fifth of a small data set is too little to learn from.
    training = max(partial.training_share, min(1 - validation, _SMALLEST_SUBSET / images))
    epochs = min(partial.max_epochs, shown / (training * images))
    partial = partial.changed(
        validation_share=round(validation, 4) or validation,
        training_share=round(training, 4),
        max_epochs=round(epochs, 3) or epochs,
        batch_size=partial.batch_size if epochs >= 1 and images >= _SMALLEST_SUBSET else _TRIAL_BATCH,
    )
    return settings.changed(partial=partial)


def _typical_evaluations(settings: ImmunesSettings) -> int:
    breeders, generations = (
        settings.population + settings.insertions,
        settings.phase_generations or _GENERATIONS_A_PHASE,
    )
    phase = generations * (breeders * settings.clones + settings.insertions) + breeders * settings.augmented_clones
    return min(settings.population * (1 + settings.augmented_clones) + _PHASES * phase, settings.max_evaluations)


def _estimate(worker: LocalWorker, settings: ImmunesSettings, starts: Sequence[GraphGenome], share: float) -> float:
    """Seconds for a typical search whose trials stop halfway, and for final training."""
    graph, batch_size = _typical(worker.data, settings, starts), settings.partial.batch_size
    search = _typical_evaluations(settings) * partial_steps(partial_split(worker.data, settings), settings) / 2
    final = settings.final.members * settings.final.epochs * len(worker.data.labels) / batch_size
    price = worker.seconds_per_step(
        graph, Recipe(batch_size, optimiser="muon" if settings.recipe == "fast" else "adam")
    )
    return price * (search * _TRIAL_OVERHEAD * (share > 0) + final * (share < 1))


def _differences(asked: dict[str, Any], used: dict[str, Any], prefix: str = "") -> dict[str, tuple[Any, Any]]:
    changes: dict[str, tuple[Any, Any]] = {}
    for name, value in asked.items():
        if isinstance(value, dict):
            changes |= _differences(value, used[name], f"{name}.")
        elif value != used[name]:
            changes[prefix + name] = value, used[name]
    return changes
