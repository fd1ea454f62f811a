"""Trains and scores SI-ENAS's individuals as real networks, in a store of shared weights."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from random import Random
from statistics import fmean
from typing import cast

import torch
from torch import Tensor

from avidity.budget import Allowance
from avidity.engine import Engine, Origin, Proposal, SearchState, Trial
from avidity.engine.engine import Workspace
from avidity.models import Network
from avidity.models.cells.genome import CellGenome, Cells, decode_cells, random_cells
from avidity.models.registry import adapter_for
from avidity.runs.folder import SEARCH_STATE, STORE
from avidity.strategies.base import Problem
from avidity.strategies.si_enas.evaluator.scorer import GenerationScorer, validation_batches
from avidity.strategies.si_enas.evaluator.weights import BestParentWeights, SharedWeights, Weights
from avidity.strategies.si_enas.evolution import Child, Fitness, operation_space
from avidity.strategies.si_enas.plan import Plan
from avidity.strategies.splits import search_split
from avidity.training.loop import Batches, steps_per_epoch
from avidity.training.sampled import SampledStore

_STATISTICS_BATCHES = 8
"""How many batches give a network its own normalisation statistics, when it is cut out of the store."""


@dataclass(frozen=True)
class GenerationRecord:
    """What is saved of one generation's survivors. Their fitness goes stale, so the journal cannot hold it."""

    stage: int
    """The stage of section VI-D: 1 at first, and one more after each drop of the learning rate."""
    best: int
    best_fitness: float
    mean_fitness: float
    distinct: int
    steps: int


@dataclass(frozen=True)
class CellSearchState(SearchState):
    history: tuple[GenerationRecord, ...] = ()

    def best_of_stages(self) -> dict[int, int]:
        """Return the id of each stage's best trial. Stage 0 has the first founder, which was drawn at random."""
        return {0: 0} | {generation.stage: generation.best for generation in self.history}


class StoreEvaluator:
    """The CellEvaluator for real networks. It saves the store after each generation, and resumes from there."""

    def __init__(
        self, engine: Engine, workspace: Workspace, plan: Plan, founders: Sequence[Cells], problem: Problem
    ) -> None:
        self._engine, self._workspace, self._plan, self._problem = engine, workspace, plan, problem
        self._trainer, self._history = workspace.trainer, engine.history
        self._data, self._budget, self._settings = problem.data, problem.budget, plan.settings
        self.template, self._recipe = decode_cells(plan.genome(founders[0]), problem.data.task), plan.search_recipe
        self._split = search_split(problem.data, plan.settings.hold_out, plan.settings.validation_share)
        self._images, self._rows = self._trainer.images.at(self.template.input), self._trainer.epoch(self._split)
        self._validation = validation_batches(torch.from_numpy(self._split.scoring))
        self._next_id, self._scoring_price = self._history.round.first_candidate, plan.scoring_price
        self._left = engine.left_before(self._next_id)
        self._stop_at = -math.inf if math.isinf(plan.search) else self._left - plan.search
        self.state, self.population = CellSearchState(0, ()), list(founders)
        with self._trainer.seeded(self._history.rng("store", self._next_id).getrandbits(32)):
            self.weights = self._make_weights()
            if workspace.run.has(STORE):
                self._restore()
            elif any(trial.role == "member" for trial in self._history.this_round):
                # The search is over, and its survivors are in the history.
                self._continue_from(workspace.run.read_record(SEARCH_STATE, CellSearchState), -math.inf)
            else:
                self._load_earlier_survivors()

    def generations(self) -> Iterator[Random]:
        for generation in range(self.state.generation, self._settings.generations):
            if generation and self._left <= self._stop_at:
                break
            # Other validation images come first each time, so that early dropping cannot overfit one part of them.
            first = generation % len(self._validation)
            batches = self._validation[first:] + self._validation[:first]
            executor = self._workspace.executor
            self.scorer = GenerationScorer(self.template, self.weights.store_of, batches, self._data, executor)
            best = self.population[0]
            self._workspace.unfinished = self._proposal(best, "survivor"), partial(self._network, best)
            rng = self._history.rng(f"generation {generation}", self._next_id)
            self._warm_up_rng = rng if self._is_warming_up(generation) else None
            with self._trainer.seeded(rng.getrandbits(32)):
                yield rng
        self._workspace.unfinished = None

    def mini_batches(self) -> Iterator[tuple[Tensor, float]]:
        """Yield rows and a factor on the learning rate, for an epoch or a generation's share of the budget."""
        allowance, clock, done = self._allowance(), self._budget.clock, 0.0
        started, batches, self._steps = clock(), Batches(self._rows, self._recipe.batch_size), 0
        while done < 1:
            yield next(batches), self._recipe.rate_factor(self._progress(done))
            self._budget.check_deadline()
            self._steps += 1
            done = allowance.progress(self._steps, clock() - started)
        self._trainer.hardware.wait()
        self._trained_at = clock()

    def train(self, individual: Cells, batch: tuple[Tensor, float]) -> None:
        if self._warm_up_rng:
            individual = random_cells(self._settings.nodes, operation_space(self._settings), self._warm_up_rng)
        (rows, rate_factor), stack = batch, replace(self.template, cells=individual)
        images, labels = self._images.index_select(0, rows), self._trainer.labels[rows]
        self.weights.store_of(individual).train(stack, images, labels, self._problem.data.target, rate_factor)

    def mating_fitness(self, parents: Sequence[Cells]) -> Fitness:
        score = self.scorer.first_round if self._settings.drop_early else self.scorer.exact
        return self._within_limits(score(parents))

    def hand_down_weights(self, parents: Fitness, offspring: Sequence[Child]) -> None:
        self.weights.hand_down(parents, offspring)

    def fitness(self, individuals: Sequence[Cells]) -> Fitness:
        score = self.scorer.dropping_early if self._settings.drop_early else self.scorer.exact
        return self._within_limits(score(individuals))

    def end_generation(self, survivors: Sequence[Cells], offspring: Sequence[Child], fitness: Fitness) -> None:
        trials = self._first_trials()
        # A genome gets one line in the journal, with the fitness that it was born with.
        for cells, parent in [*((cells, None) for cells in self.population), *((c.cells, c.parent) for c in offspring)]:
            if cells not in trials:
                origin: Origin = "offspring" if parent else "founder"
                proposal = self._proposal(cells, origin, trials[parent] if parent else None)
                accuracy, images = self.scorer.accuracy(cells)
                results = {"score": fitness[cells], "accuracy": accuracy, "scored_images": images}
                trials[cells] = self._engine.record(proposal, None, inherited=float(bool(parent)), **results)
        scores, ids = [fitness[cells] for cells in survivors], [trials[cells].id for cells in survivors]
        stage = 1 + sum(drop <= self._progress(0.0) for drop in self._settings.rate_drops)
        record = GenerationRecord(stage, ids[0], scores[0], fmean(scores), len(set(ids)), self._steps)
        self._problem.observer.scores(self.state.generation, record.best_fitness, record.mean_fitness, record.distinct)
        self.state = CellSearchState(self.state.generation + 1, tuple(ids), history=(*self.state.history, record))
        self.weights.keep_only(survivors)
        self._budget.steps_spent += self._steps
        self.population, self._left, self._next_id = list(survivors), self._budget.left(), len(self._history)
        self._save()
        self._scoring_price = self._budget.price(seconds=self._budget.clock() - self._trained_at)

    def cut_out(self, individual: Cells) -> Trial:
        """Record the individual as a network of its own, with the weights that it has in the store."""
        proposal = self._proposal(individual, "survivor", self._first_trials()[individual])
        for trial in self._history.this_round:
            if (trial.origin, trial.genome) == (proposal.origin, proposal.genome):
                return trial
        proposal, network = replace(proposal, generation=self.state.generation - 1), self._network(individual)
        outcome = self._trainer.examine(network, self._split.scoring, ["plain"], self._recipe.batch_size)
        return self._engine.record(proposal, replace(outcome, inherited=1.0))

    def _proposal(self, individual: Cells, origin: Origin, parent: Trial | None = None) -> Proposal:
        genome, stack = self._plan.genome(individual), replace(self.template, cells=individual)
        return Proposal(genome, stack, self._recipe, self._split, None, "search", origin, self.state.generation, parent)

    def _is_warming_up(self, generation: int) -> bool:
        """A store that has trained only the parents ranks offspring only by how well they happen to fit it."""
        settings = self._settings
        is_early = generation + 1 <= settings.warm_up * settings.generations
        return is_early and settings.weights == "shared" and not self._plan.starts

    def _first_trials(self) -> dict[Cells, Trial]:
        return {cast(CellGenome, trial.genome).cells: trial for trial in reversed(self._history.this_round)}

    def _within_limits(self, fitness: Fitness) -> Fitness:
        """Return the fitness, with 0 for individuals that break the user's limits."""
        allow = self._problem.limits.allow
        return {cells: score * allow(replace(self.template, cells=cells)) for cells, score in fitness.items()}

    def _make_weights(self) -> Weights:
        dropout, hardware = self.template.frame.dropout, self._trainer.hardware
        make_store = partial(SampledStore, dropout=dropout, recipe=self._recipe, hardware=hardware)
        if self._settings.weights == "best-parent":
            return BestParentWeights(self.template, make_store)
        return SharedWeights(self.template, make_store, carry=self._settings.carry_weights)

    def _load_earlier_survivors(self) -> None:
        for trial in (trial for trial in reversed(self._history.carried) if trial.role != "member"):
            nodes = self.weights.store_of(cast(CellGenome, trial.genome).cells).nodes
            nodes.load_state_dict(self._history.weights(trial), strict=False)

    def _save(self) -> None:
        """The search's state goes into the same file as the weights, so that a crash cannot part them."""
        state = torch.tensor(list(adapter_for(CellSearchState).dump_json(self.state)), dtype=torch.uint8)
        place = {"candidates": torch.tensor(self._next_id), "left": torch.tensor(self._left, dtype=torch.double)}
        self._workspace.run.write_tensors(STORE, self.weights.snapshot(self.population) | place | {"state": state})
        self._engine.save_search(self.state, ())

    def _restore(self) -> None:
        saved = self._workspace.run.read_tensors(STORE)
        state = adapter_for(CellSearchState).validate_json(saved["state"].numpy().tobytes())
        self._continue_from(state, float(saved["left"]))
        self._next_id = int(saved["candidates"])
        self.weights.restore(self.population, saved)

    def _continue_from(self, state: CellSearchState, left: float) -> None:
        self.state, self._left = state, left
        self.population = [self._history[number].genome.cells for number in state.population]
        self._budget.steps_spent += sum(generation.steps for generation in state.history)
        self._engine.save_search(state, (trial.id for trial in self._history.this_round))

    def _progress(self, done: float) -> float:
        """Return the share of the search that is over: by generations, unless slow scoring uses the time up sooner."""
        by_time = self._budget.price(seconds=lambda: 1 - (self._budget.left() - self._stop_at) / self._plan.search)
        return max((self.state.generation + done) / self._settings.generations, min(by_time, 0.999))

    def _allowance(self) -> Allowance:
        if math.isinf(self._plan.search):
            return Allowance(steps_per_epoch(len(self._rows), self._recipe.batch_size))
        share = (self._budget.left() - self._stop_at) / (self._settings.generations - self.state.generation)
        return self._budget.allow(max(share - self._scoring_price, share / 4))

    def _network(self, individual: Cells) -> Network:
        with self._trainer.seeded(0):
            batches = islice(Batches(self._rows, self._recipe.batch_size), _STATISTICS_BATCHES)
            images = (self._images[rows].float() for rows in batches)
            return self.weights.store_of(individual).nodes.cut_out(replace(self.template, cells=individual), images)
