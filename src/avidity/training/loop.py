"""The one training loop."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

import torch
from torch import Tensor

from avidity.budget import Allowance, Clock
from avidity.models import Network
from avidity.training.device import Hardware
from avidity.training.snapshots import Snapshot, nest, unnest
from avidity.training.step import TrainingStep

# The clock times the device only if the host is never far ahead of it.
_STEPS_BETWEEN_WAITS = 8


class Checkpoints(Protocol):
    """Where the training loop saves its state, so that it can continue exactly where it was."""

    def begin(self, network: Network) -> Snapshot | None:
        """Called with the network that is about to train. Returns the state to resume from, if there is one."""

    def is_due(self) -> bool: ...

    def save(self, snapshot: Snapshot) -> None: ...


class Batches(Iterator[Tensor]):
    """An endless series of equally large batches of rows, cut from shuffled epochs."""

    def __init__(self, rows: Tensor, size: int) -> None:
        self._rows, self._size, self.queue = rows, size, rows[:0]

    def __next__(self) -> Tensor:
        while len(self.queue) < self._size:
            self.queue = torch.cat([self.queue, self._rows[torch.randperm(len(self._rows), device=self._rows.device)]])
        batch, self.queue = self.queue[: self._size], self.queue[self._size :]
        return batch


def train(
    step: TrainingStep,
    rows: Tensor,
    allowance: Allowance,
    clock: Clock,
    stop_after_epoch: Callable[[], bool] | None = None,
    checkpoints: Checkpoints | None = None,
) -> int:
    """Trains on `rows` of the images, annealing over the allowance. Returns the steps taken, at least one."""
    started = last = clock()
    recipe, hardware, batches = step.recipe, step.hardware, Batches(rows, step.recipe.batch_size)
    taken, done, fastest = 0, 0.0, math.inf
    if checkpoints and (saved := checkpoints.begin(step.network)):
        taken, done = _restore(saved, step, batches, hardware)
    done_before = done
    while done < 1:
        step(next(batches), recipe.rate_factor(done))
        taken += 1
        if taken % _STEPS_BETWEEN_WAITS == 0:
            hardware.wait()
        now = clock()
        fastest, last = min(fastest, now - last), now
        # The first step is slow, and says nothing about the pace of the others.
        done = allowance.progress(taken, now - started, fastest * (step.taken > 1), done_before)
        if stop_after_epoch and (done >= 1 or taken % steps_per_epoch(len(rows), recipe.batch_size) == 0):
            if stop_after_epoch():
                break
            step.network.train()
        if checkpoints and done < 1 and checkpoints.is_due():
            checkpoints.save(_snapshot(taken, done, step, batches, hardware))
    hardware.wait()
    return taken


def steps_per_epoch(images: int, batch_size: int) -> int:
    return -(-images // batch_size)


def _snapshot(taken: int, done: float, step: TrainingStep, batches: Batches, hardware: Hardware) -> Snapshot:
    place = {"progress": torch.tensor([taken, done], dtype=torch.double), "queue": batches.queue}
    place[f"random {hardware.device.type}"] = hardware.random_state()
    return place | nest(network=step.network.state_dict(), optimiser=step.optimiser.state)


def _restore(
    saved: Mapping[str, Tensor], step: TrainingStep, batches: Batches, hardware: Hardware
) -> tuple[int, float]:
    step.network.load_state_dict(unnest(saved, "network"))
    step.optimiser.load(unnest(saved, "optimiser"))
    batches.queue = saved["queue"].to(hardware.device)
    if (state := saved.get(f"random {hardware.device.type}")) is not None:
        hardware.set_random_state(state)
    taken, done = saved["progress"].tolist()
    return int(taken), done
