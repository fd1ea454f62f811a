"""The one training loop."""

import time
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from avidity.training.budget import Allowance
from avidity.training.device import Hardware
from avidity.training.recipe import Recipe
from avidity.training.step import TrainingStep

# The clock times the device only if the host is never far ahead of it.
_STEPS_BETWEEN_WAITS = 8


def train(
    network: nn.Module,
    images: Tensor,
    labels: Tensor,
    rows: Tensor,
    recipe: Recipe,
    allowance: Allowance,
    hardware: Hardware,
) -> int:
    """Trains on `rows` of the images, annealing over the allowance. Returns the steps taken, at least one."""
    started = time.monotonic()
    step = TrainingStep(network, images, labels, recipe, hardware)
    batches, done = _batches(rows, recipe.batch_size), 0.0
    while done < 1:
        step(next(batches), recipe.rate_factor(done))
        if step.taken % _STEPS_BETWEEN_WAITS == 0:
            hardware.wait()
        spent = step.taken if allowance.unit == "steps" else time.monotonic() - started
        done = spent / max(allowance.amount, 1e-9)
    hardware.wait()
    return step.taken


def _batches(rows: Tensor, size: int) -> Iterator[Tensor]:
    """Shuffled epochs, end to end, cut into batches that all have the same size."""
    queue = rows[:0]
    while True:
        while len(queue) < size:
            queue = torch.cat([queue, rows[torch.randperm(len(rows), device=rows.device)]])
        yield queue[:size]
        queue = queue[size:]
