"""The habitat in which individuals are real networks, trained and scored in a store of nodes."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, islice
from random import Random
from statistics import fmean

from torch import Tensor

from avidity.runs.folder import SEARCH_STATE
from avidity.search.progress import Observer
from avidity.search.si_enas.evolution import Child, Fitness
from avidity.search.si_enas.exam import Exam, validation_batches
from avidity.search.si_enas.history import CellSearchState, Generation
from avidity.search.si_enas.plan import Plan, search_split
from avidity.search.si_enas.weights import BestParentWeights, SharedWeights, Weights
from avidity.search.sizing import task_of
from avidity.search.trials import Candidate, Origin, Trials, accuracy
from avidity.spaces.cells import Cells, decode_cells
from avidity.training.budget import Allowance
from avidity.training.loop import endless_batches, steps_per_epoch
from avidity.training.sampled import SampledStore
from avidity.training.scoring import predict_rows
from avidity.workers.job import Job, Outcome

_STATISTICS_BATCHES = 8


@dataclass(frozen=True)
class MiniBatch:
    rows: Tensor
    rate_factor: float


class TrainingHabitat:
    def __init__(self, trials: Trials, plan: Plan, founders: Sequence[Cells], observer: Observer) -> None:
        self._trials, self._plan, self._observer, self._founders = trials, plan, observer, founders
        self._worker, self._settings = trials.worker, plan.settings
        self.template = decode_cells(plan.genome(founders[0]), task_of(trials.data))
        self._split, self._recipe = search_split(trials.data, plan.settings), plan.search_recipe
        self._images = self._worker.cache.at(self.template.input)
        self._rows, scoring = map(self._worker.on_device, (self._split.training, self._split.scoring))
        self._validation = validation_batches(self._images, self._worker.labels, scoring)
        self._stop_at = -math.inf if math.isinf(plan.search) else trials.budget.left() - plan.search
        self._scoring_price = plan.scoring_price
        self._ids: dict[Cells, int] = {}
        self.state = CellSearchState(0, ())
        with self._worker.seeded(trials.rng("store").getrandbits(32)):
            self.weights = self._make_weights()

    def generations(self) -> Iterator[Random]:
        while (generation := self.state.generation) < self._settings.generations:
            if generation and self._trials.budget.left() <= self._stop_at:
                return
            # A different part of the validation images comes first each time, so that early dropping cannot fit one.
            first = generation % len(self._validation)
            self.exam = Exam(self.template, self.weights.store_of, self._validation[first:] + self._validation[:first])
            rng = self._trials.rng(f"generation {generation}")
            with self._worker.seeded(rng.getrandbits(32)):
                yield rng

    def mini_batches(self) -> Iterator[MiniBatch]:
        """One epoch or, with a budget, what this generation's share of it buys."""
        allowance, started, done = self._allowance(), time.monotonic(), 0.0
        for taken, rows in zip(count(1), endless_batches(self._rows, self._recipe.batch_size), strict=False):
            yield MiniBatch(rows, self._recipe.rate_factor((self.state.generation + done) / self._settings.generations))
            self._trials.budget.steps += 1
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
        return self.exam.first_round(parents) if self._settings.drop_early else self.exam.exact(parents)

    def hand_down_weights(self, parents: Fitness, offspring: Sequence[Child]) -> None:
        self.weights.hand_down(parents, offspring)

    def fitness(self, individuals: Sequence[Cells]) -> Fitness:
        return self.exam.dropping_early(individuals) if self._settings.drop_early else self.exam.exact(individuals)

    def end_generation(self, survivors: Sequence[Cells], offspring: Sequence[Child], fitness: Fitness) -> None:
        self.weights.keep_only(survivors)
        for founder in self._founders:
            self._enter(founder, "founder", None, fitness)
        for child in offspring:
            self._enter(child.cells, "offspring", self._ids[child.parent], fitness)
        scores, number = [fitness[one] for one in survivors], self.state.generation
        stage = 1 + sum(drop <= number / self._settings.generations for drop in self._settings.rate_drops)
        record = Generation(stage, self._ids[survivors[0]], scores[0], fmean(scores), len(set(survivors)), self._steps)
        population = tuple(self._ids[one] for one in survivors)
        self.state = CellSearchState(number + 1, population, history=(*self.state.history, record))
        self._trials.run.write_record(SEARCH_STATE, self.state)
        self._observer.scores(number, record.best_fitness, record.mean_fitness, record.distinct)
        if self._trials.budget.unit == "seconds":
            self._scoring_price = time.monotonic() - self._trained_at

    def cut_out(self, individual: Cells) -> Candidate:
        """Enters it as a network of its own, with the weights that it has in the store."""
        job, hardware, size = self._job(individual), self._worker.hardware, self._recipe.batch_size
        with self._worker.seeded(0):
            batches = islice(endless_batches(self._rows, size), _STATISTICS_BATCHES)
            store = self.weights.store_of(individual).nodes
            network = store.cut_out(
                replace(self.template, cells=individual), (self._images[b].float() for b in batches)
            )
        votes = predict_rows(network, self._images, self._worker.on_device(job.split.scoring), "plain", size, hardware)
        outcome = Outcome(
            {name: one.cpu() for name, one in network.state_dict().items()}, {"plain": votes}, 1.0, 0, 0.0
        )
        genome, first_entry = self._plan.genome(individual), self._trials.candidates[self._ids[individual]]
        return self._trials.record(job, outcome, genome, "survivor", self.state.generation - 1, first_entry, accuracy)

    def _make_weights(self) -> Weights:
        dropout, hardware = self.template.frame.dropout, self._worker.hardware
        make_store = partial(SampledStore, dropout=dropout, recipe=self._recipe, hardware=hardware)
        if self._settings.weights == "best-parent":
            return BestParentWeights(self.template, make_store)
        return SharedWeights(self.template, make_store, carry=self._settings.carry_weights)

    def _allowance(self) -> Allowance:
        budget, to_come = self._trials.budget, self._settings.generations - self.state.generation
        if math.isinf(self._plan.search):
            return Allowance(steps_per_epoch(len(self._rows), self._recipe.batch_size), "steps")
        share = (budget.left() - self._stop_at) / to_come
        return budget.allow(max(share - self._scoring_price, share / 4))

    def _enter(self, individual: Cells, origin: Origin, parent: int | None, fitness: Fitness) -> None:
        """A genome gets one line in the journal, with the fitness that it was born with."""
        if individual not in self._ids:
            job, genome = self._job(individual), self._plan.genome(individual)
            line = self._trials.record_score(job, genome, origin, self.state.generation, parent, fitness[individual])
            self._ids[individual] = line.id

    def _job(self, individual: Cells) -> Job:
        return Job(replace(self.template, cells=individual), self._recipe, self._split, Allowance(0, "steps"))
