"""For researchers: add an operation, a family or a strategy, or run ImmuNES's searches on a space of your own.

docs/research.md has examples.
"""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from torch import nn

from avidity.engine import Proposal, Trial
from avidity.errors import AvidityError
from avidity.models import Architecture, Cost, Genome, Network
from avidity.models.design import Design, EvolvableGenome
from avidity.models.genes import choose, reflect
from avidity.models.graph.genome import HYPER_PARAMETERS, Value
from avidity.models.graph.operations import BUILDERS
from avidity.models.registry import FAMILIES, Family
from avidity.settings import ImmunesSettings, resolve_settings
from avidity.strategies.base import Strategy
from avidity.strategies.clonal import Birth, Child, Evaluator, Space
from avidity.strategies.immunes.algorithms import ALGORITHMS
from avidity.strategies.registry import STRATEGIES
from avidity.task import Geometry, Shape, Task
from avidity.training.recipe import Recipe

__all__ = ["Evaluated", "Shape", "Space", "choose", "reflect", "register_operation", "search"]
__all__ += ["Architecture", "Cost", "Family", "Genome", "Geometry", "Network", "register_family"]
__all__ += ["Design", "EvolvableGenome", "Task"]
__all__ += ["Proposal", "Recipe", "Strategy", "Trial", "register_strategy"]


def register_family(family: Family) -> None:
    """Add a family of networks, under the `kind` of its genome and its architecture."""
    if family.genome.kind != family.architecture.kind or FAMILIES.setdefault(family.genome.kind, family) is not family:
        raise AvidityError("A family's genome and architecture need the same `kind`, which no other family has.")


def register_strategy(name: str, strategy: type[Strategy]) -> None:
    """Add a strategy, which `--strategy NAME` then selects."""
    if STRATEGIES.setdefault(name, strategy) is not strategy:
        raise AvidityError(f"There is already a strategy called '{name}'. Use another name.")


def register_operation(name: str, build: Callable[..., nn.Module], choices: Mapping[str, Sequence[Value]]) -> None:
    """Add an operation to ImmuNES. `build(shape, **options)` gets one value from each list in `choices`."""
    if not name.isidentifier() or name in BUILDERS:
        raise AvidityError(f"An operation cannot be called '{name}'. Use a new name of letters, digits and '_'.")
    if not all(values and all(isinstance(value, Value) for value in values) for values in choices.values()):
        raise AvidityError(f"Each choice of the operation '{name}' needs a list of numbers, strings or booleans.")
    BUILDERS[name], HYPER_PARAMETERS[name] = build, {key: tuple(values) for key, values in choices.items()}


@dataclass(frozen=True)
class Evaluated:
    """One genome that `search` has scored."""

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
    evaluator = _FunctionEvaluator(space, checked.immunes, score, seed)
    ALGORITHMS[strategy](evaluator, ())
    return evaluator.history


class _FunctionEvaluator(Evaluator):
    def __init__(self, space: Space, settings: ImmunesSettings, score: Callable[[Any], float], seed: int) -> None:
        super().__init__(space, settings)
        self._score, self._seed, self.history = score, seed, list[Evaluated]()

    def rng(self, purpose: str) -> Random:
        return Random(f"{self._seed} {len(self.history)} {purpose} {self.generation}")

    def score(self, birth: Birth, children: Iterable[Child]) -> Generator[Evaluated, None, None]:
        for genome, parent in children:
            if not 0 <= (score := float(self._score(genome))) <= 1:
                raise AvidityError(
                    f"The scoring function gave {score}. Scores set the mutation rate; scale them to 0..1."
                )
            parent_id = parent.id if parent else None
            self.history.append(Evaluated(len(self.history), genome, score, birth, self.generation, parent_id))
            yield self.history[-1]
