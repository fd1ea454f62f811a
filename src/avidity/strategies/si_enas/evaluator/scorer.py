"""Scores one generation: each distinct genome once, and the layers that several of them share once for each batch."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from avidity.data.training_set import TrainingSet
from avidity.engine.executor import Executor, Item, LocalExecutor
from avidity.errors import AvidityError
from avidity.models.cells.genome import Cells, Stack
from avidity.models.cells.wiring import wire
from avidity.strategies.si_enas.tuning import Tuning
from avidity.task import Labels, Numbers, Predictions
from avidity.training.sampled import SampledStore, predict_together


def validation_batches(rows: Tensor) -> list[Tensor]:
    smallest, largest = Tuning.scoring_batch
    size = min(max(int(len(rows) * Tuning.dropping_rounds[0][0]), smallest), largest)
    # Normalising needs two images, and two copies of one have the same accuracy as it has.
    rows = rows if len(rows) > 1 else rows.repeat(2)
    return list(rows.tensor_split(max(1, len(rows) // size)))


class GenerationScorer:
    """Scores individuals on the shared weights as they stand. It is valid only until they train again."""

    def __init__(
        self,
        template: Stack,
        store_of: Callable[[Cells], SampledStore],
        batches: Sequence[Tensor],
        data: TrainingSet,
        executor: Executor,
    ) -> None:
        """`batches` are rows of validation images, on the CPU."""
        self._template, self._store_of, self.batches, self._executor = template, store_of, batches, executor
        self._target, self._labels = data.target, data.labels
        self._results: dict[Cells, list[Numbers]] = defaultdict(list)
        """For each batch and image: its term of the score, its credit, and whether the whole batch was finite."""

    def exact(self, individuals: Sequence[Cells]) -> dict[Cells, float]:
        return self._scores(individuals, 1.0)

    def first_round(self, individuals: Sequence[Cells]) -> dict[Cells, float]:
        return self._scores(individuals, Tuning.dropping_rounds[0][0])

    def dropping_early(self, individuals: Sequence[Cells]) -> dict[Cells, float]:
        """Score the better individuals on ever more images. One that is dropped ranks below all that went further."""
        entrants, rounds = list(dict.fromkeys(individuals)), []
        running = entrants
        for images, share in Tuning.dropping_rounds:
            rounds.append(self._scores(running[: max(round(share * len(entrants)), Tuning.fewest_finishers)], images))
            running = sorted(rounds[-1], key=rounds[-1].__getitem__, reverse=True)
        fitness = dict(rounds[-1])
        for earlier in reversed(rounds[:-1]):
            # The finishers show how much easier or harder that round's images were than all of them.
            shift = fmean(fitness[cells] - earlier[cells] for cells in running)
            ceiling = math.nextafter(min(fitness.values()), 0)
            fitness = {cells: max(min(score + shift, ceiling), 0.0) for cells, score in earlier.items()} | fitness
        return fitness

    def accuracy(self, individual: Cells) -> tuple[float, int]:
        """Return its accuracy on the images that it was scored on, and their number."""
        credit = np.concatenate(self._results[individual], 1)[1]
        return max(float(credit.mean()), 0.0), len(credit)

    def predict(self, store: SampledStore, individuals: Sequence[Cells], batches: Sequence[Tensor]) -> list[Tensor]:
        """Return predictions for each batch. Workers take some batches each or, if those are few, some networks."""
        stacks, workers = [replace(self._template, cells=cells) for cells in individuals], self._executor.workers
        nodes = store.nodes if isinstance(self._executor, LocalExecutor) else store.nodes.copy_of(wire(stacks).layers)
        if len(batches) >= workers:
            found = self._executor.map(predict_together, nodes, [(stacks, part) for part in _parts(batches, workers)])
            return [predictions for part in found for predictions in part]
        found = self._executor.map(predict_together, nodes, [(part, batches) for part in _parts(stacks, workers)])
        return [torch.cat(predictions) for predictions in zip(*found, strict=True)]

    def _scores(self, individuals: Sequence[Cells], share: float) -> dict[Cells, float]:
        """Score the individuals on that share of the batches. Results from earlier calls are used again."""
        count, target = math.ceil(share * len(self.batches)), self._target
        groups: dict[tuple[SampledStore, int], list[Cells]] = defaultdict(list)
        for cells in dict.fromkeys(individuals):
            if (done := len(self._results[cells])) < count:
                groups[self._store_of(cells), done].append(cells)
        for (store, done), group in groups.items():
            batches = self.batches[done:count]
            for predictions, rows in zip(self.predict(store, group, batches), batches, strict=True):
                for cells, own in zip(group, predictions.numpy(), strict=True):
                    self._results[cells].append(self._result(own, self._labels[rows.numpy()]))
        labels = self._labels[torch.cat(list(self.batches[:count])).numpy()]
        results = {cells: np.concatenate(self._results[cells][:count], 1) for cells in individuals}
        if not any(own[2].all() for own in results.values()):
            raise AvidityError("The search's training diverged. Lower the learning rate.")
        return {cells: target.score_of_terms(own[0], labels) if own[2].all() else 0.0 for cells, own in results.items()}

    def _result(self, predictions: Predictions, labels: Labels) -> Numbers:
        if not np.isfinite(predictions).all():
            return np.zeros((3, len(labels)))
        terms, credit = (of(predictions, labels) for of in (self._target.score_terms, self._target.credit))
        return np.stack([terms, credit, np.ones(len(labels))])


def _parts(items: Sequence[Item], count: int) -> list[Sequence[Item]]:
    size = math.ceil(len(items) / count)
    return [items[start : start + size] for start in range(0, len(items), size)]
