"""Trains and scores networks on one device."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from avidity.budget import Clock
from avidity.data.training_set import Split, TrainingSet
from avidity.models import Architecture, Network, build_network, cost_of, to_device
from avidity.models.folding import fold_normalisation
from avidity.models.inheritance import inherit
from avidity.task import Geometry, Indices, View
from avidity.training.cache import ImageCache
from avidity.training.device import Hardware, cudnn_kernels, full_float32, is_out_of_memory
from avidity.training.job import Job, Outcome, Weights
from avidity.training.loop import Checkpoints, train
from avidity.training.patience import EarlyStopping
from avidity.training.step import TrainingStep

_PREDICTION_COST = 0.35
"""The cost of predicting an image, as a share of the cost of training on it."""
_DISTORTED_IMAGES = 256
"""How many held-out images get each distortion. Where fewer are held out, each is distorted several times."""


class Trainer:
    """Runs jobs in this process. The driver has one trainer, and so has each Dask worker."""

    def __init__(self, data: TrainingSet, hardware: Hardware, clock: Clock, *, repeatable: bool = True) -> None:
        """`repeatable` gives up a little speed on CUDA for kernels that give the same bits every time."""
        self.data, self.hardware, self.clock, self.repeatable = data, hardware, clock, repeatable
        self.images = ImageCache(data.store, hardware)
        self.labels = self.on_device(data.labels)

    def run(self, job: Job, checkpoints: Checkpoints | None = None) -> Outcome:
        """Train and score a network. A job that lacks memory is charged one step, so that a budget in steps ends."""
        if not self.hardware.has_room_for(cost_of(job.architecture), job.recipe.batch_size):
            return Outcome(steps=1, failure="too large")
        try:
            with self.seeded(job.seed):
                return self._train(job, checkpoints)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            return Outcome(steps=1, failure="out of memory")

    def examine(self, network: Network, rows: Indices, views: Sequence[View], batch_size: int) -> Outcome:
        """Return a network's present weights, and its predictions for those rows."""
        inputs = self.images.at(network.architecture.input)
        held_out = {view: self._predict(network, inputs, self.on_device(rows), batch_size, view) for view in views}
        return Outcome({name: tensor.cpu() for name, tensor in network.state_dict().items()}, held_out)

    def build(self, architecture: Architecture, inputs: Tensor, rows: Tensor) -> Network:
        """Return a new network on the device, initialised for those rows of the inputs."""
        network = build_network(architecture).to(self.hardware.device)
        network.initialise_from(inputs, rows)
        return network

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Seed PyTorch, and put the caller's random state back afterwards."""
        device = self.hardware.device
        accelerators = [] if device.type == "cpu" else [device]
        with torch.random.fork_rng(accelerators, device_type=device.type), cudnn_kernels(repeatable=self.repeatable):
            # torch.manual_seed would seed every GPU, and only this one's state is put back.
            self.hardware.set_random_state(torch.Generator(device).manual_seed(seed).get_state())
            torch.default_generator.manual_seed(seed)
            yield

    def on_device(self, indices: Indices) -> Tensor:
        return torch.as_tensor(indices, device=self.hardware.device)

    def epoch(self, split: Split) -> Tensor:
        """Return the rows of one epoch of the split's training images."""
        return self.on_device(self.data.target.epoch(split.training, self.data.labels))

    def _train(self, job: Job, checkpoints: Checkpoints | None) -> Outcome:
        started, scoring, batch_size, target = self.clock(), job.split.scoring, job.recipe.batch_size, self.data.target
        inputs, rows = self.images.at(job.architecture.input), self.epoch(job.split)
        network = self.build(job.architecture, inputs, rows)
        if job.recipe.he_initialised_head:
            nn.init.kaiming_normal_(network.classifier.weight)
        inherited = inherit(network, job.initial_weights) if job.initial_weights else 0.0
        predict = partial(self._predict, network, inputs, self.on_device(scoring), batch_size)
        accuracy = partial(target.accuracy, labels=self.data.labels[scoring])
        stopper = EarlyStopping(network, job.early_stopping, predict, accuracy) if job.early_stopping else None

        distorted = bool(job.distortions) * _DISTORTED_IMAGES * (1 + len(job.distortions))
        passes = (len(scoring) * len(job.views) + distorted / job.architecture.input.parts) * job.architecture.passes
        ready = self.clock()
        allowance = replace(job.allowance.after(ready - started), reserved_steps=_PREDICTION_COST * passes / batch_size)
        teachers = [self._teacher(*teacher) for teacher in job.teachers]
        step = TrainingStep(network, inputs, self.labels, target, job.recipe, self.hardware, teachers)
        steps = train(step, rows, allowance, self.clock, stopper, checkpoints)
        training_seconds = self.clock() - ready

        known: dict[View, Tensor] = {"plain": stopper.restore_best()} if stopper else {}
        outcome = self.examine(network, scoring, [view for view in job.views if view not in known], batch_size)
        results = outcome.weights, known | outcome.held_out, self._distort(job, network) if job.distortions else {}
        return Outcome(*results, inherited, steps, training_seconds, self.clock() - started)

    def _distort(self, job: Job, network: Network) -> dict[str, Tensor]:
        """Return the predictions for a sample of held-out images, plain and under each of the job's distortions."""
        geometry, scoring, found = job.architecture.input, job.split.scoring, defaultdict[str, list[Tensor]](list)
        rows = self.on_device(scoring[np.arange(_DISTORTED_IMAGES) * len(scoring) // _DISTORTED_IMAGES])
        predict = partial(self._predict, network, batch_size=job.recipe.batch_size, geometry=replace(geometry, tiles=0))
        for batch in rows.split(job.recipe.batch_size):
            plain = geometry.draw(self.images.at(geometry), batch).float()
            for kind in (None, *job.distortions):
                images = geometry.augment(plain, job.recipe.augmentation.only(kind)) if kind else plain
                found[kind or "plain"].append(predict(images, torch.arange(len(batch))))
        return {"rows": rows.cpu()} | {name: torch.cat(parts) for name, parts in found.items()}

    def _teacher(self, architecture: Architecture, weights: Weights) -> Network:
        network = build_network(architecture).eval()
        network.load_state_dict(weights)
        fold_normalisation(network)
        return to_device(network, self.hardware.device)

    @torch.inference_mode()
    def _predict(
        self,
        network: Network,
        inputs: Tensor,
        rows: Tensor,
        batch_size: int,
        view: View = "plain",
        geometry: Geometry | None = None,
    ) -> Tensor:
        """Return the predictions for those rows of the inputs, on the CPU."""
        if not len(rows):
            return torch.empty(0, 0)
        # Without gradients a larger batch fits. It keeps an accelerator busy, but would overflow a CPU's cache.
        size = max(1, batch_size // network.architecture.passes) * (1 if self.hardware.device.type == "cpu" else 8)
        batches = (inputs[batch].to(self.hardware.dtype) for batch in rows.split(size))
        network.eval()
        with self.hardware.autocast(), full_float32():
            return torch.cat([network.predict(batch, [view], self.data.target, geometry) for batch in batches]).cpu()
