"""What the search algorithms run against. They know nothing of images or networks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from contextlib import closing
from functools import partial
from random import Random
from typing import Any, Literal, Protocol

from avidity.search.population import Individual, SearchState, select_best
from avidity.settings import ImmunesSettings
from avidity.training.patience import Patience

Birth = Literal["founder", "clone", "growth", "newcomer"]

Child = tuple[Any, Individual | None]
"""A genome and its parent."""

_MUTATION_TRIES, _DRAWS = 1000, 50


class Space(Protocol):
    """A search space. A genome may be any value, and is never changed in place."""

    def random(self, depth: int, rng: Random) -> Any:
        """A random genome with that many layers. A space of fixed depth ignores it."""

    def mutate(self, genome: Any, rate: float, rng: Random) -> Any:
        """A copy with Gaussian noise on its genes, of at most `rate` standard deviation."""

    def grow(self, genome: Any, rng: Random) -> Any | None:
        """A copy with one more layer, or None if it cannot grow."""

    def depth(self, genome: Any) -> int: ...

    def express(self, genome: Any) -> Hashable:
        """What the genome stands for. Genomes that differ only within their genes' bins give equal values."""


class Arena(ABC):
    """Makes and evaluates offspring until the budget is spent. After that it gives none, and the loops end."""

    def __init__(self, space: Space, settings: ImmunesSettings, rng: Callable[[str], Random]) -> None:
        self.space, self.settings, self._rng = space, settings, rng
        self.generation = self.evaluations = 0
        self._tried: set[Hashable] = set()

    @abstractmethod
    def score(self, birth: Birth, brood: Iterable[Child]) -> Generator[Individual, None, None]:
        """In order. It may look ahead in the brood."""

    def is_affordable(self, genome: Any) -> bool:
        return True

    def is_spent(self) -> bool:
        return self.evaluations >= self.settings.max_evaluations

    @abstractmethod
    def checkpoint(self, population: Sequence[Individual], state: SearchState) -> None:
        """Called after every selection, with everyone who may still breed."""

    def rng(self, purpose: str) -> Random:
        return self._rng(f"{purpose} {self.generation}")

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
        if self.settings.distinct_survivors:
            return select_best(pool, self.settings.population, lambda one: self.space.express(one.genome))
        return select_best(pool, self.settings.population)

    def end_generation(
        self, population: Sequence[Individual], inner: Patience | None = None, outer: Patience | None = None
    ) -> None:
        self.checkpoint(population, SearchState(self.generation + 1, tuple(one.id for one in population), inner, outer))
        self.generation += 1

    def _evaluate(self, birth: Birth, brood: Iterable[Child]) -> list[Individual]:
        scored: list[Individual] = []
        if self.evaluations and self.is_spent():
            return scored
        with closing(self.score(birth, (self._noted(child) for child in brood if child[0] is not None))) as results:
            for individual in results:
                scored.append(individual)
                self.evaluations += 1
                if self.is_spent():
                    break
        return scored

    def _noted(self, child: Child) -> Child:
        self._tried.add(self.space.express(child[0]))
        return child

    def _is_repeat(self, genome: Any) -> bool:
        return self.settings.novel_offspring and self.space.express(genome) in self._tried

    def _draw(self, draw: Callable[[], Any | None]) -> Any | None:
        for _ in range(_DRAWS):
            if (genome := draw()) is None or (not self._is_repeat(genome) and self.is_affordable(genome)):
                return genome
        return None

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
