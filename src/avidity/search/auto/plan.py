"""Turns a budget into a plan: how large the networks are, how many, and how much goes to the search.

The rules look only at the number and size of the images and at what the budget can pay for. docs/method.md explains
them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from avidity.search.sizing import (
    MEMBER_EPOCHS,
    augmentation_for,
    batch_size_for,
    images_deserved,
    muon_rate_for,
    task_of,
)
from avidity.settings import Settings
from avidity.spaces.chain import Chain
from avidity.spaces.macro import Design, Genome, decode
from avidity.spaces.operators import Size, founder, with_recipe
from avidity.training.budget import Budget
from avidity.training.recipe import Recipe
from avidity.workers.local import LocalWorker

_SIZES = (
    *(Size(8, 8), Size(16, 8), Size(16, 16), Size(24, 16), Size(32, 16), Size(32, 24), Size(32, 32), Size(32, 48)),
    *(Size(32, 64), Size(32, 64, 1), Size(32, 96, 1), Size(32, 128, 1), Size(64, 64, 1), Size(64, 96, 1)),
)
_WIDE_GAP = 2.2
_MEMBER_STEPS = 250
_TRIAL_STEPS, _FEWEST_TRIALS, _AMPLE_TRIALS = 24, 9, 20
_EPOCHS_TO_PROBE, _PROBE_SHARE, _PROBE_STEPS = 5, 0.06, 60
_EPOCHS_TO_SEARCH, _SEARCH_SHARES = 40, (0.18, 0.35)


@dataclass(frozen=True)
class Plan:
    """Amounts are in the budget's unit."""

    founders: tuple[Genome, ...]
    work: int
    """The first founder's. Other networks must cost about as much."""
    step_price: float
    epochs: float
    """What the whole budget would buy the founder."""
    batch_size: int
    learning_rate: float
    probe_steps: int
    """For the first candidate, which shows which flips keep the label. 0 to skip it."""
    search: float
    trial_steps: int
    """For each candidate of the search. Equal time would favour whatever is cheapest, so early in training."""
    population: int
    members: int

    def recipe(self, design: Design) -> Recipe:
        return Recipe(self.batch_size, design.augmentation, design.label_smoothing, self.learning_rate)


@dataclass(frozen=True)
class _Rung:
    genome: Genome
    architecture: Chain
    work: int
    batch_size: int


def make_plan(worker: LocalWorker, budget: Budget, settings: Settings, starts: Sequence[Genome]) -> Plan:
    """`starts`, where there are any, take the founder's place."""
    task, images = task_of(worker.data), len(worker.data.split(0).training)
    options = starts[:1] or [founder(size, task, Random(settings.seed)) for size in _SIZES]
    genome, batch_size, price = _largest_worthwhile(options, worker, budget, settings)
    total = max(budget.left(), price)
    epoch_price = price * images / batch_size
    epochs = total / epoch_price

    share = settings.search.share if settings.search.final_training else 1.0
    if starts and share != 1:
        share = (share or _SEARCH_SHARES[1]) * settings.search.keep_searching
    search, trials = _search_effort(total, epochs, max(epoch_price, _TRIAL_STEPS * price), share)
    member_price = max(MEMBER_EPOCHS * epoch_price, _MEMBER_STEPS * price)
    members = max(round((total - search) / member_price), 1 if search else len(starts), 1)
    members = min(members, settings.ensemble.max_members)
    augmentation = augmentation_for(epochs * (1 - search / total) / members, images)
    # What suited another task's images may change these ones' labels, so flips are found afresh.
    recipe = {"symmetry": "none"} | ({} if starts else augmentation)
    founders = tuple(with_recipe(one, Random(settings.seed), **recipe) for one in starts or [genome])
    trial = search / trials if trials else 0.0
    probe = max(2 * trial or _PROBE_SHARE * total / members, _PROBE_STEPS * price)
    if search:
        probe = min(probe, search / 4)
    return Plan(
        founders=founders,
        work=decode(genome, task).architecture.cost().work,
        step_price=price,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=settings.training.learning_rate or muon_rate_for(images),
        probe_steps=max(1, int(probe / price)) if search or (epochs >= _EPOCHS_TO_PROBE and probe <= total / 5) else 0,
        search=search,
        trial_steps=max(1, int(trial / price)),
        population=settings.search.population or min(max(round(trials**0.5 / 1.6), 2), 12),
        members=members,
    )


def _largest_worthwhile(
    options: Sequence[Genome], worker: LocalWorker, budget: Budget, settings: Settings
) -> tuple[Genome, int, float]:
    """Returns it with its batch size and the price of one step."""
    ladder: list[_Rung] = []
    for genome in options:
        architecture = decode(genome, task_of(worker.data)).architecture
        work = architecture.cost().work
        batch = settings.training.batch_size or batch_size_for(images_deserved(work), len(worker.data.labels))
        if not ladder or (worker.cache.can_hold(architecture.input) and worker.has_room_for(architecture, batch)):
            ladder.append(_Rung(genome, architecture, work, batch))

    def measure(rung: _Rung) -> float:
        return worker.seconds_per_step(rung.architecture, Recipe(rung.batch_size)) if by_clock else 1.0

    def is_worthwhile(rung: _Rung, image_price: float) -> bool:
        return images_deserved(rung.work) * image_price <= budget.left()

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


def _search_effort(total: float, epochs: float, shortest_trial: float, share: float | None) -> tuple[float, int]:
    """What the search may spend and on how many candidates. Nothing, where it could not tell them apart."""
    if share is None:
        share = float(np.interp(math.log(epochs), np.log([_EPOCHS_TO_SEARCH, 1000]), _SEARCH_SHARES, left=0))
        if share * total < _FEWEST_TRIALS * shortest_trial:
            share = 0
    if share == 0:
        return 0.0, 0
    affordable = share * total / shortest_trial
    # Past an ample number, more budget buys longer trials as well as more of them.
    return share * total, round(max(_FEWEST_TRIALS, min(affordable, (_AMPLE_TRIALS * affordable) ** 0.5)))
