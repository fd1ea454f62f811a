"""Turns a budget into a plan: how large the networks are, how many, and how much goes to the search.

The rules look only at the number and size of the images and at what the budget can pay for. docs/method.md explains
them.
"""

import math
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np

from avidity.data.training_set import TrainingSet
from avidity.settings import Settings
from avidity.spaces.architecture import Shape
from avidity.spaces.macro import Design, Genome, Task, decode
from avidity.spaces.operators import Size, founder
from avidity.training.budget import Budget
from avidity.training.recipe import Recipe
from avidity.workers.local import LocalWorker

_SIZES = (
    *(Size(8, 8), Size(16, 8), Size(16, 16), Size(24, 16), Size(32, 16), Size(32, 24), Size(32, 32), Size(32, 48)),
    *(Size(32, 64), Size(32, 64, 1), Size(32, 96, 1), Size(32, 128, 1), Size(64, 64, 1), Size(64, 96, 1)),
)
_IMAGES_PER_MILLION_WORK = 9_000
"""A network is worth its size once the budget can show it this many images for each million of its work."""
_MEMBER_EPOCHS, _MEMBER_STEPS = 35, 250
"""Beyond both of these, another member gains more than longer training does."""
_TRIAL_STEPS, _FEWEST_TRIALS, _AMPLE_TRIALS = 24, 9, 20
_EPOCHS_TO_PROBE, _PROBE_SHARE, _PROBE_STEPS = 5, 0.06, 60
_EPOCHS_TO_SEARCH = 40


@dataclass(frozen=True)
class Plan:
    """Amounts are in the budget's unit."""

    founder: Genome
    work: int
    """The founder's. Other networks must cost about as much."""
    step_price: float
    epochs: float
    """What the whole budget would buy the founder."""
    batch_size: int
    learning_rate: float
    probe: float
    """For the first candidate, which shows which flips keep the label. 0 to skip it."""
    search: float
    trial_steps: int
    """For each candidate of the search. Equal time would favour whatever is cheapest, so early in training."""
    population: int
    members: int

    def recipe(self, design: Design) -> Recipe:
        return Recipe(self.batch_size, design.augmentation, design.label_smoothing, self.learning_rate)


def task_of(data: TrainingSet) -> Task:
    canvas = data.store.format.canvas
    return Task(Shape(canvas.bands, canvas.height, canvas.width), len(data.classes))


def make_plan(worker: LocalWorker, budget: Budget, settings: Settings) -> Plan:
    task, images = task_of(worker.data), len(worker.data.training_rows(0))
    size, batch_size, price = _largest_worthwhile_size(worker, budget, settings)
    total = max(budget.left(), price)
    epoch_price = price * images / batch_size
    epochs = total / epoch_price

    search, trials = _search_effort(total, epochs, max(epoch_price, _TRIAL_STEPS * price), settings.search.share)
    member_price = max(_MEMBER_EPOCHS * epoch_price, _MEMBER_STEPS * price)
    members = min(max(round((total - search) / member_price), 1), settings.ensemble.max_members)
    augmentation = _augmentation(epochs * (1 - search / total) / members, images)
    genome = founder(size, task, Random(settings.seed), **augmentation)
    trial = search / trials if trials else 0.0
    probe = max(2 * trial or _PROBE_SHARE * total / members, _PROBE_STEPS * price)
    if search:
        probe = min(probe, search / 4)
    return Plan(
        founder=genome,
        work=decode(genome, task).architecture.cost().work,
        step_price=price,
        epochs=epochs,
        batch_size=batch_size,
        # Large steps regularise, which few images need and many do not.
        learning_rate=settings.training.learning_rate or min(max(0.15 * (1000 / images) ** 0.25, 0.05), 0.16),
        probe=probe if search or (epochs >= _EPOCHS_TO_PROBE and probe <= total / 5) else 0.0,
        search=search,
        trial_steps=max(1, int(trial / price)),
        population=settings.search.population or min(max(round(trials**0.5 / 1.6), 2), 12),
        members=members,
    )


def _largest_worthwhile_size(worker: LocalWorker, budget: Budget, settings: Settings) -> tuple[Size, int, float]:
    """Returns it with its batch size and the price of one step."""
    task, images = task_of(worker.data), len(worker.data.labels)
    designs = {size: decode(founder(size, task, Random(0)), task).architecture for size in _SIZES}
    work = {size: architecture.cost().work for size, architecture in designs.items()}
    deserved = {size: _IMAGES_PER_MILLION_WORK * work[size] / 1e6 for size in _SIZES}
    batch = {size: settings.training.batch_size or _batch_size(deserved[size], images) for size in _SIZES}
    ladder = sorted((size for size in _SIZES if worker.cache.can_hold(designs[size].input)), key=work.__getitem__)

    size = ladder[0] if ladder else _SIZES[0]
    while True:
        if budget.unit == "steps":
            price, prices = 1.0, dict.fromkeys(ladder, 1.0)
        else:
            # Larger networks use a machine better, so scaling up a measured price errs on the safe side.
            price = worker.seconds_per_step(designs[size], Recipe(batch[size]))
            prices = {other: price * work[other] * batch[other] / (work[size] * batch[size]) for other in ladder}
        affordable = [other for other in ladder if deserved[other] / batch[other] * prices[other] <= budget.left()]
        if not affordable or work[affordable[-1]] <= work[size]:
            return size, batch[size], price
        size = affordable[-1]


def _batch_size(images_to_show: float, images: int) -> int:
    wanted = min(images_to_show, _MEMBER_EPOCHS * images) ** 0.5 / 2.2
    return min(max(2 ** round(math.log2(wanted)), 32), 512)


def _search_effort(total: float, epochs: float, shortest_trial: float, share: float | None) -> tuple[float, int]:
    """What the search may spend and on how many candidates. Nothing, where it could not tell them apart."""
    if share is None:
        share = float(np.interp(math.log(epochs), np.log([_EPOCHS_TO_SEARCH, 1000]), [0.18, 0.35], left=0))
        if share * total < _FEWEST_TRIALS * shortest_trial:
            share = 0
    if share == 0:
        return 0.0, 0
    affordable = share * total / shortest_trial
    # Past an ample number, more budget buys longer trials as well as more of them.
    return share * total, round(max(_FEWEST_TRIALS, min(affordable, (_AMPLE_TRIALS * affordable) ** 0.5)))


def _augmentation(epochs: float, images: int) -> dict[str, Any]:
    """Stronger the more often a member will see each image, and the fewer images there are."""
    repetition = epochs / (images / 1000) ** 0.5
    shift = next(shift for below, shift in ((0.8, 0.0), (4, 0.04), (20, 0.08), (math.inf, 0.125)) if repetition < below)
    return {"shift": shift} | ({"rotation": 15.0, "zoom": 0.2} if repetition >= 8 else {})
