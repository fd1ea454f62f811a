"""Runs jobs, charges the budget and records each candidate in the run folder. Every strategy trains through this."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from random import Random
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field

from avidity.data.folds import Indices
from avidity.ensemble.calibration import Probabilities
from avidity.nets.build import Architecture, cost_of
from avidity.nets.graph import unchanged_weights
from avidity.runs.folder import RunFolder, held_out_file, weights_file
from avidity.spaces.augmentation import VIEWS, View
from avidity.spaces.cells import CellGenome
from avidity.spaces.graph import Graph, GraphGenome
from avidity.spaces.macro import Genome
from avidity.training.budget import Budget
from avidity.training.recipe import Recipe
from avidity.workers.job import Job, Outcome
from avidity.workers.local import LocalWorker

AnyGenome = Annotated[Genome | GraphGenome | CellGenome, Field(discriminator="kind")]
Origin = Literal["probe", "founder", "clone", "growth", "newcomer", "offspring", "survivor", "final"]
Inheritance = Literal["overlap", "whole layers", "none"]
Scorer = Callable[[Probabilities, Indices], float]


@dataclass(frozen=True)
class Candidate:
    """One line of the journal. docs/run-folder.md explains the fields."""

    id: int
    origin: Origin
    generation: int
    parent: int | None
    fold: int | None
    inherited: float
    score: float
    accuracy: float
    scored_images: int
    diverged: bool
    parameters: int
    multiply_adds: int
    steps: int
    images_seen: int
    seconds: float
    training_seconds: float
    views: tuple[View, ...]
    genome: AnyGenome
    architecture: Architecture
    recipe: Recipe


def accuracy(probabilities: Probabilities, labels: Indices) -> float:
    return float((probabilities.argmax(1) == labels).mean())


class Trials:
    def __init__(self, worker: LocalWorker, run: RunFolder, budget: Budget, seed: int) -> None:
        self.worker, self.data, self.run, self.budget, self._seed = worker, worker.data, run, budget, seed
        self.candidates: list[Candidate] = []

    def rng(self, purpose: str) -> Random:
        """Derived from the seed and the journal's length, so no generator's state needs saving."""
        return Random(f"{self._seed} {len(self.candidates)} {purpose}")

    def train(
        self,
        job: Job,
        genome: AnyGenome,
        origin: Origin,
        generation: int,
        parent: Candidate | None,
        scorer: Scorer,
        inheritance: Inheritance = "overlap",
    ) -> Candidate:
        """Seeds the job, hands it the parent's weights and runs it."""
        started, weights = time.monotonic(), None
        # Weights that trained with another fold held out have seen this fold's labels.
        if parent and parent.fold == job.split.fold and not parent.diverged and inheritance != "none":
            weights = self.run.read_tensors(weights_file(parent.id))
            if inheritance == "whole layers":
                assert isinstance(parent.architecture, Graph) and isinstance(job.architecture, Graph)
                weights = unchanged_weights(parent.architecture, job.architecture, weights)
        outcome = self.worker.run(replace(job, seed=self.rng("job").getrandbits(32), parent_weights=weights))
        self.budget.steps += outcome.steps
        return self.record(job, outcome, genome, origin, generation, parent, scorer, time.monotonic() - started)

    def record(
        self,
        job: Job,
        outcome: Outcome,
        genome: AnyGenome,
        origin: Origin,
        generation: int,
        parent: Candidate | None,
        scorer: Scorer,
        seconds: float = 0.0,
    ) -> Candidate:
        """Scores a network, and saves it with its predictions."""
        line = self._untrained(job, genome, origin, generation, parent.id if parent else None)
        probabilities = torch.stack([outcome.held_out[view] for view in line.views]).mean(0)
        diverged = not all(tensor.isfinite().all() for tensor in (probabilities, *outcome.weights.values()))
        labels = self.data.labels[job.split.scoring]
        can_score = len(labels) > 0 and not diverged
        held_out = {"rows": torch.from_numpy(job.split.scoring)} | {str(v): p for v, p in outcome.held_out.items()}
        self.run.write_tensors(weights_file(line.id), outcome.weights)
        self.run.write_tensors(held_out_file(line.id), held_out)
        line = replace(
            line,
            inherited=outcome.inherited,
            score=scorer(probabilities.numpy(), labels) if can_score else 0.0,
            accuracy=accuracy(probabilities.numpy(), labels) if can_score else 0.0,
            diverged=diverged,
            steps=outcome.steps,
            images_seen=outcome.steps * job.recipe.batch_size,
            seconds=round(seconds, 4),
            training_seconds=round(outcome.training_seconds, 4),
        )
        return self._append(line)

    def record_score(
        self, job: Job, genome: AnyGenome, origin: Origin, generation: int, parent: int | None, accuracy: float
    ) -> Candidate:
        """For a candidate that was scored on weights which it shares with others."""
        line = self._untrained(job, genome, origin, generation, parent)
        return self._append(replace(line, inherited=float(parent is not None), score=accuracy, accuracy=accuracy))

    def held_out(self, candidate: Candidate) -> Probabilities:
        """Its vote on the images that it was scored on."""
        views = self.held_out_by_view(candidate)
        return np.mean([views[view] for view in candidate.views], axis=0)

    def held_out_by_view(self, candidate: Candidate) -> dict[View, Probabilities]:
        stored = self.run.read_tensors(held_out_file(candidate.id))
        return {view: stored[view].numpy() for view in VIEWS["dihedral"] if view in stored}

    def keep_weights_of(self, living: Iterable[int]) -> None:
        for dead in {candidate.id for candidate in self.candidates}.difference(living):
            self.run.remove(weights_file(dead))

    def _untrained(self, job: Job, genome: AnyGenome, origin: Origin, generation: int, parent: int | None) -> Candidate:
        cost = cost_of(job.architecture)
        return Candidate(
            id=len(self.candidates),
            origin=origin,
            generation=generation,
            parent=parent,
            fold=job.split.fold,
            inherited=0.0,
            score=0.0,
            accuracy=0.0,
            scored_images=len(job.split.scoring),
            diverged=False,
            parameters=cost.parameters,
            multiply_adds=cost.multiply_adds,
            steps=0,
            images_seen=0,
            seconds=0.0,
            training_seconds=0.0,
            # A job may predict more views than it trained on, but votes only over those.
            views=tuple(view for view in job.views if view in VIEWS[job.recipe.augmentation.symmetry]),
            genome=genome,
            architecture=job.architecture,
            recipe=job.recipe,
        )

    def _append(self, candidate: Candidate) -> Candidate:
        self.run.append_to_journal(candidate)
        self.candidates.append(candidate)
        return candidate
