"""Continuous genes (ImmuNES, section III-B): a number in [0, 1], read as one of a list of choices."""

from collections.abc import Iterable, Mapping, Sequence
from random import Random
from typing import Any, TypeVar

Value = TypeVar("Value")
Genes = Mapping[str, float]
Choices = Mapping[str, Sequence[Any]]


def choose(gene: float, values: Sequence[Value]) -> Value:
    """Return the value in whose bin of [0, 1] the gene lies."""
    return values[min(int(gene * len(values)), len(values) - 1)]


def express(genes: Genes, choices: Choices) -> dict[str, Any]:
    """Return the value that each gene stands for. A gene that is left out takes its first choice."""
    return {name: choose(genes.get(name, 0), values) for name, values in choices.items()}


def draw(choices: Choices, rng: Random, **fixed: Any) -> Genes:
    """Return random genes. Those named in `fixed` lie in the bin of the given value."""
    return {
        name: (values.index(fixed[name]) + rng.uniform(0.01, 0.99)) / len(values) if name in fixed else rng.random()
        for name, values in choices.items()
    }


def perturb(genes: Genes, choices: Choices, sigma: float, rng: Random) -> Genes:
    """Adds Gaussian noise of `sigma` bins, so that a gene with many choices changes no more often than others."""
    return {name: reflect(genes.get(name, 0) + rng.gauss(0, sigma / len(values))) for name, values in choices.items()}


def in_range(genes: Iterable[float]) -> bool:
    return all(0 <= gene <= 1 for gene in genes)


def reflect(gene: float) -> float:
    """Bring a gene back into [0, 1] by mirroring it at the ends."""
    # Clipping would pile genes up at the ends, where they are least likely to change.
    return 1 - abs(gene % 2 - 1)
