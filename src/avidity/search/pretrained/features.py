"""One trunk's features of the images, computed once and shared by all its heads."""

import copy
import math
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from avidity.data.folds import SET_ASIDE, Indices, stratified_order
from avidity.data.images import as_tensor
from avidity.data.training_set import TrainingSet
from avidity.errors import AvidityError
from avidity.nets.layout import to_device
from avidity.nets.preprocess import Preprocess
from avidity.nets.transfer import Trunk, measured_cost
from avidity.search.pretrained.backbones import Rung
from avidity.search.sizing import task_of
from avidity.search.trials import Trials
from avidity.spaces.shapes import Cost, Shape
from avidity.spaces.transfer import Tap, Transfer
from avidity.workers.local import LocalWorker

MOST_IMAGES = 20_000
"""A linear head gains little from more."""
_BATCHES = {"cpu": 16, "mps": 64, "cuda": 128}
_MULTIPLY_ADDS_A_STEP = 2e10
"""What a budget in steps is charged."""
_FIRST_IMAGES = 32


class Features:
    def __init__(self, trials: Trials, rung: Rung, weights: Path) -> None:
        self._trials, self.rung, data = trials, rung, trials.data
        self.input, pixels = task_of(data).image.shrunk_to(rung.side), data.store.format
        self.trunk = _load(trials.worker, rung, weights, seed=0)
        # timm leaves at random what a file lacks, and says nothing.
        if rung.file and not all(
            map(torch.equal, self.trunk.parameters(), _load(trials.worker, rung, weights, 1).parameters())
        ):
            raise AvidityError(f"Cannot load {weights} as {rung.backbone}: it lacks some of that model's weights.")
        if (pixels.canvas.bands, pixels.canvas.dtype) == (3, "uint8"):
            self.trunk.expect_photos(pixels.mean, pixels.std)
        self.cost = measured_cost(self.trunk, self.input.channels)
        self._packed, self._order = copy.deepcopy(self.trunk), _order_of_reading(data)[:MOST_IMAGES]
        self._found: list[Tensor] = []
        self.unbilled_steps, self.price = 0, self.cost.multiply_adds / _MULTIPLY_ADDS_A_STEP
        """`price` is that of one image, in the budget's unit."""

    @property
    def rows(self) -> Indices:
        return self._order[: sum(map(len, self._found))]

    def architecture(self, taps: tuple[Tap, ...]) -> Transfer:
        """With the whole trunk's cost, and the head's."""
        classes = len(self._trials.data.classes)
        head = classes * sum(tap.width for tap in taps)
        return Transfer(
            self.input, self.rung.backbone, self.rung.side, taps, classes, self.cost + Cost(head + classes, head, 0)
        )

    def values(self) -> Tensor:
        return torch.cat(self._found).float()

    def extend(self, amount: float, most_images: int = MOST_IMAGES) -> None:
        """To as many more images as that much of the budget pays for."""
        budget, end = self._trials.budget, min(most_images, len(self._order))
        if budget.unit == "steps":
            count = self._compute(min(end - len(self.rows), int(amount / self.price)))
            self.unbilled_steps += math.ceil(count * self.price)
            return
        deadline = time.monotonic() + amount
        if not self._found:
            self._timed(min(_FIRST_IMAGES // 2 * self._trials.worker.slots, end))
            self._timed(min(_FIRST_IMAGES * self._trials.worker.slots, end - len(self.rows)))
        while (count := min(int((deadline - time.monotonic()) / self.price), end - len(self.rows))) > 0:
            # In halves, so that a wrong guess at the speed is noticed in time.
            self._timed(max(count // 2, min(count, _FIRST_IMAGES)))

    def _timed(self, count: int) -> None:
        started = time.monotonic()
        if self._compute(count) >= _FIRST_IMAGES // 2 or len(self._found) == 1:
            self.price = (time.monotonic() - started) / count

    def _compute(self, count: int) -> int:
        self._trials.budget.mind_deadline()
        if count <= 0:
            return 0
        worker, rows = self._trials.worker, self._order[len(self.rows) :][:count]
        parts = np.array_split(rows, min(worker.slots, len(rows)))
        self._found += worker.spread(_features_of, self._packed, [(self.input, part) for part in parts])
        return len(rows)


def _order_of_reading(data: TrainingSet) -> Indices:
    """Any leading part has the classes in proportion and, where only a validation part is scored, enough of that."""
    order = stratified_order(data.labels)
    order = order[data.folds[order] != SET_ASIDE]
    if not data.has_validation_part:
        return order
    is_scored = data.folds[order] == 0
    places = np.where(is_scored, 2 * is_scored.cumsum(), (~is_scored).cumsum())
    return order[np.argsort(places, kind="stable")]


def _load(worker: LocalWorker, rung: Rung, weights: Path, seed: int) -> Trunk:
    try:
        with worker.seeded(seed):
            trunk = Trunk(rung.backbone, rung.side, worker.data.store.format.canvas.bands, weights)
        trunk.cut(trunk.possible_taps())
    except Exception as error:  # timm and the loaders raise errors of every kind.
        cause = " ".join(str(error).split())[:200]
        raise AvidityError(f"Cannot load {weights} as {rung.backbone} ({cause}). Check the file.") from None
    return trunk


@torch.no_grad()
def _features_of(worker: LocalWorker, trunk: Trunk, request: tuple[Shape, Indices]) -> Tensor:
    (shape, rows), store, device = request, worker.data.store, worker.hardware.device
    preprocess, size = Preprocess(shape, store.format.mean, store.format.std).to(device), _BATCHES[device.type]
    batches = (as_tensor(store.pixels[rows[start : start + size]]) for start in range(0, len(rows), size))
    to_device(trunk, device).to(worker.hardware.dtype)
    return torch.cat([trunk(preprocess(batch.to(device))).bfloat16().cpu() for batch in batches])
