"""Takes the paper's values as they are or, where there is a budget, scales them down to fit it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from random import Random

from avidity.data.training_set import Split, TrainingSet
from avidity.errors import AvidityError
from avidity.nets.build import cost_of
from avidity.search.limits import Limits
from avidity.search.papers import Changes, changes_between, final_split, inner_split, pad_and_crop
from avidity.search.si_enas.evolution import initial_population
from avidity.search.sizing import augmentation_for, batch_size_for, images_deserved, muon_rate_for, task_of
from avidity.settings import Settings, SiEnasSettings
from avidity.spaces.augmentation import Augmentation, Symmetry
from avidity.spaces.cells import CellGenome, Cells, Frame, Stack, decode_cells
from avidity.training.budget import Amount, Budget
from avidity.training.loop import steps_per_epoch
from avidity.training.recipe import Recipe
from avidity.workers.local import TOO_LARGE, LocalWorker

_PAPER_WIDTH, _NARROWEST = 32, 2
_WIDTHS, _RESOLUTION, _SMALLEST_STRIDED = (16, 24, 32, 48, 64), 32, 24
_SEARCH_SHARE, _SEARCH_BATCH, _MEMBER_EPOCHS = 0.35, 64, 12
_STEPS_A_PARENT, _FEWEST_GENERATIONS, _SMALLEST_POPULATION = 8, 10, 4
_SCORING_SHARE, _SMALLEST_VALIDATION = 0.25, 512
_PREDICTION_TO_TRAINING, _SECONDS_TO_CLOSE = 0.15, 0.5
_SCORING_SPEED_UPS = {False: 1.5, True: 5.0}
"""Against scoring each individual in turn, without and with early dropping."""


@dataclass(frozen=True)
class Plan:
    """Amounts are in the budget's unit."""

    settings: SiEnasSettings
    """After scaling."""
    starts: tuple[Cells, ...]
    frame: Frame
    search: Amount
    scoring_price: float
    """Of one generation, as a first guess."""
    search_recipe: Recipe
    final_recipe: Recipe
    scaled: Changes = field(default_factory=dict)
    estimated_seconds: float | None = None
    """For a run without a budget."""

    def genome(self, cells: Cells) -> CellGenome:
        return CellGenome(cells, self.frame)


def make_plan(worker: LocalWorker, budget: Budget, settings: Settings, starts: Sequence[CellGenome]) -> Plan:
    share = _SEARCH_SHARE if settings.search.share is None else settings.search.share
    share = (share * (not starts or settings.search.keep_searching)) if settings.search.final_training else 1.0
    plan = _unscaled(worker.data, settings, starts, share)
    samples = plan.starts or initial_population((), plan.settings.changed(population=7), Random(0))
    if math.isfinite(budget.amount):
        return _scaled(plan, samples, worker, budget, settings, share)
    Limits(settings, worker.data).require(_typical(samples, plan.frame, worker.data), "A typical network")
    price = worker.seconds_per_step(_typical(samples, plan.frame, worker.data), plan.search_recipe, eager=True)
    return replace(plan, estimated_seconds=price * _unscaled_steps(plan.settings, worker.data, share))


def search_split(data: TrainingSet, settings: SiEnasSettings) -> Split:
    """Section V-B: validation images for the fitness, and all the others to train on."""
    return inner_split(data, final_split(data, settings.hold_out), settings.validation_share, 1.0)


def _unscaled(data: TrainingSet, settings: Settings, starts: Sequence[CellGenome], share: float) -> Plan:
    asked, frame = settings.si_enas, _frame(settings.si_enas, data, starts)
    members = len(starts) if starts and not share else min(asked.final.members, asked.population)
    nodes = len(starts[0].cells[0].inputs) // 2 if starts else asked.nodes
    used = _framed(asked, frame).changed(nodes=nodes, final=asked.final.changed(members=members))
    recipes = _recipes(used, settings, data, frame, asked.final.epochs, asked.batch_size)
    return Plan(used, tuple(start.cells for start in starts), frame, math.inf if share else 0, 0, *recipes)


def _scaled(
    plan: Plan, samples: Sequence[Cells], worker: LocalWorker, budget: Budget, settings: Settings, share: float
) -> Plan:
    data, asked, by_clock = worker.data, plan.settings, budget.unit == "seconds"
    batch, images = min(asked.batch_size, _SEARCH_BATCH), len(data.labels)
    ladder = [plan.frame] if plan.starts else _ladder(plan.frame, settings)
    limits = Limits(settings, data)
    while not (plan.starts or limits.allow(_typical(samples, ladder[0], data))) and ladder[0].width >= 2 * _NARROWEST:
        ladder = [replace(ladder[0], width=ladder[0].width // 2)]
    frame, price = _largest_worthwhile(ladder, samples, worker, budget, batch, limits)
    used, total = _framed(asked, frame), max(budget.left(), price)
    if share:
        used = _scale_search(used.changed(batch_size=batch), data, share * total / price)
    search, scoring = share * total, price * _scoring_steps(used, used.validation_share * images) * by_clock

    members = min(asked.final.members, settings.ensemble.max_members, used.population if share else asked.final.members)
    epochs = ((1 - share) or 1) * total / price * batch / images
    if share == 1:
        # The survivors must still be cut out and scored.
        search -= by_clock * min(_SECONDS_TO_CLOSE + members * (8 * price + scoring / 4), total / 2)
    else:
        is_transfer = plan.starts and not share
        slots = worker.slots if by_clock else 1
        members = members if is_transfer else min(members, max(round(epochs / _MEMBER_EPOCHS), slots))
        epochs /= members
    used = used.changed(final=used.final.changed(members=members))
    final_batch = batch_size_for(epochs * images, images) if by_clock and used.recipe == "fast" else used.batch_size
    scaled = changes_between(asked, used) | (
        {"final.epochs": (asked.final.epochs, round(epochs, 1))} if share < 1 else {}
    )
    recipes = _recipes(used, settings, data, frame, epochs, final_batch)
    return Plan(used, plan.starts, frame, search, scoring, *recipes, scaled)


def _frame(asked: SiEnasSettings, data: TrainingSet, starts: Sequence[CellGenome]) -> Frame:
    image = task_of(data).image
    native = max(math.ceil(math.sqrt(image.height * image.width)), 2)
    given = starts[0].frame if starts else Frame(_PAPER_WIDTH, native)
    resolution = min(asked.resolution or given.resolution, native)
    stride = asked.stem_stride or given.stem_stride
    return Frame(asked.width or given.width, resolution, stride, asked.between_blocks, asked.dropout)


def _framed(settings: SiEnasSettings, frame: Frame) -> SiEnasSettings:
    return settings.changed(width=frame.width, resolution=frame.resolution, stem_stride=frame.stem_stride)


def _ladder(frame: Frame, settings: Settings) -> list[Frame]:
    """From the cheapest frame up to the one that was asked for."""
    small = replace(frame, resolution=min(frame.resolution, _RESOLUTION))
    may_stride = small.resolution >= _SMALLEST_STRIDED and settings.si_enas.stem_stride is None
    strided = replace(small, stem_stride=2) if may_stride else small
    narrower = [replace(strided, width=width) for width in _WIDTHS if width < frame.width]
    return list(dict.fromkeys([*narrower, strided, small, frame]))


def _typical(samples: Sequence[Cells], frame: Frame, data: TrainingSet) -> Stack:
    """The one of median cost."""
    stacks = (decode_cells(CellGenome(cells, frame), task_of(data)) for cells in samples)
    return sorted(stacks, key=lambda stack: cost_of(stack).work)[len(samples) // 2]


def _largest_worthwhile(
    ladder: Sequence[Frame], samples: Sequence[Cells], worker: LocalWorker, budget: Budget, batch: int, limits: Limits
) -> tuple[Frame, float]:
    """Returns it with the price of one step."""

    def measure(stack: Stack) -> float:
        return worker.seconds_per_step(stack, Recipe(batch), eager=True) if budget.unit == "seconds" else 1.0

    def fits(stack: Stack, price: float) -> bool:
        return images_deserved(cost_of(stack).work) / batch * price <= budget.left()

    best, *larger = (_typical(samples, frame, worker.data) for frame in ladder)
    if not worker.has_room_for(best, batch):
        raise AvidityError(TOO_LARGE)
    limits.require(best, "A typical network of the narrowest width")
    price = measure(best)
    for stack in larger:
        # A larger network is no faster, so one that fails at the last price need not be timed.
        has_room = worker.cache.can_hold(stack.input) and worker.has_room_for(stack, batch) and limits.allow(stack)
        if not (has_room and fits(stack, price) and fits(stack, dearer := measure(stack))):
            break
        best, price = stack, dearer
    return best.frame, price


def _scale_search(settings: SiEnasSettings, data: TrainingSet, steps: float) -> SiEnasSettings:
    """Generations get shorter, then fewer, and then the population shrinks. Scoring keeps to its share."""
    training, images = (1 - _SCORING_SHARE) * steps, len(final_split(data, settings.hold_out).training)
    room = int(training / _STEPS_A_PARENT)
    fewest = min(_FEWEST_GENERATIONS, settings.generations)
    population = min(max(room // fewest, _SMALLEST_POPULATION), settings.population)
    generations = min(max(room // population, 1), settings.generations)
    settings = settings.changed(population=population, generations=generations)
    affordable = _SCORING_SHARE * steps / generations / _scoring_steps(settings, 1)
    validation = max(affordable, _SMALLEST_VALIDATION) / images
    return settings.changed(validation_share=min(float(f"{validation:.3g}"), settings.validation_share))


def _scoring_steps(settings: SiEnasSettings, images: float) -> float:
    """What scoring one generation costs, in training steps."""
    predictions = 2 * settings.population * images / _SCORING_SPEED_UPS[settings.drop_early]
    return _PREDICTION_TO_TRAINING * predictions / settings.batch_size


def _unscaled_steps(settings: SiEnasSettings, data: TrainingSet, share: float) -> float:
    split = search_split(data, settings)
    generation = steps_per_epoch(len(split.training), settings.batch_size) + _scoring_steps(
        settings, len(split.scoring)
    )
    final = settings.final.members * settings.final.epochs * steps_per_epoch(len(data.labels), settings.batch_size)
    return settings.generations * generation * (share > 0) + final * (share < 1)


def _recipes(
    used: SiEnasSettings, settings: Settings, data: TrainingSet, frame: Frame, epochs: float, final_batch: int
) -> tuple[Recipe, Recipe]:
    """For the search, and for final training."""
    symmetry: Symmetry = "mirror" if used.flip else "none"
    final_batch = settings.training.batch_size or final_batch
    if used.recipe == "fast":
        images = len(data.labels)
        rate = settings.training.learning_rate or muon_rate_for(images)
        final = Recipe(final_batch, Augmentation(symmetry, **augmentation_for(epochs, images)), muon_rate=rate)
        return replace(final, batch_size=used.batch_size), final
    search = Recipe(
        used.batch_size,
        pad_and_crop(used.padding, task_of(data).image.shrunk_to(frame.resolution), symmetry),
        label_smoothing=0.0,
        weight_decay=used.weight_decay,
        optimiser="sgd",
        sgd_rate=used.learning_rate,
        sgd_momentum=used.momentum,
        schedule="steps",
        drops=used.rate_drops,
        he_initialised_head=True,
    )
    return search, replace(
        search, batch_size=final_batch, sgd_rate=used.final.learning_rate, drops=used.final.rate_drops
    )
