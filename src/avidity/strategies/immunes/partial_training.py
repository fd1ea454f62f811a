"""ImmuNES's evaluator, in which genomes are real networks, scored by partial training."""

import math
from collections.abc import Generator, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from avidity.budget import Allowance
from avidity.engine import Engine, Origin, Proposal, Role, SearchState, Trial
from avidity.models import cost_of
from avidity.models.graph.genome import (
    Graph,
    GraphGenome,
    add_nodes,
    decode_graph,
    insert_node,
    mutate_graph,
    mutate_one_node,
)
from avidity.settings import ImmunesSettings
from avidity.strategies.base import Problem
from avidity.strategies.clonal import Birth, Child, Evaluator, Individual, mean_score
from avidity.strategies.immunes.plan import Plan
from avidity.strategies.immunes.scaling import partial_split, partial_steps
from avidity.strategies.immunes.tuning import Tuning
from avidity.strategies.papers import fast_augmentation, pad_and_crop, with_mirrored_view
from avidity.strategies.sizing import SizingRules
from avidity.strategies.splits import final_split
from avidity.task import Symmetry, Task
from avidity.training.patience import Patience
from avidity.training.recipe import Recipe


@dataclass(frozen=True)
class GraphSpace:
    """ImmuNES's search space, for the algorithms that run on any Space."""

    template: GraphGenome
    task: Task
    settings: ImmunesSettings

    def random(self, depth: int, rng: Random) -> GraphGenome:
        return add_nodes(self.template, depth, rng, plain=self.settings.plain_draws)

    def mutate(self, genome: GraphGenome, rate: float, rng: Random) -> GraphGenome:
        if self._changes_anywhere:
            return mutate_one_node(genome, min(Tuning.noise_on_one_node * rate, 1.0), rng)
        return mutate_graph(genome, rate, rng)

    def grow(self, genome: GraphGenome, rng: Random) -> GraphGenome:
        if self._changes_anywhere:
            return insert_node(genome, rng, plain=self.settings.plain_draws)
        return add_nodes(genome, 1, rng, plain=self.settings.plain_draws)

    def depth(self, genome: GraphGenome) -> int:
        return len(genome.nodes)

    def express(self, genome: GraphGenome) -> Hashable:
        graph = decode_graph(genome, self.task)
        # With inheritance, a copy with one more Identity has trained for longer, and so is another network.
        return graph if self.settings.inherit else graph.without_identities()

    @property
    def _changes_anywhere(self) -> bool:
        """A change near the input would spoil the inherited weights of all later layers."""
        return self.settings.change_anywhere and not self.settings.inherit


class PartialTraining(Evaluator):
    """Scores an architecture by its validation accuracy after partial training (section III-D).

    Its decisions rest only on the trials that it has been given back, so a resumed search retraces its steps.
    """

    def __init__(self, problem: Problem, plan: Plan, engine: Engine) -> None:
        super().__init__(GraphSpace(plan.template, problem.data.task, plan.settings), plan.settings)
        self._problem, self._plan, self._engine, self._history = problem, plan, engine, engine.history
        self._split, self._longest_trial = partial_split(problem.data, plan.settings), 0.0
        self._stop_at = -math.inf if math.isinf(plan.search) else engine.left_before(self._next_id) - plan.search

    def score(self, birth: Birth, children: Iterable[Child]) -> Generator[Trial, None, None]:
        for trial in self._engine.run(self._partial_trainings(birth, children), self._next_id):
            self._longest_trial = max(self._longest_trial, self._problem.budget.price(seconds=trial.seconds))
            yield trial

    def rng(self, purpose: str) -> Random:
        return self._history.rng(f"{purpose} {self.generation}", self._next_id)

    def is_affordable(self, genome: Any) -> bool:
        graph = decode_graph(genome, self._problem.data.task)
        return cost_of(graph).work <= self._plan.max_work and self._problem.limits.allow(graph)

    def is_spent(self) -> bool:
        return super().is_spent() or self.is_out_of_budget()

    def is_out_of_budget(self) -> bool:
        return self._engine.left_before(self._next_id) <= max(self._stop_at, self._longest_trial)

    def end_generation(
        self, population: Sequence[Individual], inner: Patience | None = None, outer: Patience | None = None
    ) -> None:
        survivors, ids = self.select(population), tuple(individual.id for individual in population)
        self._problem.observer.scores(self.generation, survivors[0].score, mean_score(survivors))
        super().end_generation(population)
        # While a resumed search retraces its steps, later trials still need their weights.
        if self._next_id == len(self._history):
            self._engine.save_search(SearchState(self.generation, ids, inner, outer), ids)

    def proposal(self, genome: Any, origin: Origin, parent: Trial | None) -> Proposal:
        """Return a proposal, still without an allowance, for partial training or for final training (section III-E)."""
        data, settings, is_final = self._problem.data, self.settings, origin == "final"
        if is_final and (size := self._plan.member_size):
            genome = size.widened(genome, self._problem, settings.final.members)
        recipe = self._recipe(graph := decode_graph(genome, data.task), final=is_final)
        split = final_split(data, settings.hold_out) if is_final else self._split
        role: Role = "member" if is_final else "search"
        proposal = Proposal(genome, graph, recipe, split, None, role, origin, self.generation, parent)
        if is_final:
            proposal = with_mirrored_view(proposal, self._problem.limits)
        else:
            proposal = replace(proposal, smooth_score=settings.smooth_affinity)
        # A member continues from the search's weights, unless it has been widened.
        inherits = bool(parent and parent.genome == genome) if is_final else settings.inherit
        if not inherits:
            return replace(proposal, inheritance="none")
        return proposal if settings.partial_inheritance else replace(proposal, inheritance="whole layers")

    @property
    def _next_id(self) -> int:
        return self._history.round.first_candidate + self.evaluations

    def _partial_trainings(self, birth: Birth, children: Iterable[Child]) -> Iterator[Proposal]:
        partial, steps = self.settings.partial, partial_steps(self._split, self.settings.partial)
        stopping = Patience(partial.patience, partial.threshold) if partial.max_epochs > partial.patience else None
        earlier = [trial for trial in self._history.carried if trial.role != "member" and birth == "founder"]
        # The steps are counted before any of these has run, so that they are the same for any number of workers.
        steps_left = self._problem.budget.price(steps=self._engine.left_before(self._next_id), seconds=math.inf)
        for genome, parent in children:
            source = self._history[parent.id] if parent else next((t for t in earlier if t.genome == genome), None)
            allowance = Allowance(steps=max(1, min(round(steps * self._length_factor(genome)), steps_left)))
            yield replace(self.proposal(genome, birth, source), allowance=allowance, early_stopping=stopping)
            if (steps_left := steps_left - allowance.steps) <= 0:
                return

    def _length_factor(self, genome: GraphGenome) -> float:
        """A cheap network trains for more steps, since it will be delivered wider or trained for longer."""
        if not (self.settings.steps_by_cost and (size := self._plan.member_size)):
            return 1.0
        return min(size.relative_work(genome, self._problem.data.task) ** -Tuning.cost_power, Tuning.longest_trial)

    def _recipe(self, graph: Graph, *, final: bool) -> Recipe:
        partial, full, plan = self.settings.partial, self.settings.final, self._plan
        symmetry: Symmetry = "mirror" if partial.flip else "none"
        batch_size = plan.final_batch_size if final else partial.batch_size
        if self.settings.recipe == "fast":
            augmentation = fast_augmentation(self._problem.data, symmetry, plan.final_epochs if final else 0)
            rate = plan.muon_rate if final else Tuning.trial_rate
            return Recipe(batch_size, augmentation, muon_rate=rate, **SizingRules.optimiser)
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
