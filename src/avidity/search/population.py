"""Selection, and the little that it needs to know of a candidate."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Protocol, TypeVar

from avidity.training.patience import Patience


class Individual(Protocol):
    @property
    def id(self) -> int: ...
    @property
    def genome(self) -> Any: ...
    @property
    def score(self) -> float: ...
    @property
    def parameters(self) -> int: ...


@dataclass(frozen=True)
class SearchState:
    """Where a search stands after a generation. The journal and the survivors' weights hold the rest."""

    generation: int
    population: tuple[int, ...]
    """Journal ids, best first."""
    inner: Patience | None = None
    outer: Patience | None = None


One = TypeVar("One", bound=Individual)


def select_best(pool: Sequence[One], count: int, one_per: Callable[[One], Hashable] = lambda one: one.id) -> list[One]:
    """Best first. A tie goes to fewer parameters, then to the older."""
    best: dict[Hashable, One] = {}
    for one in sorted(pool, key=lambda one: (-one.score, one.parameters, one.id)):
        best.setdefault(one_per(one), one)
    return list(best.values())[:count]


def mean_score(population: Sequence[Individual]) -> float:
    return fmean(one.score for one in population)
