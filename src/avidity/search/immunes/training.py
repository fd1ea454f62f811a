"""The arena in which genomes are real networks, scored by partial training."""

import math
from collections.abc import Generator, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from avidity.nets.build import cost_of
from avidity.search.candidate import Candidate, Origin
from avidity.search.immunes.arena import Arena, Birth, Child
from avidity.search.immunes.plan import Plan
from avidity.search.immunes.splits import partial_split, partial_steps
from avidity.search.order import Inheritance, Order
from avidity.search.papers import final_split, pad_and_crop
from avidity.search.population import Individual, SearchState, mean_score
from avidity.search.progress import Observer
from avidity.search.sizing import augmentation_for, task_of
from avidity.search.trials import Trials
from avidity.spaces.augmentation import Augmentation, Symmetry
from avidity.spaces.graph import Graph, GraphGenome, add_nodes, decode_graph, mutate_graph
from avidity.spaces.shapes import Task
from avidity.training.budget import Allowance
from avidity.training.loop import steps_per_epoch
from avidity.training.patience import Patience
from avidity.training.recipe import Recipe
from avidity.workers.job import Job

_TRIAL_RATE = 0.15
"""High, so that a new layer can catch up with inherited ones within a short trial."""


@dataclass(frozen=True)
class GraphSpace:
    template: GraphGenome
    task: Task

    def random(self, depth: int, rng: Random) -> GraphGenome:
        return add_nodes(self.template, depth, rng)

    def mutate(self, genome: GraphGenome, rate: float, rng: Random) -> GraphGenome:
        return mutate_graph(genome, rate, rng)

    def grow(self, genome: GraphGenome, rng: Random) -> GraphGenome:
        return add_nodes(genome, 1, rng)

    def depth(self, genome: GraphGenome) -> int:
        return len(genome.nodes)

    def express(self, genome: GraphGenome) -> Hashable:
        return decode_graph(genome, self.task)


class TrainingArena(Arena):
    """An architecture's affinity is its validation accuracy after partial training (section III-D)."""

    def __init__(self, trials: Trials, plan: Plan, observer: Observer) -> None:
        self._task = task_of(trials.data)
        super().__init__(GraphSpace(plan.template, self._task), plan.settings, trials.rng)
        self._trials, self._plan, self._observer = trials, plan, observer
        self._split = partial_split(trials.data, plan.settings)
        self._stop_at = -math.inf if math.isinf(plan.search) else trials.left - plan.search
        self._dearest_trial = 0.0

    def score(self, birth: Birth, brood: Iterable[Child]) -> Generator[Candidate, None, None]:
        trials = self._trials
        for candidate in trials.train_in_order(self._trials_of(birth, brood)):
            if trials.budget.unit == "seconds":
                self._dearest_trial = max(self._dearest_trial, candidate.seconds)
            yield candidate

    def final_order(self, genome: GraphGenome, parent: Individual | None, allowance: Allowance) -> Order:
        """Section III-E. With an infinite allowance it takes the settings' epochs."""
        graph, split = decode_graph(genome, self._task), final_split(self._trials.data, self.settings.hold_out)
        steps = self.settings.final.epochs * steps_per_epoch(len(split.training), self._plan.final_batch_size)
        job = Job(
            graph,
            self._recipe(graph, final=True),
            split,
            Allowance(steps, "steps") if math.isinf(allowance.amount) else allowance,
        )
        return self._order(job, genome, "final", parent)

    def is_affordable(self, genome: Any) -> bool:
        graph = decode_graph(genome, self._task)
        return cost_of(graph).work <= self._plan.max_work and self._trials.limits.allow(graph)

    def is_spent(self) -> bool:
        return super().is_spent() or self.is_out_of_budget()

    def is_out_of_budget(self) -> bool:
        return self._trials.left <= max(self._stop_at, self._dearest_trial)

    def checkpoint(self, population: Sequence[Individual], state: SearchState) -> None:
        survivors = self.select(population)
        self._observer.scores(self.generation, survivors[0].score, mean_score(survivors))
        self._trials.save_search(state, state.population)

    def _trials_of(self, birth: Birth, brood: Iterable[Child]) -> Iterator[Order]:
        partial, trials, steps = self.settings.partial, self._trials, partial_steps(self._split, self.settings)
        stopping = Patience(partial.patience, partial.threshold) if partial.max_epochs > partial.patience else None
        # Reckoned before any of them has run, so that it is the same for any number of workers.
        left = trials.left if trials.budget.unit == "steps" else math.inf
        for genome, parent in brood:
            graph, allowance = decode_graph(genome, self._task), Allowance(min(steps, max(1, left)), "steps")
            job = Job(graph, self._recipe(graph, final=False), self._split, allowance, early_stopping=stopping)
            yield self._order(job, genome, birth, parent)
            if (left := left - allowance.amount) <= 0:
                return

    def _order(self, job: Job, genome: GraphGenome, origin: Origin, parent: Individual | None) -> Order:
        trials, forebears = self._trials, self._trials.forebears if origin == "founder" else []
        source = trials.candidates[parent.id] if parent else next((f for f in forebears if f.genome == genome), None)
        inheritance: Inheritance = "overlap" if self.settings.partial_inheritance else "whole layers"
        return Order(job, genome, origin, self.generation, source, trials.objective.score, inheritance)

    def _recipe(self, graph: Graph, *, final: bool) -> Recipe:
        partial, full, plan = self.settings.partial, self.settings.final, self._plan
        symmetry: Symmetry = "mirror" if partial.flip else "none"
        batch_size = plan.final_batch_size if final else partial.batch_size
        if self.settings.recipe == "fast":
            strength = augmentation_for(plan.final_epochs if final else 0, len(self._trials.data.labels))
            return Recipe(
                batch_size, Augmentation(symmetry, **strength), muon_rate=plan.muon_rate if final else _TRIAL_RATE
            )
        recipe = Recipe(
            batch_size,
            pad_and_crop(partial.padding, graph.input, symmetry, partial.cutout),
            label_smoothing=0.0,
            adam_rate=partial.learning_rate,
            weight_decay=partial.weight_decay,
            optimiser="adam",
            schedule="cosine",
            he_initialised_head=True,
        )
        restarts = tuple(epoch / full.epochs for epoch in full.restarts if epoch < full.epochs)
        return replace(recipe, adam_rate=recipe.adam_rate / full.rate_divisor, restarts=restarts) if final else recipe
