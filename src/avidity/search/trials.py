"""Trains genomes, charges the budget and records each candidate in the run folder."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from random import Random
from typing import Literal

import numpy as np
import torch

from avidity.ensemble.calibration import Probabilities, likelihood
from avidity.runs.folder import RunFolder, held_out_file, weights_file
from avidity.search.plan import Plan, task_of
from avidity.spaces.augmentation import VIEWS, View
from avidity.spaces.macro import Design, Genome, decode
from avidity.training.budget import Allowance, Budget
from avidity.workers.job import Job
from avidity.workers.local import LocalWorker

Origin = Literal["probe", "founder", "clone", "growth", "newcomer", "final"]

_PREDICTION_TO_TRAINING = 0.35
"""What predicting an image costs, as a share of training on it."""


@dataclass(frozen=True)
class Candidate:
    """One line of the journal. docs/run-folder.md explains the fields."""

    id: int
    origin: Origin
    generation: int
    parent: int | None
    fold: int
    inherited: float
    score: float
    accuracy: float
    diverged: bool
    parameters: int
    multiply_adds: int
    steps: int
    images_seen: int
    seconds: float
    training_seconds: float
    genome: Genome
    design: Design


class Trials:
    def __init__(self, worker: LocalWorker, run: RunFolder, budget: Budget, plan: Plan, seed: int) -> None:
        self.worker, self.run, self.budget, self.plan = worker, run, budget, plan
        self.data, self.task, self._seed = worker.data, task_of(worker.data), seed
        self.candidates: list[Candidate] = []

    def rng(self, purpose: str) -> Random:
        """Derived from the seed and the journal's length, so no generator's state needs saving."""
        return Random(f"{self._seed} {len(self.candidates)} {purpose}")

    def train(
        self,
        genome: Genome,
        origin: Origin,
        generation: int,
        allowance: Allowance,
        fold: int,
        parent: Candidate | None = None,
    ) -> Candidate:
        """An allowance in seconds covers scoring too."""
        started, design = time.monotonic(), decode(genome, self.task)
        cost, own_views = design.architecture.cost(), VIEWS[design.augmentation.symmetry]
        views = (
            VIEWS["dihedral" if design.architecture.input.is_square else "flips"] if origin == "probe" else own_views
        )
        labels = self.data.labels[self.data.held_out_rows(fold)]
        # Weights that trained with another fold held out have seen this fold's labels.
        weights = self.run.read_tensors(weights_file(parent.id)) if parent and parent.fold == fold else None
        allowance = self._less_scoring(allowance, len(labels) * len(views) * cost.work)
        seed = self.rng("job").getrandbits(32)
        outcome = self.worker.run(
            Job(design.architecture, self.plan.recipe(design), fold, views, allowance, seed, weights)
        )
        self.budget.steps += outcome.steps

        probabilities = torch.stack([outcome.held_out[view] for view in own_views]).mean(0).numpy()
        diverged = not np.isfinite(probabilities).all()
        candidate = Candidate(
            id=len(self.candidates),
            origin=origin,
            generation=generation,
            parent=parent.id if parent else None,
            fold=fold,
            inherited=outcome.inherited,
            score=0.0 if diverged else likelihood(probabilities, labels),
            accuracy=0.0 if diverged else float((probabilities.argmax(1) == labels).mean()),
            diverged=diverged,
            parameters=cost.parameters,
            multiply_adds=cost.multiply_adds,
            steps=outcome.steps,
            images_seen=outcome.steps * self.plan.batch_size,
            seconds=round(time.monotonic() - started, 4),
            training_seconds=round(outcome.training_seconds, 4),
            genome=genome,
            design=design,
        )
        self.run.write_tensors(weights_file(candidate.id), outcome.weights)
        self.run.write_tensors(held_out_file(candidate.id), {str(view): p for view, p in outcome.held_out.items()})
        self.run.append_to_journal(candidate)
        self.candidates.append(candidate)
        return candidate

    def held_out(self, candidate: Candidate) -> Probabilities:
        """Its vote on its fold."""
        views = self.held_out_by_view(candidate)
        return np.mean([views[view] for view in VIEWS[candidate.design.augmentation.symmetry]], axis=0)

    def held_out_by_view(self, candidate: Candidate) -> dict[View, Probabilities]:
        stored = self.run.read_tensors(held_out_file(candidate.id))
        return {view: stored[view].numpy() for view in VIEWS["dihedral"] if view in stored}

    def keep_weights_of(self, living: Iterable[int]) -> None:
        for dead in {candidate.id for candidate in self.candidates}.difference(living):
            self.run.remove(weights_file(dead))

    def _less_scoring(self, allowance: Allowance, work_to_predict: int) -> Allowance:
        if allowance.unit == "steps":
            return allowance
        steps = _PREDICTION_TO_TRAINING * work_to_predict / (self.plan.work * self.plan.batch_size)
        return Allowance(allowance.amount - steps * self.plan.step_price, "seconds")
