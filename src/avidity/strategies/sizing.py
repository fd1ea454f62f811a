"""Sizes networks, batches and augmentation to a budget. Every strategy's plan uses these rules."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, ClassVar, Generic, TypeVar

from avidity.models import Architecture, Cost, cost_of
from avidity.strategies.base import Problem
from avidity.task import Augmentation
from avidity.training.recipe import Recipe

Option = TypeVar("Option")


class SizingRules:
    """The tuned numbers of this module. They were chosen on held-out slices of training data."""

    images_per_work = 0.009
    """A network is worth its size if the budget can show it this many images for each multiply-add of its work."""
    most_epochs = 35
    """Beyond this many epochs another member gains more than longer training does, so batches stop growing."""
    batch_size = 2.2, 32, 512
    """A batch is the root of the images to show, divided by the first number, and lies between the other two."""
    work_to_update_a_weight = 300
    """What Muon spends on each weight, in the unit of a network's work on one image."""
    fewest_batches = 8
    """A batch is not enlarged for Muon's sake beyond one in this many of the images."""
    muon_rate = 0.15, 0.05, 0.16
    """Muon's learning rate for 1,000 images, and its bounds. It falls with the fourth root of their number."""
    optimiser: ClassVar[dict[str, Any]] = {"muon_momentum": 0.7, "adam_rate": 0.02, "calm_below": 0.1}
    """Fields of Recipe that differ from its defaults."""
    shift_below_repetition = ((0.8, 0.0), (4, 0.04), (20, 0.08), (math.inf, 0.125))
    """Pairs of a value of `repetition`, and the largest shift to use below it."""
    strong_augmentation = 8, 15.0, 0.2
    """From this value of `repetition` on, images are also rotated by these degrees and zoomed by this much."""


@dataclass(frozen=True)
class SizeOption(Generic[Option]):
    """One size of network that a plan could choose."""

    value: Option
    architecture: Architecture
    batch_size: int
    images_needed: float
    """The size is worthwhile if the budget can show the network this many images."""

    @property
    def work(self) -> int:
        return cost_of(self.architecture).work


def largest_worthwhile(
    problem: Problem,
    options: Sequence[SizeOption[Option]],
    augmentation: Augmentation,
    gap_to_time: float = 1,
    *,
    in_store: bool = False,
) -> tuple[SizeOption[Option], float]:
    """Return the largest option that the budget can train well, with the price of one of its steps.

    The first option is the smallest, and is taken if no other is. Timing costs time, so an option that seems too
    expensive by extrapolation is timed only if it has at least `gap_to_time` times the work of the best so far.
    """
    costs, budget = problem.costs, problem.budget
    allowed = takewhile(lambda option: problem.limits.allow(option.architecture), options[1:])
    usable = [option for option in allowed if costs.can_hold_images(option.architecture.input)]
    usable = [option for option in usable if costs.has_room_for(option.architecture, option.batch_size)]

    def measure(option: SizeOption[Option]) -> float:
        return costs.step_price(option.architecture, Recipe(option.batch_size, augmentation), in_store=in_store)

    def is_worthwhile(option: SizeOption[Option], step_price: float) -> bool:
        return option.images_needed / option.batch_size * step_price <= budget.left()

    best, price = options[0], measure(options[0])
    while larger := sorted((option for option in usable if option.work > best.work), key=lambda option: option.work):
        # Larger networks use a machine better, so scaling up a measured time errs on the safe side.
        per_work = price / best.batch_size / best.work
        safe = [o for o in larger if is_worthwhile(o, budget.price(steps=1, seconds=per_work * o.work * o.batch_size))]
        # A larger network is no faster, so one that fails at the last price need not be timed.
        if not safe and (larger[0].work < gap_to_time * best.work or not is_worthwhile(larger[0], price)):
            break
        next_price = measure(option := safe[-1] if safe else larger[0])
        if not safe and not is_worthwhile(option, next_price):
            break
        best, price = option, next_price
    return best, price


def images_needed(work: int) -> float:
    """Return how many images a network with that much work must be shown to be worth its size."""
    return SizingRules.images_per_work * work


def batch_size_for(images_to_show: float, images: int) -> int:
    divisor, smallest, largest = SizingRules.batch_size
    wanted = max(1, min(images_to_show, SizingRules.most_epochs * images)) ** 0.5 / divisor
    return min(max(2 ** round(math.log2(wanted)), smallest), largest)


def least_batch_size(cost: Cost, images: int) -> int:
    """Return the batch below which updating the weights takes most of a step, as it would in a dense network."""
    wanted = min(SizingRules.work_to_update_a_weight * cost.parameters / cost.work, images / SizingRules.fewest_batches)
    return 2 ** round(math.log2(max(wanted, 1)))


def muon_rate_for(images: int) -> float:
    """Large steps regularise, which a small training set needs and a large one does not."""
    rate, lowest, highest = SizingRules.muon_rate
    return min(max(rate * (1000 / images) ** 0.25, lowest), highest)


def repetition(epochs: float, images: int) -> float:
    """Return how prone training is to memorise its images: the epochs, over the root of the images in thousands."""
    return epochs / (images / 1000) ** 0.5


def augmentation_for(epochs: float, images: int) -> dict[str, Any]:
    """Return fields of Augmentation, which are the stronger the more prone training is to memorise."""
    level, (strong_from, rotation, zoom) = repetition(epochs, images), SizingRules.strong_augmentation
    shift = next(shift for below, shift in SizingRules.shift_below_repetition if level < below)
    return {"shift": shift} | ({"rotation": rotation, "zoom": zoom} if level >= strong_from else {})
