"""The one training loop."""

import math
import time
from collections.abc import Callable, Iterator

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
    stop_after_epoch: Callable[[], bool] | None = None,
) -> int:
    """Trains on `rows` of the images, annealing over the allowance. Returns the steps taken, at least one."""
    started = last = time.monotonic()
    step = TrainingStep(network, images, labels, recipe, hardware)
    batches, done, fastest = endless_batches(rows, recipe.batch_size), 0.0, math.inf
    while done < 1:
        step(next(batches), recipe.rate_factor(done))
        if step.taken % _STEPS_BETWEEN_WAITS == 0:
            hardware.wait()
        now = time.monotonic()
        fastest, last = min(fastest, now - last), now
        if allowance.unit == "steps":
            done = step.taken / allowance.amount
        else:
            # The first step is slow, and says nothing of the pace.
            seconds = max(allowance.amount - allowance.kept_back * fastest * (step.taken > 1), allowance.amount / 2)
            done = (now - started) / max(seconds, 1e-9)
        if stop_after_epoch and (done >= 1 or step.taken % steps_per_epoch(len(rows), recipe.batch_size) == 0):
            if stop_after_epoch():
                break
            network.train()
    hardware.wait()
    return step.taken


def steps_per_epoch(images: int, batch_size: int) -> int:
    return -(-images // batch_size)


def endless_batches(rows: Tensor, size: int) -> Iterator[Tensor]:
    """Shuffled epochs, end to end, cut into batches that all have the same size."""
    queue = rows[:0]
    while True:
        while len(queue) < size:
            queue = torch.cat([queue, rows[torch.randperm(len(rows), device=rows.device)]])
        yield queue[:size]
        queue = queue[size:]
