"""Answers a plan's questions about what a network would cost on the workers, and whether it fits there."""

from functools import partial

import torch

from avidity.budget import Budget
from avidity.engine.executor import Executor
from avidity.errors import AvidityError
from avidity.models import Architecture, cost_of
from avidity.task import Geometry
from avidity.training.device import TOO_LARGE
from avidity.training.recipe import Recipe
from avidity.training.step import EAGER_STEPS, TrainingStep
from avidity.training.trainer import Trainer

_TIMED_STEPS = 3
_SLOW_STEP_SECONDS = 0.25
"""Steps that are slower than this are timed only twice."""


class CostModel:
    """Prices are in the budget's unit. With a budget in steps nothing is timed, and every step costs 1."""

    def __init__(self, trainer: Trainer, executor: Executor, budget: Budget) -> None:
        self._trainer, self._executor, self._budget = trainer, executor, budget

    @property
    def workers(self) -> int:
        return self._executor.workers

    def can_hold_images(self, geometry: Geometry) -> bool:
        """Return whether the device has room for all training images in that geometry."""
        return self._trainer.images.can_hold(geometry)

    def has_room_for(self, architecture: Architecture, batch_size: int) -> bool:
        cost = cost_of(architecture)
        return self._executor.map(lambda trainer, *_: trainer.hardware.has_room_for(cost, batch_size), 0, [0])[0]

    def step_price(self, architecture: Architecture, recipe: Recipe, *, in_store: bool = False) -> float:
        return self._budget.price(steps=1, seconds=lambda: self.step_seconds(architecture, recipe, in_store=in_store))

    def step_seconds(self, architecture: Architecture, recipe: Recipe, *, in_store: bool = False) -> float:
        """Time a few real steps. `in_store` times them as SI-ENAS takes them: in this process, with no CUDA graph."""
        if in_store:
            return _time_steps(self._trainer, architecture, recipe, use_graph=False)
        return self._executor.map(partial(_time_steps, use_graph=True), architecture, [recipe])[0]


def _time_steps(trainer: Trainer, architecture: Architecture, recipe: Recipe, *, use_graph: bool) -> float:
    if not (hardware := trainer.hardware).has_room_for(cost_of(architecture), recipe.batch_size):
        raise AvidityError(TOO_LARGE)
    images, times = trainer.images.prepare(architecture.input, recipe.batch_size), []
    rows = torch.arange(recipe.batch_size, device=images.device) % len(images)
    with trainer.seeded(0):
        network = trainer.build(architecture, images, rows[:8])
        step = TrainingStep(network, images, trainer.labels, trainer.data.target, recipe, hardware)
        for _ in range(EAGER_STEPS + _TIMED_STEPS * (use_graph or hardware.device.type != "cuda")):
            started = trainer.clock()
            step(rows, 0.1)
            hardware.wait()
            times.append(trainer.clock() - started)
            if len(times) > 1 and min(times) > _SLOW_STEP_SECONDS:
                break
    return min(times)
