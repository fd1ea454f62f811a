"""Runs jobs, charges the budget and records each candidate in the run folder. Every strategy trains through this.

It is also how a round resumes. The strategy starts again from its plan, and is handed the journal's candidates in place
of training them. It takes the same turns as before, because it sees only `rng`, `left` and those candidates. One that
decides from the journal alone takes it up whole instead.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from random import Random
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from avidity.data.folds import Indices
from avidity.ensemble.calibration import Probabilities
from avidity.ensemble.objective import Objective
from avidity.nets.build import cost_of
from avidity.nets.graph import unchanged_weights
from avidity.runs.folder import CHECKPOINT, SEARCH_STATE, RunFolder, held_out_file, weights_file
from avidity.search.candidate import Candidate
from avidity.search.limits import Limits
from avidity.search.order import Order
from avidity.search.population import SearchState
from avidity.search.rounds import CandidateCheckpoints, ReplayError, Round, last_checkpoint, seconds_behind
from avidity.settings import Settings
from avidity.spaces.augmentation import VIEWS, View
from avidity.spaces.graph import Graph
from avidity.training.budget import Budget
from avidity.training.snapshots import nest, unnest
from avidity.workers.job import Outcome
from avidity.workers.local import LocalWorker
from avidity.workers.task import Task


class Trials:
    def __init__(
        self,
        worker: LocalWorker,
        run: RunFolder,
        budget: Budget,
        settings: Settings,
        current: Round,
        journal: Sequence[Candidate] = (),
    ) -> None:
        self.worker, self.data, self.run, self.budget, self.round = worker, worker.data, run, budget, current
        self.objective = Objective(settings.metric, self.data.class_counts, self.data.repeats)
        self.limits = Limits(settings, self.data)
        self.candidates = list(journal[: current.first_candidate])
        self._seed, self._to_replay = settings.seed, deque(journal[current.first_candidate :])
        self._reading = current.budget_left
        self._kept = {*current.carried, *run.members()}

    @property
    def left(self) -> float:
        """The budget as the last candidate left it. A strategy decides by this, never by the clock itself."""
        return self.budget.left() if self._reading is None else self._reading

    @property
    def head_start(self) -> float:
        """The share of its training that the next candidate had behind it when the round was stopped."""
        saved = last_checkpoint(self.run, self.round.number, len(self.candidates))
        return float(saved["progress"][1]) if saved and self.budget.unit == "seconds" else 0.0

    @property
    def of_this_round(self) -> list[Candidate]:
        return self.candidates[self.round.first_candidate :]

    @property
    def forebears(self) -> list[Candidate]:
        """The survivors of the round before, whose weights this round's search may start from."""
        return [self.candidates[one] for one in self.round.carried if self.candidates[one].origin != "final"]

    def rng(self, purpose: str) -> Random:
        """Derived from the seed and the journal's length, so no generator's state needs saving."""
        return Random(f"{self._seed} {len(self.candidates)} {purpose}")

    def train_in_order(self, orders: Iterable[Order]) -> Iterator[Candidate]:
        """Workers run ahead of what is taken, but the journal is the same for any number of them."""
        waiting, started = iter(orders), deque[tuple[Order, Task[Outcome]]]()
        try:
            while True:
                while sum(not task.is_done for _, task in started) < self.worker.slots and (
                    order := next(waiting, None)
                ):
                    if self._to_replay:
                        yield self._replay(order)
                    else:
                        started.append((order, self._start(order, len(started))))
                if not started:
                    return
                if not started[0][1].is_done:
                    self.worker.wait([task for _, task in started if not task.is_done])
                while started and started[0][1].is_done:
                    order, task = started.popleft()
                    yield self._enter(order, task.result())
        finally:
            for _, task in started:
                task.cancel()

    def train_as_asked(self, next_order: Callable[[Sequence[Order]], Order | None]) -> Iterator[Candidate]:
        """Asks whenever a worker is free, telling what is running, until there is nothing to start or to wait for."""
        running: dict[Order, Task[Outcome]] = {}
        while True:
            while len(running) < self.worker.slots and (order := next_order(list(running))):
                running[order] = self._start(order, len(running))
            if not running:
                return
            self.worker.wait(list(running.values()))
            for order in [order for order, task in running.items() if task.is_done]:
                yield self._enter(order, running.pop(order).result())

    def record(self, order: Order, produce: Callable[[], Outcome]) -> Candidate:
        """Enters a network that needs no training."""
        return self._replay(order) if self._to_replay else self._enter(order, produce())

    def draft(self, order: Order) -> Candidate:
        """The journal's next line, as far as it is known before any training."""
        job = order.job
        cost = cost_of(job.architecture)
        return Candidate(
            id=len(self.candidates),
            origin=order.origin,
            generation=order.generation,
            parent=order.parent.id if order.parent else None,
            lineage=order.lineage,
            turns=order.turns,
            fold=job.split.fold,
            scored_images=len(job.split.scoring),
            parameters=cost.parameters,
            multiply_adds=cost.multiply_adds,
            round=self.round.number,
            views=job.voting_views,
            genome=order.genome,
            architecture=job.architecture,
            recipe=job.recipe,
        )

    def append(self, line: Candidate) -> Candidate:
        line = replace(line, budget_left=self.budget.left() if self.budget.unit == "seconds" else None)
        self.run.append_to_journal(line)
        return self._accept(line)

    def take_up_journal(self) -> None:
        """The time that is left is read anew, since `resume --time` may have changed it."""
        while self._to_replay:
            self._accept(self._to_replay.popleft())
        if self._reading is not None:
            # Counted from the start of the candidate that was cut short, so that it is asked for again.
            saved = last_checkpoint(self.run, self.round.number, len(self.candidates))
            self._reading = self.budget.left() + seconds_behind(saved)

    def skip_to(self, count: int, left: float) -> None:
        """For a search that saves its own state, as it was with `count` candidates and that much budget."""
        while len(self.candidates) < count:
            self._accept(self._to_replay.popleft())
        self._reading = left if self.budget.unit == "seconds" else None

    def forget_the_rest(self) -> None:
        """Drops the journal's lines that were written after that state."""
        if self._to_replay:
            self._to_replay.clear()
            self.run.cut_journal(len(self.candidates))

    def held_out(self, candidate: Candidate) -> Probabilities:
        """Its vote on the images that it was scored on."""
        views = self.held_out_by_view(candidate)
        return np.mean([views[view] for view in candidate.views], axis=0)

    def scored(self, candidate: Candidate) -> Indices:
        """The rows of those images."""
        return self.run.read_tensors(held_out_file(candidate.id))["rows"].numpy()

    def held_out_by_view(self, candidate: Candidate) -> dict[View, Probabilities]:
        stored = self.run.read_tensors(held_out_file(candidate.id))
        return {view: stored[view].numpy() for view in VIEWS["dihedral"] if view in stored}

    def distorted(self, candidate: Candidate) -> dict[str, NDArray[Any]]:
        """Its outcome's, which most candidates leave empty."""
        stored = unnest(self.run.read_tensors(held_out_file(candidate.id)), "distorted")
        return {name: tensor.numpy() for name, tensor in stored.items()}

    def save_search(self, state: SearchState, living: Iterable[int]) -> None:
        if not self._to_replay:
            self.run.write_record(SEARCH_STATE, state)
            self.run.keep_weights_of({*living, *self._kept})

    def _start(self, order: Order, ahead: int) -> Task[Outcome]:
        """Seeds the job, and hands it the parent's weights. `ahead` others will enter the journal before it."""
        self.budget.mind_deadline()
        job, parent, place, weights = order.job, order.parent, len(self.candidates) + ahead, order.job.parent_weights
        if parent and order.inherits:
            weights = self.run.read_tensors(weights_file(parent.id))
            if order.inheritance == "whole layers":
                assert isinstance(parent.architecture, Graph) and isinstance(job.architecture, Graph)
                weights = unchanged_weights(parent.architecture, job.architecture, weights)
        seed = Random(f"{self._seed} {place} job").getrandbits(32)
        design = job.architecture, job.split.fold
        # With early stopping they would not hold the best epoch's weights.
        checkpoints = (
            None
            if job.early_stopping
            else CandidateCheckpoints(self.run, self.budget, self.round.number, place, design)
        )
        teachers = [(one.architecture, self.run.read_tensors(weights_file(one.id))) for one in order.teachers]
        return self.worker.start(replace(job, seed=seed, parent_weights=weights, teachers=teachers), checkpoints)

    def _replay(self, order: Order) -> Candidate:
        if (self._to_replay[0].origin, self._to_replay[0].architecture) != (order.origin, order.job.architecture):
            raise ReplayError
        return self._accept(self._to_replay.popleft())

    def _enter(self, order: Order, outcome: Outcome) -> Candidate:
        """Scores a network, and saves it with its predictions."""
        line = self.draft(order)
        line = replace(
            replace(line, failure=outcome.failure) if outcome.failure else self._judge(line, order, outcome),
            inherited=outcome.inherited,
            steps=outcome.steps,
            images_seen=outcome.steps * order.job.recipe.batch_size,
            seconds=round(outcome.seconds, 4),
            training_seconds=round(outcome.training_seconds, 4),
        )
        line = self.append(line)
        self.run.remove(CHECKPOINT)
        return line

    def _judge(self, line: Candidate, order: Order, outcome: Outcome) -> Candidate:
        job, scorer = order.job, order.scorer
        probabilities, labels = outcome.vote(line.views), self.data.labels[job.split.scoring]
        if not all(tensor.isfinite().all() for tensor in (probabilities, *outcome.weights.values())):
            return replace(line, diverged=True, failure="diverged")
        held_out = {"rows": torch.from_numpy(job.split.scoring)} | {str(v): p for v, p in outcome.held_out.items()}
        held_out |= nest(distorted=outcome.distorted)
        if outcome.weights:
            self.run.write_tensors(weights_file(line.id), outcome.weights)
        self.run.write_tensors(held_out_file(line.id), held_out)
        if not len(labels):
            return line
        votes = probabilities.numpy()
        return replace(line, score=scorer(votes, labels), accuracy=float((votes.argmax(1) == labels).mean()))

    def _accept(self, line: Candidate) -> Candidate:
        self.candidates.append(line)
        self.budget.steps += line.steps
        self._reading = line.budget_left
        return line
