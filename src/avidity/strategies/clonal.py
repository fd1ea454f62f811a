"""Clonal selection (ImmuNES, Figure 2), on any space of genomes and with any way of scoring them.

ImmuNES, its baselines, the heads of pretrained backbones and `avidity.research.search` all run on this module.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from contextlib import closing
from functools import partial
from random import Random
from statistics import fmean
from typing import Any, Literal, Protocol

from avidity.settings import ImmunesSettings
from avidity.training.patience import Patience

Birth = Literal["founder", "clone", "growth", "newcomer"]
"""The ways in which clonal selection makes a genome."""

_MUTATION_TRIES = 1000
_DRAWS = 50


class Individual(Protocol):
    """The little that selection needs to know of a scored genome."""

    @property
    def id(self) -> int: ...
    @property
    def genome(self) -> Any: ...
    @property
    def score(self) -> float: ...
    @property
    def parameters(self) -> int: ...


Child = tuple[Any, Individual | None]
"""A genome that has not been scored yet, and its parent."""


class Space(Protocol):
    """A search space. A genome may be any value, and is never changed in place."""

    def random(self, depth: int, rng: Random) -> Any:
        """Return a random genome with that many layers. A space of fixed depth ignores `depth`."""

    def mutate(self, genome: Any, rate: float, rng: Random) -> Any:
        """Return a copy with Gaussian noise on its genes, whose standard deviation is at most `rate`."""

    def grow(self, genome: Any, rng: Random) -> Any | None:
        """Return a copy with one more layer, or None if it cannot grow."""

    def depth(self, genome: Any) -> int: ...

    def express(self, genome: Any) -> Hashable:
        """Return what the genome stands for. Genomes that differ only within their genes' bins give equal values."""


def mutation_rate(affinity: float, rho: float) -> float:
    """Return ImmuNES's alpha: the better the parent has scored, the nearer to it its clones stay."""
    return math.exp(-rho * affinity)


def mean_score(population: Sequence[Individual]) -> float:
    return fmean(individual.score for individual in population)


def first_acceptable(draw: Callable[[], Any], is_acceptable: Callable[[Any], bool], tries: int) -> Any | None:
    """Draw genomes until one is acceptable. Returns None if none is, or if `draw` returns None."""
    return next((genome for genome in (draw() for _ in range(tries)) if genome is None or is_acceptable(genome)), None)


class Evaluator(ABC):
    """Makes and scores offspring until the budget is spent. After that it returns none, and the loops over it end."""

    def __init__(self, space: Space, settings: ImmunesSettings) -> None:
        self.space, self.settings = space, settings
        self.generation = self.evaluations = 0
        self.tried: set[Hashable] = set()

    @abstractmethod
    def score(self, birth: Birth, children: Iterable[Child]) -> Generator[Individual, None, None]:
        """Yield the children with their scores, in order. It may read ahead in `children`."""

    @abstractmethod
    def rng(self, purpose: str) -> Random: ...

    def is_affordable(self, genome: Any) -> bool:
        return True

    def is_spent(self) -> bool:
        return self.evaluations >= self.settings.max_evaluations

    def end_generation(
        self, population: Sequence[Individual], inner: Patience | None = None, outer: Patience | None = None
    ) -> None:
        """Called after every selection, with all who may still breed and the stopping rules of Figure 2's loops."""
        self.generation += 1

    def clonal_generation(self, population: list[Individual]) -> tuple[list[Individual], list[Individual]]:
        """Run the body of Figure 2's inner loop. Returns the survivors, and newcomers who breed once unselected."""
        settings = self.settings
        clones = self.mutated_clones((p, mutation_rate(p.score, settings.rho)) for p in population * settings.clones)
        survivors = self.select(population + clones)
        depth = round(fmean(self.space.depth(survivor.genome) for survivor in survivors))
        return survivors, self.random_architectures([depth] * settings.insertions, "newcomer")

    def founders(self, genomes: Sequence[Any]) -> list[Individual]:
        return self._evaluate("founder", ((genome, None) for genome in genomes))

    def random_architectures(self, depths: Iterable[int], birth: Birth) -> list[Individual]:
        rng = self.rng(birth)
        return self._evaluate(birth, ((self._draw(partial(self.space.random, depth, rng)), None) for depth in depths))

    def augmented_copies(self, parents: Sequence[Individual]) -> list[Individual]:
        rng, copies = self.rng("growth"), list(parents) * self.settings.augmented_clones
        return self._evaluate("growth", ((self._draw(partial(self.space.grow, p.genome, rng)), p) for p in copies))

    def mutated_clones(self, parents_and_rates: Iterable[tuple[Individual, float]]) -> list[Individual]:
        rng = self.rng("clone")
        return self._evaluate("clone", ((self._mutant(p.genome, rate, rng), p) for p, rate in parents_and_rates))

    def select(self, pool: Sequence[Individual]) -> list[Individual]:
        """Return the next population, best first. A tie goes to fewer parameters, and then to the older."""
        best: dict[Hashable, Individual] = {}
        for member in sorted(pool, key=lambda member: (-member.score, member.parameters, member.id)):
            key = self.space.express(member.genome) if self.settings.distinct_survivors else member.id
            best.setdefault(key, member)
        return list(best.values())[: self.settings.population]

    def _evaluate(self, birth: Birth, children: Iterable[Child]) -> list[Individual]:
        scored: list[Individual] = []
        if self.evaluations and self.is_spent():
            return scored
        with closing(self.score(birth, (self._noted(child) for child in children if child[0] is not None))) as results:
            for individual in results:
                scored.append(individual)
                self.evaluations += 1
                if self.is_spent():
                    break
        return scored

    def _noted(self, child: Child) -> Child:
        self.tried.add(self.space.express(child[0]))
        return child

    def _is_repeat(self, genome: Any) -> bool:
        return self.settings.novel_offspring and self.space.express(genome) in self.tried

    def _draw(self, draw: Callable[[], Any | None]) -> Any | None:
        return first_acceptable(draw, lambda genome: not self._is_repeat(genome) and self.is_affordable(genome), _DRAWS)

    def _mutant(self, parent: Any, rate: float, rng: Random) -> Any | None:
        genome = parent
        for _ in range(_MUTATION_TRIES):
            # Noise adds up until the architecture is new. One that costs too much starts again from the parent.
            genome = self.space.mutate(genome, rate, rng)
            if not self._is_repeat(genome):
                if self.is_affordable(genome):
                    return genome
                genome = parent
        return None
