"""Loads pretrained backbones, and computes their features of the images once for all their heads."""

import copy
import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from avidity.budget import Budget
from avidity.data.folds import SET_ASIDE
from avidity.data.hub import Download, DownloadError
from avidity.data.images import as_tensor
from avidity.data.training_set import TrainingSet
from avidity.engine import Engine
from avidity.engine.engine import Workspace
from avidity.errors import AvidityError
from avidity.models import Cost, Preprocess, to_device
from avidity.models.trunk.genome import Tap, Transfer
from avidity.models.trunk.network import Trunk, measured_cost
from avidity.strategies.base import Problem
from avidity.strategies.pretrained.evaluator.backbones import BackboneSize
from avidity.strategies.pretrained.tuning import PretrainedTuning as Tuning
from avidity.task import Geometry, Indices
from avidity.training.trainer import Trainer

_BATCHES = {"cpu": 16, "mps": 64, "cuda": 128}
_IMAGES_TO_TIME = 16
"""The fewest images whose time says something about the speed."""


class Features:
    """A backbone at one size, with its features of as many images as have been paid for."""

    def __init__(
        self, workspace: Workspace, budget: Budget, size: BackboneSize, weights: Path, image: Geometry
    ) -> None:
        self._executor, self._budget, self.size, trainer = workspace.executor, budget, size, workspace.trainer
        self._data, pixels = trainer.data, trainer.data.store.format
        self.input, self.trunk = image.shrunk_to(size.side), _load(trainer, size, weights, image, seed=0)
        # timm leaves at random the weights that a file lacks, and says nothing.
        again = _load(trainer, size, weights, image, seed=1) if size.file else None
        if again and not all(map(torch.equal, self.trunk.parameters(), again.parameters())):
            raise AvidityError(f"Cannot load {weights} as {size.backbone}: it lacks some of that model's weights.")
        if (pixels.canvas.bands, pixels.canvas.dtype) == (3, "uint8") and not image.is_volume:
            self.trunk.expect_photos(pixels.mean, pixels.std)
        self._cost, self._found = measured_cost(self.trunk, self.input), list[Tensor]()
        self._for_workers, self._order = copy.deepcopy(self.trunk), _order_of_reading(self._data)[: Tuning.most_images]
        self.price = self._cost.multiply_adds / Tuning.multiply_adds_for_a_step
        """The price of one image, in the budget's unit. In seconds it is known after the first call of `extend`."""
        self.uncharged_steps = 0

    @property
    def rows(self) -> Indices:
        return self._order[: sum(map(len, self._found))]

    def architecture(self, taps: tuple[Tap, ...], trunk_cost: Cost | None = None) -> Transfer:
        """Return the network with a head on those taps. Its backbone's cost defaults to that of the whole backbone."""
        outputs = self._data.target.outputs
        head = outputs * sum(tap.width for tap in taps)
        cost = (trunk_cost or self._cost) + Cost(head + outputs, head, 0)
        return Transfer(
            self.input, self.size.backbone, self.size.side, taps, outputs, cost, reads_slices=self.input.is_volume
        )

    def values(self) -> Tensor:
        return torch.cat(self._found).float()

    def extend(self, amount: float, most_images: float = math.inf) -> None:
        """Compute the features of as many more images as that amount of the budget pays for."""
        budget, before = self._budget, len(self.rows)
        deadline = budget.clock() + budget.seconds_in(amount)
        paid_for = budget.price(steps=amount / self.price, seconds=math.inf)
        end = int(min(most_images, len(self._order), before + paid_for))
        # The first call is slow, so a second one finds the speed.
        for images in () if self._found else (_IMAGES_TO_TIME, 2 * _IMAGES_TO_TIME):
            self._compute(min(images * self._executor.workers, end - len(self.rows)))
        while (count := min(affordable := (deadline - budget.clock()) / self.price, end - len(self.rows))) >= 1:
            # At most half of the time goes into one call, so that a wrong guess at the speed is noticed in time.
            self._compute(int(min(count, max(affordable / 2, 2 * _IMAGES_TO_TIME))))
        self.uncharged_steps += math.ceil(budget.price(steps=(len(self.rows) - before) * self.price))

    def _compute(self, count: int) -> None:
        self._budget.check_deadline()
        if count <= 0:
            return
        started, rows = self._budget.clock(), self._order[len(self.rows) :][:count]
        parts = np.array_split(rows, min(self._executor.workers, count))
        is_first = not self._found
        self._found += self._executor.map(_features_of, self._for_workers, [(self.input, part) for part in parts])
        if is_first or count >= _IMAGES_TO_TIME:
            self.price = self._budget.price(steps=self.price, seconds=max(self._budget.clock() - started, 1e-9) / count)


class BackboneLoader:
    """Downloads and loads backbones. One that cannot be had costs a note, unless it is the user's own file."""

    def __init__(self, engine: Engine, workspace: Workspace, problem: Problem, wanted: Sequence[BackboneSize]) -> None:
        """The downloads of the `wanted` sizes begin at once."""
        self._workspace, self._problem, self._note, self._is_offline = workspace, problem, problem.observer.note, False
        self._loaded, self._download = dict[BackboneSize, Features](), cache(Download)
        for size in (size for size in wanted if not size.file):
            self._download(size.repository)

    def largest_sample(self) -> int:
        return max((len(features.rows) for features in self._loaded.values()), default=0)

    def load(self, size: BackboneSize, image: Geometry, seconds_to_wait: float) -> Features | None:
        if size in self._loaded:
            return self._loaded[size]
        try:
            weights = Path(size.file or self._download(size.repository).wait(self._note, seconds_to_wait))
            features = Features(self._workspace, self._problem.budget, size, weights, image)
        except DownloadError as error:
            if not self._is_offline:
                self._note(f"Going on without {size.backbone}: {error}. 'avidity fetch' gets weights beforehand.")
            self._is_offline = True
        except AvidityError as error:
            if size.file:
                raise
            self._note(f"Going on without {size.backbone}. {error}")
        else:
            if self._problem.limits.allow(features.architecture(features.trunk.taps)):
                return self._loaded.setdefault(size, features)
            self._note(f"Going on without {size.backbone} at {size.side} pixels: it is beyond the limits.")
        return None


def _order_of_reading(data: TrainingSet) -> Indices:
    """Return the rows so that any prefix has the classes in proportion, and enough of a validation part."""
    order = data.stratified(np.arange(len(data.labels)))
    order = order[data.folds[order] != SET_ASIDE]
    if not data.has_validation_part:
        return order
    is_scored = data.folds[order] == 0
    places = np.where(is_scored, 2 * is_scored.cumsum(), (~is_scored).cumsum())
    return order[np.argsort(places, kind="stable")]


def _load(trainer: Trainer, size: BackboneSize, weights: Path, image: Geometry, seed: int) -> Trunk:
    try:
        with trainer.seeded(seed):
            trunk = Trunk(size.backbone, size.side, image, image.is_volume, weights)
        trunk.cut(trunk.possible_taps())
    except Exception as error:  # timm and the loaders raise errors of every kind.
        cause = " ".join(str(error).split())[:200]
        raise AvidityError(f"Cannot load {weights} as {size.backbone} ({cause}). Check the file.") from None
    return trunk


@torch.no_grad()
def _features_of(trainer: Trainer, trunk: Trunk, request: tuple[Geometry, Indices]) -> Tensor:
    (shape, rows), store, device = request, trainer.data.store, trainer.hardware.device
    preprocess, size = Preprocess(shape, *store.normalisation(shape)).to(device), _BATCHES[device.type]
    batches = (as_tensor(store.pixels[rows[start : start + size]]) for start in range(0, len(rows), size))
    to_device(trunk, device).to(trainer.hardware.dtype)
    return torch.cat([trunk(preprocess(batch.to(device))).bfloat16().cpu() for batch in batches])
