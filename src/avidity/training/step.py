"""One training step, which never waits for the device and which CUDA replays as a graph."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from avidity.models import Network, to_device
from avidity.task import Target
from avidity.task.augment import mix
from avidity.training.device import Hardware
from avidity.training.optimiser import Optimiser
from avidity.training.recipe import Recipe

EAGER_STEPS = 2
"""The steps that are taken before a CUDA graph is captured. In them the libraries choose their kernels."""
_TEACHERS_SHARE = 0.7
"""The weight of the teachers' predictions in the loss, where there are teachers."""


class TrainingStep:
    """Called with a batch's rows and a factor on the learning rate, it augments the batch and takes one step."""

    def __init__(
        self,
        network: Network,
        images: Tensor,
        labels: Tensor,
        target: Target,
        recipe: Recipe,
        hardware: Hardware,
        teachers: Sequence[Network] = (),
    ) -> None:
        self._target, self._teachers = target, teachers
        self.network = to_device(network, hardware.device).train()
        self._images, self._labels, self.recipe, self.hardware = images, labels, recipe, hardware
        self.optimiser = Optimiser(network, recipe, hardware)
        # A graph reads its inputs from fixed addresses.
        self._rows = torch.zeros(recipe.batch_size, dtype=torch.long, device=hardware.device)
        self._rate_factor = torch.zeros((), device=hardware.device)
        self._graph: torch.cuda.CUDAGraph | None = None
        self._captures, self.taken = hardware.device.type == "cuda" and network.can_be_captured, 0

    def __call__(self, rows: Tensor, rate_factor: float) -> None:
        self._rows.copy_(rows)
        self._rate_factor.fill_(rate_factor)
        if self.taken == EAGER_STEPS and self._captures:
            # Launching a small network's hundreds of kernels one by one takes far longer than running them.
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.device(self.hardware.device), torch.cuda.graph(self._graph):
                self._compute()
        if self._graph is None:
            self._compute()
        else:
            self._graph.replay()
        self.taken += 1

    def _compute(self) -> None:
        geometry, recipe = self.network.architecture.input, self.recipe
        strength_factor = (self._rate_factor >= recipe.calm_below).float()
        batch = geometry.augment(geometry.draw(self._images, self._rows).float(), recipe.augmentation, strength_factor)
        batch, own_shares = mix(batch, recipe.augmentation.mixing, strength_factor)
        with self.hardware.autocast():
            outputs = self.network(self.hardware.as_input(batch)).float()
        labels, losses = self._labels[self._rows], partial(self._target.loss, outputs, smoothing=recipe.label_smoothing)
        mixed = losses(labels) if own_shares is None else losses(labels.roll(1, 0)).lerp(losses(labels), own_shares)
        loss = mixed.mean()
        if self._teachers:
            taught = torch.stack([self._ask(teacher, batch) for teacher in self._teachers]).mean(0)
            loss = loss.lerp(self._target.distillation_loss(outputs, taught), _TEACHERS_SHARE)
        self.optimiser.descend(loss, self._rate_factor)

    @torch.no_grad()
    def _ask(self, teacher: Network, batch: Tensor) -> Tensor:
        """Return a teacher's predictions for the augmented batch (Beyer et al., 2022), which it has not memorised."""
        geometry = replace(teacher.architecture.input, tiles=0)
        with self.hardware.autocast():
            return teacher.predict(geometry.resized(batch).to(self.hardware.dtype), ["plain"], self._target, geometry)
