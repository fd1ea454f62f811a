"""Scores one generation: each distinct genome once, and what several of them share once a batch."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

import torch
from torch import Tensor

from avidity.spaces.cells import Cells, Stack
from avidity.spaces.wiring import wire
from avidity.training.sampled import SampledStore

Batch = tuple[Tensor, Tensor]
"""Images and their labels."""

_BATCH_SIZES = (64, 256)
"""Each batch supplies its own normalisation statistics, so it must not be small."""
_ROUNDS = ((1 / 8, 1.0), (1 / 4, 0.3), (1 / 2, 0.16), (1.0, 0.08))
"""Early dropping: the share of the images that a round ends at, and the share of the entrants that take it."""
_FEWEST_FINISHERS = 3


def validation_batches(images: Tensor, labels: Tensor, rows: Tensor) -> list[Batch]:
    size = min(max(int(len(rows) * _ROUNDS[0][0]), _BATCH_SIZES[0]), _BATCH_SIZES[1])
    # Normalising needs two images, and copies of one have the same accuracy as it has.
    rows = rows if len(rows) > 1 else rows.repeat(2)
    return [(images[part], labels[part]) for part in rows.tensor_split(max(1, len(rows) // size))]


class Exam:
    """Valid only until the weights train again."""

    def __init__(self, template: Stack, store_of: Callable[[Cells], SampledStore], batches: Sequence[Batch]) -> None:
        self._template, self._store_of, self.batches = template, store_of, batches
        self._right: dict[Cells, list[int]] = defaultdict(list)

    def exact(self, individuals: Sequence[Cells]) -> dict[Cells, float]:
        return self._accuracies(individuals, 1.0)

    def first_round(self, individuals: Sequence[Cells]) -> dict[Cells, float]:
        return self._accuracies(individuals, _ROUNDS[0][0])

    def dropping_early(self, individuals: Sequence[Cells]) -> dict[Cells, float]:
        """Exact for the few that finish. The others rank below those that went further."""
        entrants, rounds = list(dict.fromkeys(individuals)), []
        running = entrants
        for images, share in _ROUNDS:
            rounds.append(self._accuracies(running[: max(round(share * len(entrants)), _FEWEST_FINISHERS)], images))
            running = sorted(rounds[-1], key=rounds[-1].__getitem__, reverse=True)
        fitness = dict(rounds[-1])
        for earlier in reversed(rounds[:-1]):
            # The finishers show how much easier or harder that round's images were than all of them.
            shift = fmean(fitness[one] - earlier[one] for one in running)
            ceiling = math.nextafter(min(fitness.values()), 0)
            fitness = {one: max(min(score + shift, ceiling), 0.0) for one, score in earlier.items()} | fitness
        return fitness

    def _accuracies(self, individuals: Sequence[Cells], share: float) -> dict[Cells, float]:
        count = math.ceil(share * len(self.batches))
        groups: dict[tuple[SampledStore, int], list[Cells]] = defaultdict(list)
        for one in dict.fromkeys(individuals):
            if (taken := len(self._right[one])) < count:
                groups[self._store_of(one), taken].append(one)
        for (store, taken), group in groups.items():
            wiring = wire([replace(self._template, cells=one) for one in group])
            counts = torch.stack([store.count_right(wiring, *batch) for batch in self.batches[taken:count]], 1)
            for one, right in zip(group, counts.tolist(), strict=True):
                self._right[one] += right
        images = sum(len(labels) for _, labels in self.batches[:count])
        return {one: sum(self._right[one][:count]) / images for one in individuals}
