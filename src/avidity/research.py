"""For researchers: add an operation to ImmuNES's spaces, or run its searches on a space and a score of your own.

docs/research.md has examples.
"""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from torch import nn

from avidity.errors import AvidityError
from avidity.nets.operations import BUILDERS
from avidity.search.immunes.arena import Arena, Birth, Child, Space
from avidity.search.immunes.baselines import ALGORITHMS
from avidity.search.population import Individual, SearchState
from avidity.settings import ImmunesSettings, resolve_settings
from avidity.spaces.genes import choose, reflect
from avidity.spaces.graph import HYPER_PARAMETERS, Value
from avidity.spaces.shapes import Shape

__all__ = ["Evaluated", "Shape", "Space", "choose", "reflect", "register_operation", "search"]


def register_operation(name: str, build: Callable[..., nn.Module], choices: Mapping[str, Sequence[Value]]) -> None:
    """`build(shape, **hyper_parameters)` gets its input's Shape and one value from each list in `choices`."""
    if not name.isidentifier() or name in BUILDERS:
        raise AvidityError(f"An operation cannot be called '{name}'. Use a new name of letters, digits and '_'.")
    if not all(values and all(isinstance(value, Value) for value in values) for values in choices.values()):
        raise AvidityError(f"Each choice of the operation '{name}' needs a list of numbers, strings or booleans.")
    BUILDERS[name], HYPER_PARAMETERS[name] = build, {key: tuple(values) for key, values in choices.items()}


@dataclass(frozen=True)
class Evaluated:
    id: int
    genome: Any
    score: float
    origin: Birth
    generation: int
    parent: int | None
    parameters: int = 0


def search(
    space: Space,
    score: Callable[[Any], float],
    evaluations: int,
    strategy: str = "immunes",
    seed: int = 0,
    **settings: Any,
) -> list[Evaluated]:
    """Returns every evaluation in order. `score` takes a genome and gives 0 to 1; `settings` are those of [immunes]."""
    if strategy not in ALGORITHMS:
        raise AvidityError(f"There is no strategy '{strategy}' for a space of your own. Use {', '.join(ALGORITHMS)}.")
    checked = resolve_settings(strategy=strategy, immunes=settings | {"max_evaluations": evaluations})
    arena = _FunctionArena(space, checked.immunes, score, seed)
    ALGORITHMS[strategy](arena, ())
    return arena.history


class _FunctionArena(Arena):
    def __init__(self, space: Space, settings: ImmunesSettings, score: Callable[[Any], float], seed: int) -> None:
        super().__init__(space, settings, lambda purpose: Random(f"{seed} {len(self.history)} {purpose}"))
        self._score = score
        self.history: list[Evaluated] = []

    def score(self, birth: Birth, brood: Iterable[Child]) -> Generator[Evaluated, None, None]:
        return (self._evaluated(genome, birth, parent) for genome, parent in brood)

    def _evaluated(self, genome: Any, birth: Birth, parent: Individual | None) -> Evaluated:
        if not 0 <= (score := float(self._score(genome))) <= 1:
            raise AvidityError(f"The scoring function gave {score}. Scores set the mutation rate; scale them to 0..1.")
        self.history.append(
            Evaluated(len(self.history), genome, score, birth, self.generation, parent.id if parent else None)
        )
        return self.history[-1]

    def checkpoint(self, population: Sequence[Individual], state: SearchState) -> None:
        """The history is all that is kept."""
