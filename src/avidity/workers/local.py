"""Runs jobs in this process."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from avidity.data.training_set import TrainingSet
from avidity.nets.build import Architecture, Network, build_network
from avidity.nets.chain import ChainNetwork
from avidity.nets.inheritance import inherit
from avidity.spaces.augmentation import View
from avidity.training.budget import Allowance
from avidity.training.cache import ImageCache
from avidity.training.device import Hardware
from avidity.training.loop import train
from avidity.training.recipe import Recipe
from avidity.training.scoring import EarlyStopping, predict_rows
from avidity.training.step import EAGER_STEPS, TrainingStep
from avidity.workers.job import Job, Outcome

_WHITENING_PIXELS = 200_000
_TIMED_STEPS, _SLOW_STEP = 3, 0.25
_PREDICTION_TO_TRAINING = 0.35
"""What predicting an image costs, as a share of training on it."""


class LocalWorker:
    def __init__(self, data: TrainingSet, hardware: Hardware, *, repeatable: bool = True) -> None:
        """`repeatable` gives up a little speed on CUDA for kernels that give the same bits every time."""
        self.data, self.hardware, self._repeatable = data, hardware, repeatable
        self.cache = ImageCache(data.store, hardware.device)
        self.labels = self.on_device(data.labels)

    def run(self, job: Job) -> Outcome:
        started, allowance = time.monotonic(), job.allowance
        images, rows = self.cache.at(job.architecture.input), self.on_device(job.split.training)
        unseen, batch_size = self.on_device(job.split.scoring), job.recipe.batch_size

        def predict(view: View) -> Tensor:
            return predict_rows(network, images, unseen, view, batch_size, self.hardware)

        with self.seeded(job.seed):
            network = self._build(job.architecture, images, rows)
            if job.recipe.he_initialised_head:
                nn.init.kaiming_normal_(network.classifier.weight)
            inherited = inherit(network, job.parent_weights) if job.parent_weights else 0.0
            stopper = None
            if job.early_stopping:
                labels = torch.from_numpy(self.data.labels[job.split.scoring])
                stopper = EarlyStopping(network, job.early_stopping, partial(predict, "plain"), labels)
            ready = time.monotonic()
            if allowance.unit == "seconds":
                scoring_steps = _PREDICTION_TO_TRAINING * len(unseen) * len(job.views) / batch_size
                allowance = Allowance(allowance.amount - (ready - started), "seconds", scoring_steps)
            steps = train(network, images, self.labels, rows, job.recipe, allowance, self.hardware, stopper)
            training_seconds = time.monotonic() - ready
            known = {"plain": stopper.restore_best()} if stopper else {}
            held_out = {view: known[view] if view in known else predict(view) for view in job.views}
        weights = {name: tensor.cpu() for name, tensor in network.state_dict().items()}
        return Outcome(weights, held_out, inherited, steps, training_seconds)

    def seconds_per_step(self, architecture: Architecture, recipe: Recipe) -> float:
        """Times a few real steps of a network that is then thrown away."""
        images = self.cache.prepare(architecture.input, recipe.batch_size)
        rows = torch.arange(recipe.batch_size, device=images.device) % len(images)
        with self.seeded(0):
            network = self._build(architecture, images, rows[:8])
            step, times = TrainingStep(network, images, self.labels, recipe, self.hardware), []
            for _ in range(EAGER_STEPS + _TIMED_STEPS):
                started = time.monotonic()
                step(rows, 0.1)
                self.hardware.wait()
                times.append(time.monotonic() - started)
                if len(times) > 1 and min(times) > _SLOW_STEP:
                    break
        return min(times)

    def _build(self, architecture: Architecture, images: Tensor, rows: Tensor) -> Network:
        network = build_network(architecture).to(self.hardware.device)
        if isinstance(network, ChainNetwork):
            network.stem.fit(images[rows[:: 1 + len(rows) * images[0, 0].numel() // _WHITENING_PIXELS]])
        return network

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Leaves the caller's random state as it was."""
        device = self.hardware.device
        accelerators = [] if device.type == "cpu" else [device]
        with (
            torch.random.fork_rng(accelerators, device_type=device.type),
            torch.backends.cudnn.flags(enabled=True, deterministic=self._repeatable),
        ):
            torch.manual_seed(seed)
            yield

    def on_device(self, indices: object) -> Tensor:
        return torch.as_tensor(indices, device=self.hardware.device)
