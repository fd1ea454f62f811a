"""Turns a budget into a plan: how large the networks are, how many, and whether to search.

The rules look only at the number and size of the images and at what the budget can pay for. docs/method.md explains
them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from avidity.errors import AvidityError
from avidity.search.auto.harms import known_flips, open_distortions
from avidity.search.auto.recipes import founding_recipes
from avidity.search.limits import Limits
from avidity.search.pretrained.backbones import BUILT_IN, Ladder, ladder_of
from avidity.search.sizing import (
    batch_size_for,
    images_deserved,
    muon_rate_for,
    task_of,
)
from avidity.settings import Settings
from avidity.spaces.augmentation import VIEWS, Augmentation
from avidity.spaces.chain import Chain
from avidity.spaces.macro import Design, Genome, decode
from avidity.spaces.operators import Size, founder, with_recipe
from avidity.spaces.transfer import TrunkGenome
from avidity.training.budget import Budget
from avidity.training.recipe import Recipe
from avidity.workers.local import LocalWorker

TAIL = 0.1
"""The share of a lone network's training that is left when its held-out images have been scored, and join it."""

_SIZES = (
    *(Size(8, 8), Size(16, 8), Size(16, 16), Size(24, 16), Size(32, 16), Size(32, 24), Size(32, 32), Size(32, 48)),
    *(Size(32, 64), Size(32, 64, 1), Size(32, 96, 1), Size(32, 128, 1), Size(64, 64, 1), Size(64, 96, 1)),
)
_SMALLEST_FOR_TRUNKS, _LEAST_FOR_TRUNKS = 20, {"seconds": 15, "steps": 1000}
_WIDE_GAP, _PLENTY_OF_EPOCHS = 2.2, 30
_TYPICAL = Augmentation("mirror", shift=0.1)
_TURN_STEPS, _AMPLE_TURNS, _LINEAGE_TURNS = 250, 12, 6
_EPOCHS_TO_PROBE, _PROBE_SHARE, _PROBE_STEPS = 5, 0.06, 60
_REFIT_SHARE, _FEWEST_TAIL_STEPS = 0.45, 8
_MOMENTUM, _ADAM_RATE, _CALM_BELOW = 0.7, 0.02, 0.1
_RATE_BY_EPOCHS, _RATE_WITH_POSES = ((15, 45), (0.85, 1.2)), 0.55


@dataclass(frozen=True)
class Plan:
    """Amounts are in the budget's unit. A turn is the training of one candidate."""

    founders: tuple[Genome, ...]
    work: int
    """The first founder's. Other networks must cost about as much."""
    step_price: float
    epochs: float
    """What the whole budget would buy the founder, on one worker."""
    batch_size: int
    learning_rates: tuple[float, float]
    """Without poses, and with them."""
    probe_steps: int
    """For the first candidate, which shows which augmentation keeps the label. 0 to skip it."""
    turn: float
    turns: int
    """For each worker."""
    lineage_turns: int
    refit_share: float
    """Of a lineage's turns, those that train on all images."""
    ends_on_all_images: bool
    """For a lone network, which leaves no turn to spare."""
    delivers_one: bool
    searches: bool
    tiled_founder: Genome | None
    tile_price: float
    """Of reading the images again, for their tiles."""
    trunks: tuple[Ladder, ...]

    def recipe(self, design: Design) -> Recipe:
        rates = self.learning_rates[design.architecture.poses > 1], _MOMENTUM, _ADAM_RATE
        return Recipe(self.batch_size, design.augmentation, design.label_smoothing, *rates, calm_below=_CALM_BELOW)


@dataclass(frozen=True)
class _Rung:
    genome: Genome
    architecture: Chain
    work: int
    batch_size: int


def make_plan(worker: LocalWorker, budget: Budget, settings: Settings, given: Sequence[Genome | TrunkGenome]) -> Plan:
    """Genomes that are given take the place of the founder, and of the trunks to choose from."""
    starts, trunks = [one for one in given if isinstance(one, Genome)], _trunks(worker, budget, settings, given)
    data, search, rng = worker.data, settings.search, Random(settings.seed)
    task, images = task_of(data), len(data.split(0).training)
    if settings.augmentation.turn and not task.image.is_square:
        raise AvidityError("augmentation.turn needs square images, and these are not. Use mirror and upend instead.")
    options = starts[:1] or [founder(size, task, rng) for size in _SIZES]
    limits = Limits(settings, data)
    limits.require(decode(options[0], task).architecture, "The first network" if starts else "The smallest network")
    genome, batch_size, price = _largest_worthwhile(options, worker, budget, settings, limits)
    architecture = decode(genome, task).architecture
    for views in VIEWS.values():
        # Timed now, while no worker is using the cores.
        limits.allow(architecture, views if task.image.is_square else views[:3])
    is_alone = settings.ensemble.max_members == 1 or not limits.allow_together([(architecture, ("plain",))] * 2)
    by_clock, may_tile = budget.unit == "seconds", task.tiles is not None and not starts
    tile_price = data.store.seconds_to_read_mosaics() if may_tile and by_clock else 0.0
    total = max(budget.left() / (1 if by_clock else worker.slots), price)
    epoch_price = price * images / batch_size
    epochs = total / epoch_price

    is_asked = bool(search.share) or not search.final_training or search.keep_searching
    turns = round(total / max(_turn_epochs(images) * epoch_price, _TURN_STEPS * price))
    # Past an ample number, more budget buys longer turns as well as more of them.
    turns = min(turns, _AMPLE_TURNS * max(round((turns / 4 / _AMPLE_TURNS) ** 0.5), 1))
    turns = max(turns, 1, math.ceil(max(len(starts), data.folds_to_score) / worker.slots), _LINEAGE_TURNS * is_asked)
    searches = is_asked or (turns >= _LINEAGE_TURNS and search.share is None and not starts)
    probe = max(min(_PROBE_SHARE * total, total / turns / 2), _PROBE_STEPS * price)
    said = settings.augmentation
    is_all_known = len(known_flips(said)) == len(VIEWS["dihedral"]) and not open_distortions(said)
    if trunks or may_tile:
        # They need a rival to be measured against.
        probe = max(min(probe, total / 5), price)
    elif is_all_known or epochs < _EPOCHS_TO_PROBE or probe > total / 5:
        probe = 0
    # A member that holds out a validation part trains on the whole of the training part anyway.
    refits = search.final_training and data.may_train_on_all

    # What suited another task's images may change these ones' labels, so flips are found afresh.
    lifetime = epochs / turns * (2 if search.inherit and turns > 1 else 1)
    recipes = [{}] if starts else founding_recipes(epochs, total / price, lifetime, images)
    rate = float(np.interp(epochs / turns, *_RATE_BY_EPOCHS)) * muon_rate_for(images)
    founders = [with_recipe(one, rng, symmetry="none", **recipe) for one in starts or [genome] for recipe in recipes]
    first = decode(founders[0], task).architecture
    may_pose = settings.augmentation.poses is not False and batch_size >= first.poses
    if len(recipes) > 1 and not (may_pose and limits.allow(first, VIEWS["mirror"])):
        del founders[0], recipes[0]
    elif starts:
        # Without its flips it may have gained poses.
        limits.require(first, "The first network")
    work, asked_rate = architecture.cost().work, settings.training.learning_rate
    tiled = _tiled_founder(worker, limits, work, rng) if may_tile else None
    for_one_brood = math.ceil((1 + search.brood) / (1 - _REFIT_SHARE))
    lineage_turns = max(_LINEAGE_TURNS, for_one_brood, turns if is_alone else 0)
    if starts and not searches:
        lineage_turns = max(turns * worker.slots // len(starts), 1)
    return Plan(
        founders=tuple(founders),
        work=work,
        step_price=price,
        epochs=epochs,
        batch_size=batch_size,
        learning_rates=(asked_rate or rate, asked_rate or _RATE_WITH_POSES * rate),
        probe_steps=int(probe / price),
        turn=max(total - probe, price) / turns,
        turns=turns,
        lineage_turns=lineage_turns,
        refit_share=(1 - search.share if search.share else _REFIT_SHARE) * refits,
        ends_on_all_images=refits and turns * worker.slots == 1 and TAIL * total >= _FEWEST_TAIL_STEPS * price,
        delivers_one=is_alone,
        searches=searches,
        tiled_founder=tiled and with_recipe(tiled, rng, symmetry="none", **recipes[0] | {"poses": False}),
        tile_price=tile_price,
        trunks=trunks,
    )


def _trunks(
    worker: LocalWorker, budget: Budget, settings: Settings, given: Sequence[Genome | TrunkGenome]
) -> tuple[Ladder, ...]:
    own, image = tuple(map(ladder_of, settings.backbones)), task_of(worker.data).image
    built_in = [ladder for ladder in BUILT_IN if all(ladder[0].backbone != mine[0].backbone for mine in own)]
    if given:
        names = {one.backbone for one in given if isinstance(one, TrunkGenome)}
        if names and not settings.uses_trunks:
            raise AvidityError("These genomes start from pretrained networks. Leave out --no-pretrained.")
        known = [ladder for ladder in (*own, *built_in) if names & {rung.backbone for rung in ladder}]
        unknown = sorted(names - {rung.backbone for ladder in known for rung in ladder})
        return tuple(dict.fromkeys([*own, *known, *map(ladder_of, unknown)]))
    can_pay = min(image.height, image.width) >= _SMALLEST_FOR_TRUNKS and budget.left() >= _LEAST_FOR_TRUNKS[budget.unit]
    # The user's come first, so that they are tried even where time is short.
    return (*own, *built_in) if settings.uses_trunks and can_pay else own


def _turn_epochs(images: int) -> float:
    """Beyond this, a restart and another member gain more than an unbroken run does."""
    return 20 * (images / 1000) ** 0.15


def _tiled_founder(worker: LocalWorker, limits: Limits, work: int, rng: Random) -> Genome | None:
    """The one that is nearest to the founder in cost."""
    task = task_of(worker.data)
    options = [
        (genome := founder(size, task, rng, source="tiles"), decode(genome, task).architecture) for size in _SIZES
    ]
    genome, architecture = min(options, key=lambda option: abs(math.log(option[1].cost().work / work)))
    return genome if worker.cache.can_hold(architecture.input) and limits.allow(architecture) else None


def _largest_worthwhile(
    options: Sequence[Genome], worker: LocalWorker, budget: Budget, settings: Settings, limits: Limits
) -> tuple[Genome, int, float]:
    """Returns it with its batch size and the price of one step."""
    ladder: list[_Rung] = []
    for genome in options:
        architecture = decode(genome, task_of(worker.data)).architecture
        work = architecture.cost().work
        batch = settings.training.batch_size or batch_size_for(images_deserved(work), len(worker.data.labels))
        if ladder and not limits.allow(architecture):
            break
        if not ladder or (worker.cache.can_hold(architecture.input) and worker.has_room_for(architecture, batch)):
            ladder.append(_Rung(genome, architecture, work, batch))

    def measure(rung: _Rung) -> float:
        return worker.seconds_per_step(rung.architecture, Recipe(rung.batch_size, _TYPICAL)) if by_clock else 1.0

    def is_worthwhile(rung: _Rung, image_price: float) -> bool:
        # Where images are few, a larger network gains more than many more members do.
        wanted, plenty = images_deserved(rung.work), _PLENTY_OF_EPOCHS * len(worker.data.labels)
        return min(wanted, (wanted * plenty) ** 0.5) * image_price <= budget.left()

    by_clock = budget.unit == "seconds"
    rung, price = ladder[0], measure(ladder[0])
    while larger := sorted((other for other in ladder if other.work > rung.work), key=lambda other: other.work):
        # Larger networks use a machine better, so scaling up a measured price errs on the safe side.
        per_work = price / rung.batch_size / rung.work
        safe = [one for one in larger if is_worthwhile(one, per_work * one.work if by_clock else 1 / one.batch_size)]
        # Across a wide gap it errs so far that the next rung is worth timing anyway.
        if not safe and larger[0].work < _WIDE_GAP * rung.work:
            break
        higher = safe[-1] if safe else larger[0]
        higher_price = measure(higher)
        if not safe and not is_worthwhile(higher, higher_price / higher.batch_size):
            break
        rung, price = higher, higher_price
    return rung.genome, rung.batch_size, price
