"""Takes the paper's values as they are or, where there is a budget, scales them down to fit it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from random import Random

from avidity.data.training_set import TrainingSet
from avidity.errors import AvidityError
from avidity.models import Architecture, cost_of
from avidity.models.cells.genome import CellGenome, Cells, Frame, decode_cells
from avidity.settings import Settings, SiEnasSettings, TrainingSettings
from avidity.strategies.base import Problem
from avidity.strategies.papers import (
    Amount,
    Changes,
    changes_between,
    fast_augmentation,
    final_batch_size,
    pad_and_crop,
    typical,
)
from avidity.strategies.si_enas.evolution import initial_population
from avidity.strategies.si_enas.tuning import Tuning
from avidity.strategies.sizing import (
    SizeOption,
    SizingRules,
    images_needed,
    largest_worthwhile,
    muon_rate_for,
)
from avidity.strategies.splits import final_split, search_split
from avidity.task import Augmentation, Symmetry, Task
from avidity.training.device import TOO_LARGE
from avidity.training.loop import steps_per_epoch
from avidity.training.recipe import Recipe

_PAPER_WIDTH = 32
_NARROWEST = 2


@dataclass(frozen=True)
class Plan:
    """What SI-ENAS has decided for one round. Amounts and prices are in the budget's unit."""

    settings: SiEnasSettings
    """The settings after scaling."""
    starts: tuple[Cells, ...]
    frame: Frame
    search: Amount
    """What the search may spend."""
    scoring_price: float
    """A first guess at the price of scoring one generation."""
    search_recipe: Recipe
    final_recipe: Recipe
    scaled: Changes = field(default_factory=dict)
    estimated_seconds: float | None = None
    """How long a run without a budget is likely to take."""

    def genome(self, cells: Cells) -> CellGenome:
        return CellGenome(cells, self.frame)


def make_plan(problem: Problem, settings: Settings, starts: Sequence[CellGenome]) -> Plan:
    share = Tuning.search_share if settings.search.share is None else settings.search.share
    share = (share * (not starts or settings.search.keep_searching)) if settings.search.final_training else 1.0
    plan = _unscaled(problem.data, settings, starts, share)
    samples = plan.starts or initial_population((), plan.settings.changed(population=7), Random(0))
    if math.isfinite(problem.budget.amount):
        return _scaled(plan, samples, problem, settings, share)
    problem.limits.require(stack := _typical(samples, plan.frame, problem.data.task), "A typical network")
    seconds = problem.costs.step_seconds(stack, plan.search_recipe, in_store=True)
    return replace(plan, estimated_seconds=seconds * _unscaled_steps(plan.settings, problem.data, share))


def _unscaled(data: TrainingSet, settings: Settings, starts: Sequence[CellGenome], share: float) -> Plan:
    asked, frame = settings.si_enas, _frame(settings.si_enas, data, starts)
    members = len(starts) if starts and not share else min(asked.final.members, asked.population)
    nodes = len(starts[0].cells[0].inputs) // 2 if starts else asked.nodes
    used = _framed(asked, frame).changed(nodes=nodes, final=asked.final.changed(members=members))
    recipes = _recipes(used, settings.training, data, frame, asked.final.epochs, asked.batch_size)
    return Plan(used, tuple(start.cells for start in starts), frame, math.inf if share else 0, 0, *recipes)


def _scaled(plan: Plan, samples: Sequence[Cells], problem: Problem, settings: Settings, share: float) -> Plan:
    """`samples` are typical cells, and `share` is the search's share of the budget."""
    data, budget, asked = problem.data, problem.budget, plan.settings
    batch, images = min(asked.batch_size, Tuning.search_batch), len(data.labels)
    frames = [plan.frame] if plan.starts else _frames(plan.frame, may_stride=settings.si_enas.stem_stride is None)
    stack_of = partial(_typical, samples, task=data.task)
    while not plan.starts and frames[0].width >= 2 * _NARROWEST and not problem.limits.allow(stack_of(frames[0])):
        frames = [replace(frames[0], width=frames[0].width // 2)]
    stacks = {frame: stack_of(frame) for frame in frames}
    if not problem.costs.has_room_for(stacks[frames[0]], batch):
        raise AvidityError(TOO_LARGE)
    problem.limits.require(stacks[frames[0]], "A typical network of the narrowest width")
    options = [SizeOption(frame, stack, batch, images_needed(cost_of(stack).work)) for frame, stack in stacks.items()]
    size, price = largest_worthwhile(problem, options, Augmentation(), in_store=True)
    used, total = _framed(asked, size.value), max(budget.left(), price)
    if share:
        used = _scale_search(used.changed(batch_size=batch), data, share * total / price)
    search, scoring = share * total, budget.price(seconds=price * _scoring_steps(used, used.validation_share * images))

    members = min(asked.final.members, settings.ensemble.max_members, used.population if share else asked.final.members)
    epochs = ((1 - share) or 1) * total / price * batch / images
    if share == 1:
        seconds, steps = Tuning.cutting_out
        search -= budget.price(seconds=min(seconds + members * (steps * price + scoring / 4), total / 2))
    else:
        affordable = max(round(epochs / Tuning.member_epochs), budget.speed_up(problem.costs.workers))
        members = members if plan.starts and not share else min(members, affordable)
        epochs /= members
    used = used.changed(final=used.final.changed(members=members))
    scaled = changes_between(asked, used)
    scaled |= {"final.epochs": (asked.final.epochs, round(epochs, 1))} if share < 1 else {}
    final_batch = final_batch_size(budget, used.recipe, used.batch_size, epochs, images)
    recipes = _recipes(used, settings.training, data, size.value, epochs, final_batch)
    return Plan(used, plan.starts, size.value, search, scoring, *recipes, scaled)


def _frame(asked: SiEnasSettings, data: TrainingSet, starts: Sequence[CellGenome]) -> Frame:
    native = max(math.ceil(data.task.image.resolution), 2)
    given = starts[0].frame if starts else Frame(_PAPER_WIDTH, native)
    resolution = min(asked.resolution or given.resolution, native)
    stride = asked.stem_stride or given.stem_stride
    return Frame(asked.width or given.width, resolution, stride, asked.between_blocks, asked.dropout)


def _framed(settings: SiEnasSettings, frame: Frame) -> SiEnasSettings:
    return settings.changed(width=frame.width, resolution=frame.resolution, stem_stride=frame.stem_stride)


def _frames(frame: Frame, *, may_stride: bool) -> list[Frame]:
    """Return the sizes to choose from, from the cheapest up to the one that was asked for."""
    small = replace(frame, resolution=min(frame.resolution, Tuning.resolution))
    strided = replace(small, stem_stride=2) if may_stride and small.resolution >= Tuning.smallest_strided else small
    return [*(replace(strided, width=width) for width in Tuning.widths if width < frame.width), strided, small, frame]


def _typical(samples: Sequence[Cells], frame: Frame, task: Task) -> Architecture:
    return typical(decode_cells(CellGenome(cells, frame), task) for cells in samples)


def _scale_search(settings: SiEnasSettings, data: TrainingSet, steps: float) -> SiEnasSettings:
    """Fit the search into that many steps: by shorter generations, then fewer, and then by a smaller population."""
    fewest_generations, smallest_population, fewest_scored = Tuning.smallest_search
    room = int((1 - Tuning.scoring_share) * steps / Tuning.steps_for_a_parent)
    fewest_generations = min(fewest_generations, settings.generations)
    population = min(max(room // fewest_generations, smallest_population), settings.population)
    generations = min(max(room // population, 1), settings.generations)
    settings = settings.changed(population=population, generations=generations)
    affordable = Tuning.scoring_share * steps / generations / _scoring_steps(settings, 1)
    validation = max(affordable, fewest_scored) / len(final_split(data, settings.hold_out).training)
    return settings.changed(validation_share=min(float(f"{validation:.3g}"), settings.validation_share))


def _scoring_steps(settings: SiEnasSettings, images: float) -> float:
    """What scoring one generation costs, in training steps."""
    predictions = 2 * settings.population * images / Tuning.scoring_speed_ups[settings.drop_early]
    return Tuning.prediction_cost * predictions / settings.batch_size


def _unscaled_steps(settings: SiEnasSettings, data: TrainingSet, share: float) -> float:
    split = search_split(data, settings.hold_out, settings.validation_share)
    scoring = _scoring_steps(settings, len(split.scoring))
    generation = steps_per_epoch(len(split.training), settings.batch_size) + scoring
    final = settings.final.members * settings.final.epochs * steps_per_epoch(len(data.labels), settings.batch_size)
    return settings.generations * generation * (share > 0) + final * (share < 1)


def _recipes(
    used: SiEnasSettings, training: TrainingSettings, data: TrainingSet, frame: Frame, epochs: float, final_batch: int
) -> tuple[Recipe, Recipe]:
    """Return the recipes for the search and for final training."""
    symmetry: Symmetry = "mirror" if used.flip else "none"
    final_batch = training.batch_size or final_batch
    if used.recipe == "fast":
        images = len(data.labels)
        rate = training.learning_rate or muon_rate_for(images)
        final = Recipe(final_batch, fast_augmentation(data, symmetry, epochs), muon_rate=rate)
        final = replace(final, **SizingRules.optimiser)
        return replace(final, batch_size=used.batch_size), final
    search = Recipe(
        used.batch_size,
        pad_and_crop(used.padding, data.task.image.shrunk_to(frame.resolution), symmetry),
        label_smoothing=0.0,
        weight_decay=used.weight_decay,
        optimiser="sgd",
        sgd_rate=used.learning_rate,
        sgd_momentum=used.momentum,
        schedule="steps",
        drops=used.rate_drops,
        he_initialised_head=True,
    )
    final = replace(search, batch_size=final_batch, sgd_rate=used.final.learning_rate, drops=used.final.rate_drops)
    return search, final
