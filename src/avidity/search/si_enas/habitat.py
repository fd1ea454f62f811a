"""The habitat in which individuals are real networks, trained and scored in a store of nodes."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from random import Random
from statistics import fmean

import torch
from pydantic import TypeAdapter
from torch import Tensor, nn

from avidity.runs.folder import STORE, weights_file
from avidity.search.candidate import Candidate, Origin
from avidity.search.order import Order
from avidity.search.progress import Observer
from avidity.search.si_enas.evolution import Child, Fitness
from avidity.search.si_enas.exam import Exam, validation_batches
from avidity.search.si_enas.history import CellSearchState, Generation
from avidity.search.si_enas.plan import Plan, search_split
from avidity.search.si_enas.polling import poll_workers
from avidity.search.si_enas.weights import BestParentWeights, SharedWeights, Weights
from avidity.search.sizing import task_of
from avidity.search.trials import Trials
from avidity.spaces.cells import CellGenome, Cells, decode_cells
from avidity.training.budget import Allowance
from avidity.training.loop import Batches, steps_per_epoch
from avidity.training.sampled import SampledStore
from avidity.workers.job import Job, Outcome

_STATISTICS_BATCHES = 8
_STATE = TypeAdapter(CellSearchState)


@dataclass(frozen=True)
class MiniBatch:
    rows: Tensor
    rate_factor: float


class TrainingHabitat:
    def __init__(self, trials: Trials, plan: Plan, founders: Sequence[Cells], observer: Observer) -> None:
        self._trials, self._plan, self._observer = trials, plan, observer
        self._worker, self._settings = trials.worker, plan.settings
        self.template = decode_cells(plan.genome(founders[0]), task_of(trials.data))
        self._split, self._recipe = search_split(trials.data, plan.settings), plan.search_recipe
        self._images = self._worker.cache.at(self.template.input)
        self._rows = self._worker.on_device(trials.data.epoch(self._split.training))
        scoring = self._worker.on_device(self._split.scoring)
        self._validation = validation_batches(self._worker.labels, scoring)
        self._stop_at = -math.inf if math.isinf(plan.search) else trials.left - plan.search
        self._left, self._scoring_price = trials.left, plan.scoring_price
        self._ids: dict[Cells, int] = {}
        self.state, self.population = CellSearchState(0, ()), list(founders)
        with self._worker.seeded(trials.rng("store").getrandbits(32)):
            self.weights = self._make_weights()
            self._restore() if trials.run.has(STORE) else self._take_up(trials.forebears)

    def generations(self) -> Iterator[Random]:
        while (generation := self.state.generation) < self._settings.generations:
            if generation and self._left <= self._stop_at:
                break
            self._trials.forget_the_rest()
            # A different part of the validation images comes first each time, so that early dropping cannot fit one.
            first = generation % len(self._validation)
            batches = self._validation[first:] + self._validation[:first]
            self.exam = Exam(
                self.template,
                self.weights.store_of,
                batches,
                self._trials.objective,
                partial(poll_workers, self._worker),
            )
            rng, self._worker.unfinished = self._trials.rng(f"generation {generation}"), self._best_so_far
            with self._worker.seeded(rng.getrandbits(32)):
                yield rng
        self._worker.unfinished = None

    def mini_batches(self) -> Iterator[MiniBatch]:
        """One epoch or, with a budget, what this generation's share of it buys."""
        allowance, started, done = self._allowance(), time.monotonic(), 0.0
        for taken, rows in enumerate(Batches(self._rows, self._recipe.batch_size), 1):
            yield MiniBatch(rows, self._recipe.rate_factor(self._progress(done)))
            self._trials.budget.mind_deadline()
            if allowance.unit == "seconds":
                self._worker.hardware.wait()
            spent = taken if allowance.unit == "steps" else time.monotonic() - started
            if spent >= allowance.amount:
                break
            done = spent / allowance.amount
        self._steps, self._trained_at = taken, time.monotonic()

    def train(self, individual: Cells, batch: MiniBatch) -> None:
        images, labels = self._images.index_select(0, batch.rows), self._worker.labels[batch.rows]
        stack = replace(self.template, cells=individual)
        self.weights.store_of(individual).train(stack, images, labels, batch.rate_factor)

    def mating_fitness(self, parents: Sequence[Cells]) -> Fitness:
        return self._limited(self.exam.first_round(parents) if self._settings.drop_early else self.exam.exact(parents))

    def hand_down_weights(self, parents: Fitness, offspring: Sequence[Child]) -> None:
        self.weights.hand_down(parents, offspring)

    def fitness(self, individuals: Sequence[Cells]) -> Fitness:
        return self._limited((self.exam.dropping_early if self._settings.drop_early else self.exam.exact)(individuals))

    def end_generation(self, survivors: Sequence[Cells], offspring: Sequence[Child], fitness: Fitness) -> None:
        for parent in self.population:
            self._enter(parent, "founder", None, fitness)
        for child in offspring:
            self._enter(child.cells, "offspring", self._ids[child.parent], fitness)
        scores, number, ids = (
            [fitness[one] for one in survivors],
            self.state.generation,
            [self._ids[s] for s in survivors],
        )
        stage = 1 + sum(drop <= self._progress(0.0) for drop in self._settings.rate_drops)
        record = Generation(stage, ids[0], scores[0], fmean(scores), len(set(ids)), self._steps)
        self.state = CellSearchState(number + 1, tuple(ids), history=(*self.state.history, record))
        self.population = list(survivors)
        self.weights.keep_only(survivors)
        self._trials.budget.steps += self._steps
        self._left = self._trials.budget.left()
        self._save()
        self._observer.scores(number, record.best_fitness, record.mean_fitness, record.distinct)
        if self._trials.budget.unit == "seconds":
            self._scoring_price = time.monotonic() - self._trained_at

    def cut_out(self, individual: Cells) -> Candidate:
        """Enters it as a network of its own, with the weights that it has in the store."""
        trials, job, generation = self._trials, self._job(individual), self.state.generation - 1

        def examine() -> Outcome:
            return replace(self._worker.examine(job, self._network(individual)), inherited=1.0)

        genome, first_entry = self._plan.genome(individual), trials.candidates[self._ids[individual]]
        return trials.record(Order(job, genome, "survivor", generation, first_entry, trials.objective.score), examine)

    def _limited(self, fitness: Fitness) -> Fitness:
        allow = self._trials.limits.allow
        return {one: score * allow(replace(self.template, cells=one)) for one, score in fitness.items()}

    def _make_weights(self) -> Weights:
        dropout, hardware = self.template.frame.dropout, self._worker.hardware
        make_store = partial(SampledStore, dropout=dropout, recipe=self._recipe, hardware=hardware)
        if self._settings.weights == "best-parent":
            return BestParentWeights(self.template, make_store)
        return SharedWeights(self.template, make_store, carry=self._settings.carry_weights)

    def _take_up(self, forebears: Sequence[Candidate]) -> None:
        for one in reversed(forebears):
            assert isinstance(one.genome, CellGenome)
            weights = self._trials.run.read_tensors(weights_file(one.id))
            self.weights.store_of(one.genome.cells).nodes.load_state_dict(weights, strict=False)

    def _save(self) -> None:
        """The state goes into the same file as the weights, so that a crash cannot part them."""
        place = {
            "state": torch.tensor(list(_STATE.dump_json(self.state)), dtype=torch.uint8),
            "candidates": torch.tensor(len(self._trials.candidates)),
            "left": torch.tensor(self._left, dtype=torch.double),
        }
        self._trials.run.write_tensors(STORE, self.weights.snapshot(self.population) | place)
        self._trials.save_search(self.state, ())

    def _restore(self) -> None:
        trials, saved = self._trials, self._trials.run.read_tensors(STORE)
        self.state, self._left = _STATE.validate_json(saved["state"].numpy().tobytes()), float(saved["left"])
        trials.skip_to(int(saved["candidates"]), self._left)
        trials.budget.steps += sum(generation.steps for generation in self.state.history)
        trials.save_search(self.state, ())
        own = trials.candidates[trials.round.first_candidate :]
        cells = {one.id: one.genome.cells for one in own if isinstance(one.genome, CellGenome)}
        self._ids, self.population = {cells[one]: one for one in cells}, [cells[one] for one in self.state.population]
        self.weights.restore(self.population, saved)

    def _progress(self, done: float) -> float:
        """By generations, unless slow scoring is using the time up sooner."""
        by_generations = (self.state.generation + done) / self._settings.generations
        if self._trials.budget.unit == "steps":
            return by_generations
        return min(max(by_generations, 1 - (self._trials.budget.left() - self._stop_at) / self._plan.search), 0.999)

    def _allowance(self) -> Allowance:
        budget, to_come = self._trials.budget, self._settings.generations - self.state.generation
        if math.isinf(self._plan.search):
            return Allowance(steps_per_epoch(len(self._rows), self._recipe.batch_size), "steps")
        share = (budget.left() - self._stop_at) / to_come
        return budget.allow(max(share - self._scoring_price, share / 4))

    def _enter(self, individual: Cells, origin: Origin, parent: int | None, fitness: Fitness) -> None:
        """A genome gets one line in the journal, with the fitness that it was born with."""
        if individual not in self._ids:
            job, (accuracy, images) = self._job(individual), self.exam.accuracy(individual)
            trials, genome = self._trials, self._plan.genome(individual)
            source = None if parent is None else trials.candidates[parent]
            line = trials.draft(Order(job, genome, origin, self.state.generation, source, trials.objective.score))
            line = replace(line, score=fitness[individual], accuracy=accuracy, scored_images=images)
            self._ids[individual] = self._trials.append(replace(line, inherited=float(parent is not None))).id

    def _best_so_far(self) -> tuple[Job, nn.Module]:
        return self._job(self.population[0]), self._network(self.population[0])

    def _network(self, individual: Cells) -> nn.Module:
        with self._worker.seeded(0):
            batches = islice(Batches(self._rows, self._recipe.batch_size), _STATISTICS_BATCHES)
            images = (self._images[rows].float() for rows in batches)
            return self.weights.store_of(individual).nodes.cut_out(replace(self.template, cells=individual), images)

    def _job(self, individual: Cells) -> Job:
        return Job(replace(self.template, cells=individual), self._recipe, self._split, Allowance(0, "steps"))
