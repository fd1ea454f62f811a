"""Runs jobs in this process."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from avidity.data.training_set import TrainingSet
from avidity.nets.inheritance import inherit
from avidity.nets.network import Network
from avidity.spaces.architecture import Architecture
from avidity.training.cache import ImageCache
from avidity.training.device import Hardware
from avidity.training.loop import train
from avidity.training.recipe import Recipe
from avidity.training.scoring import predict_rows
from avidity.training.step import EAGER_STEPS, TrainingStep
from avidity.workers.job import Job, Outcome

_WHITENING_PIXELS = 200_000
_TIMED_STEPS = 3


class LocalWorker:
    def __init__(self, data: TrainingSet, hardware: Hardware) -> None:
        self.data, self.hardware = data, hardware
        self.cache = ImageCache(data.store, hardware.device)
        self._labels = self._on_device(data.labels)

    def run(self, job: Job) -> Outcome:
        started, allowance = time.monotonic(), job.allowance
        images, rows = self.cache.at(job.architecture.input), self._on_device(self.data.training_rows(job.fold))
        with self._seeded(job.seed, exactly=allowance.unit == "steps"):
            network = Network(job.architecture).to(self.hardware.device)
            network.stem.fit(images[rows[:: 1 + len(rows) * images[0, 0].numel() // _WHITENING_PIXELS]])
            inherited = inherit(network, job.parent_weights) if job.parent_weights else 0.0
            ready = time.monotonic()
            if allowance.unit == "seconds":
                allowance = replace(allowance, amount=allowance.amount - (ready - started))
            steps = train(network, images, self._labels, rows, job.recipe, allowance, self.hardware)
            training_seconds = time.monotonic() - ready
            unseen = self._on_device(self.data.held_out_rows(job.fold))
            held_out = {
                view: predict_rows(network, images, unseen, view, job.recipe.batch_size, self.hardware)
                for view in job.views
            }
        weights = {name: tensor.cpu() for name, tensor in network.state_dict().items()}
        return Outcome(weights, held_out, inherited, steps, training_seconds)

    def seconds_per_step(self, architecture: Architecture, recipe: Recipe) -> float:
        """Times a few real steps of a network that is then thrown away."""
        images = self.cache.prepare(architecture.input, recipe.batch_size)
        rows = torch.arange(recipe.batch_size, device=images.device) % len(images)
        with self._seeded(0, exactly=False):
            network = Network(architecture).to(self.hardware.device)
            network.stem.fit(images[:8])
            step, times = TrainingStep(network, images, self._labels, recipe, self.hardware), []
            for _ in range(EAGER_STEPS + _TIMED_STEPS):
                started = time.monotonic()
                step(rows, 0.1)
                self.hardware.wait()
                times.append(time.monotonic() - started)
        return min(times)

    @contextmanager
    def _seeded(self, seed: int, *, exactly: bool) -> Iterator[None]:
        """Leaves the caller's random state as it was. `exactly` gives up a little speed for repeatable kernels."""
        device = self.hardware.device
        accelerators = [] if device.type == "cpu" else [device]
        with (
            torch.random.fork_rng(accelerators, device_type=device.type),
            torch.backends.cudnn.flags(enabled=True, deterministic=exactly),
        ):
            torch.manual_seed(seed)
            yield

    def _on_device(self, indices: object) -> Tensor:
        return torch.as_tensor(indices, device=self.hardware.device)
