"""Runs jobs in this process."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from avidity.data.training_set import TrainingSet
from avidity.errors import AvidityError
from avidity.nets.build import Architecture, Network, build_network, cost_of, passes_of
from avidity.nets.chain import ChainNetwork
from avidity.nets.folding import fold_normalisation
from avidity.nets.inheritance import inherit
from avidity.nets.layout import to_device
from avidity.spaces.augmentation import View
from avidity.training.augment import augment
from avidity.training.budget import Allowance
from avidity.training.cache import ImageCache
from avidity.training.device import Hardware, cudnn_kernels, is_out_of_memory
from avidity.training.loop import Checkpoints, train
from avidity.training.recipe import Recipe
from avidity.training.scoring import EarlyStopping, predict_rows
from avidity.training.step import EAGER_STEPS, TrainingStep, draw_images
from avidity.workers.job import Job, Outcome
from avidity.workers.task import Result, Task

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Unfinished = Callable[[], tuple[Job, nn.Module]]

TOO_LARGE = "The networks do not fit in this device's memory. Lower the batch size, width or resolution."

_WHITENING_PIXELS = 200_000
_TIMED_STEPS, _SLOW_STEP = 3, 0.25
_PREDICTION_TO_TRAINING = 0.35
"""What predicting an image costs, as a share of training on it."""
_BYTES_PER_PARAMETER, _COPIES_OF_ACTIVATIONS = 20, 3


class LocalWorker:
    def __init__(self, data: TrainingSet, hardware: Hardware, *, repeatable: bool = True) -> None:
        """`repeatable` gives up a little speed on CUDA for kernels that give the same bits every time."""
        self.data, self.hardware, self._repeatable = data, hardware, repeatable
        self.cache = ImageCache(data.store, hardware)
        self.labels = self.on_device(data.labels)
        self.unfinished: Unfinished | None = None
        """Gives the network that is in training, should that be interrupted."""

    @property
    def slots(self) -> int:
        """How many tasks can run at once."""
        return 1

    def start(self, job: Job, checkpoints: Checkpoints | None) -> Task[Outcome]:
        return Task(partial(self.run, job, checkpoints))

    def wait(self, tasks: Sequence[Task[Any]]) -> None:
        """Until one of them is done."""
        tasks[0].finish()

    def spread(
        self, function: Callable[["LocalWorker", Shared, Item], Result], shared: Shared, items: Sequence[Item]
    ) -> list[Result]:
        """Calls the function for each item, on whichever workers there are. `shared` must not change."""
        return [function(self, shared, item) for item in items]

    def run(self, job: Job, checkpoints: Checkpoints | None = None) -> Outcome:
        """A job that fails for lack of memory is charged one step, so that a budget in steps still ends."""
        if not self.has_room_for(job.architecture, job.recipe.batch_size):
            return Outcome(steps=1, failure="too large")
        try:
            with self.seeded(job.seed):
                outcome = self._train(job, checkpoints)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            outcome = Outcome(steps=1, failure="out of memory")
        self.unfinished = None
        return outcome

    def examine(self, job: Job, network: nn.Module) -> Outcome:
        """Its weights and held-out predictions, as it stands."""
        held_out = {view: self._predict(job, network, view) for view in job.views}
        return Outcome({name: tensor.cpu() for name, tensor in network.state_dict().items()}, held_out)

    def has_room_for(self, architecture: Architecture, batch_size: int) -> bool:
        """Where memory is overcommitted, running out of it ends the process rather than raising an error."""
        cost = cost_of(architecture)
        activations = _COPIES_OF_ACTIVATIONS * self.hardware.dtype.itemsize * cost.activations * batch_size
        return _BYTES_PER_PARAMETER * cost.parameters + activations <= self.hardware.memory * 0.6

    def seconds_per_step(self, architecture: Architecture, recipe: Recipe, *, eager: bool = False) -> float:
        """Times a few real steps of a network that is then thrown away. `eager` leaves out CUDA's graph."""
        if not self.has_room_for(architecture, recipe.batch_size):
            raise AvidityError(TOO_LARGE)
        images = self.cache.prepare(architecture.input, recipe.batch_size)
        rows = torch.arange(recipe.batch_size, device=images.device) % len(images)
        with self.seeded(0):
            network = self._build(architecture, images, rows[:8])
            step, times = TrainingStep(network, images, self.labels, recipe, self.hardware), []
            for _ in range(EAGER_STEPS + _TIMED_STEPS * (not eager or self.hardware.device.type != "cuda")):
                started = time.monotonic()
                step(rows, 0.1)
                self.hardware.wait()
                times.append(time.monotonic() - started)
                if len(times) > 1 and min(times) > _SLOW_STEP:
                    break
        return min(times)

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Leaves the caller's random state as it was."""
        device = self.hardware.device
        accelerators = [] if device.type == "cpu" else [device]
        with (
            torch.random.fork_rng(accelerators, device_type=device.type),
            cudnn_kernels(repeatable=self._repeatable),
        ):
            # torch.manual_seed would seed every GPU, and only this one's state is put back.
            self.hardware.set_random_state(torch.Generator(device).manual_seed(seed).get_state())
            torch.default_generator.manual_seed(seed)
            yield

    def on_device(self, indices: object) -> Tensor:
        return torch.as_tensor(indices, device=self.hardware.device)

    def _train(self, job: Job, checkpoints: Checkpoints | None) -> Outcome:
        started, allowance = time.monotonic(), job.allowance
        images, rows = self.cache.at(job.architecture.input), self.on_device(self.data.epoch(job.split.training))
        network = self._build(job.architecture, images, rows)
        if job.recipe.he_initialised_head:
            nn.init.kaiming_normal_(network.classifier.weight)
        inherited = inherit(network, job.parent_weights) if job.parent_weights else 0.0
        stopper = None
        if job.early_stopping:
            labels = torch.from_numpy(self.data.labels[job.split.scoring])
            stopper = EarlyStopping(network, job.early_stopping, partial(self._predict, job, network, "plain"), labels)
        ready, self.unfinished = time.monotonic(), lambda: (job, network)
        if allowance.unit == "seconds":
            predictions = len(job.split.scoring) * len(job.views)
            if job.distortions:
                predictions += (
                    len(job.distorted_rows) * (1 + len(job.distortions)) // (job.architecture.input.tiles or 1)
                )
            scoring_steps = _PREDICTION_TO_TRAINING * predictions * passes_of(job.architecture) / job.recipe.batch_size
            allowance = Allowance(allowance.amount - (ready - started), "seconds", scoring_steps)
        teachers = [self._teacher(*teacher) for teacher in job.teachers]
        step = TrainingStep(network, images, self.labels, job.recipe, self.hardware, teachers)
        steps = train(step, rows, allowance, stopper, checkpoints)
        seconds = time.monotonic() - ready
        known: dict[View, Tensor] = {"plain": stopper.restore_best()} if stopper else {}
        outcome = self.examine(replace(job, views=tuple(view for view in job.views if view not in known)), network)
        held_out, distorted = known | outcome.held_out, self._distort(job, network) if job.distortions else {}
        return Outcome(
            outcome.weights, held_out, inherited, steps, seconds, None, time.monotonic() - started, distorted
        )

    def _distort(self, job: Job, network: nn.Module) -> dict[str, Tensor]:
        rows, votes = self.on_device(job.distorted_rows), defaultdict[str, list[Tensor]](list)
        for batch in rows.split(job.recipe.batch_size):
            plain = draw_images(self.cache.at(job.architecture.input), batch).float()
            for kind in (None, *job.distortions):
                images = augment(plain, job.recipe.augmentation.only(kind)) if kind else plain
                votes[kind or "plain"].append(self._predict_rows(job, network, images, torch.arange(len(batch))))
        return {"rows": rows.cpu()} | {name: torch.cat(parts) for name, parts in votes.items()}

    def _teacher(self, architecture: Architecture, weights: Mapping[str, Tensor]) -> Network:
        network = build_network(architecture).eval()
        network.load_state_dict(weights)
        to_device(fold_normalisation(network), self.hardware.device)
        return network

    def _predict(self, job: Job, network: nn.Module, view: View) -> Tensor:
        images, rows = self.cache.at(job.architecture.input), self.on_device(job.split.scoring)
        return self._predict_rows(job, network, images, rows, view)

    def _predict_rows(self, job: Job, network: nn.Module, images: Tensor, rows: Tensor, view: View = "plain") -> Tensor:
        batch_size = max(1, job.recipe.batch_size // passes_of(job.architecture))
        return predict_rows(network, images, rows, view, batch_size, self.hardware)

    def _build(self, architecture: Architecture, images: Tensor, rows: Tensor) -> Network:
        network = build_network(architecture).to(self.hardware.device)
        if isinstance(network, ChainNetwork):
            pixels = len(rows) * architecture.input.height * architecture.input.width
            network.stem.fit(draw_images(images, rows[:: 1 + pixels // _WHITENING_PIXELS]))
        return network
