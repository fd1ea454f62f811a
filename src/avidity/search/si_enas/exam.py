"""Scores one generation: each distinct genome once, and what several of them share once a batch."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

import torch
from torch import Tensor

from avidity.ensemble.objective import Objective
from avidity.errors import AvidityError
from avidity.spaces.cells import Cells, Stack
from avidity.training.sampled import SampledStore

Batch = tuple[Tensor, Tensor]
"""Images' rows, and their labels."""
Poll = Callable[[SampledStore, Sequence[Stack], Sequence[Tensor]], list[Tensor]]
"""For each batch of rows, the probabilities of (networks, images, classes)."""

_BATCH_SIZES = (64, 256)
"""Each batch supplies its own normalisation statistics, so it must not be small."""
_ROUNDS = ((1 / 8, 1.0), (1 / 4, 0.3), (1 / 2, 0.16), (1.0, 0.08))
"""Early dropping: the share of the images that a round ends at, and the share of the entrants that take it."""
_FEWEST_FINISHERS = 3


def validation_batches(labels: Tensor, rows: Tensor) -> list[Batch]:
    size = min(max(int(len(rows) * _ROUNDS[0][0]), _BATCH_SIZES[0]), _BATCH_SIZES[1])
    # Normalising needs two images, and copies of one have the same accuracy as it has.
    rows = rows if len(rows) > 1 else rows.repeat(2)
    return [(part, labels[part]) for part in rows.tensor_split(max(1, len(rows) // size))]


class Exam:
    """Valid only until the weights train again."""

    def __init__(
        self,
        template: Stack,
        store_of: Callable[[Cells], SampledStore],
        batches: Sequence[Batch],
        objective: Objective,
        poll: Poll,
    ) -> None:
        self.poll = poll
        self._template, self._store_of, self.batches, self._objective = template, store_of, batches, objective
        self._marks: dict[Cells, list[Tensor]] = defaultdict(list)
        """For each batch: the images' merits, whether they were recognised, and whether the outputs were finite."""

    def exact(self, individuals: Sequence[Cells]) -> dict[Cells, float]:
        return self._scores(individuals, 1.0)

    def first_round(self, individuals: Sequence[Cells]) -> dict[Cells, float]:
        return self._scores(individuals, _ROUNDS[0][0])

    def dropping_early(self, individuals: Sequence[Cells]) -> dict[Cells, float]:
        """Exact for the few that finish. The others rank below those that went further."""
        entrants, rounds = list(dict.fromkeys(individuals)), []
        running = entrants
        for images, share in _ROUNDS:
            rounds.append(self._scores(running[: max(round(share * len(entrants)), _FEWEST_FINISHERS)], images))
            running = sorted(rounds[-1], key=rounds[-1].__getitem__, reverse=True)
        fitness = dict(rounds[-1])
        for earlier in reversed(rounds[:-1]):
            # The finishers show how much easier or harder that round's images were than all of them.
            shift = fmean(fitness[one] - earlier[one] for one in running)
            ceiling = math.nextafter(min(fitness.values()), 0)
            fitness = {one: max(min(score + shift, ceiling), 0.0) for one, score in earlier.items()} | fitness
        return fitness

    def accuracy(self, individual: Cells) -> tuple[float, int]:
        """On the images that it was scored on, and their number."""
        right = torch.cat(self._marks[individual], 1)[1]
        return float(right.mean()), len(right)

    def _scores(self, individuals: Sequence[Cells], share: float) -> dict[Cells, float]:
        count = math.ceil(share * len(self.batches))
        groups: dict[tuple[SampledStore, int], list[Cells]] = defaultdict(list)
        for one in dict.fromkeys(individuals):
            if (taken := len(self._marks[one])) < count:
                groups[self._store_of(one), taken].append(one)
        for (store, taken), group in groups.items():
            stacks, batches = [replace(self._template, cells=one) for one in group], self.batches[taken:count]
            for votes, (_, labels) in zip(
                self.poll(store, stacks, [rows for rows, _ in batches]), batches, strict=True
            ):
                marks = self._objective.merits(votes, labels), votes.argmax(2) == labels, votes.isfinite().all(2)
                for one, own in zip(group, torch.stack(marks, 1).cpu(), strict=True):
                    self._marks[one].append(own)
        truth = torch.cat([labels for _, labels in self.batches[:count]]).cpu().numpy()
        sheets = {one: torch.cat(self._marks[one][:count], 1).numpy() for one in individuals}
        if not any(sheet[2].all() for sheet in sheets.values()):
            raise AvidityError("The search's training diverged. Lower the learning rate.")
        return {one: self._objective.total(sheet[0], truth) if sheet[2].all() else 0.0 for one, sheet in sheets.items()}
