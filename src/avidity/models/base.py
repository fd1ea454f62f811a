"""What every family of networks describes as plain data: its genome, its architecture and its cost."""

from dataclasses import dataclass

from avidity.task import Geometry

_MULTIPLY_ADDS_PER_ACTIVATION = 100
"""Normalising, rectifying and pooling one activation takes about as long as this many multiply-adds."""


class Genome:
    """The genes that a search varies. A subclass is a frozen dataclass, with its family's name as the field `kind`."""

    kind: str

    def is_valid(self) -> bool:
        """Return whether a genome that was read from a file is complete, with every gene in its range."""
        return True


class Architecture:
    """A network as plain data, which a run folder stores. A subclass is a frozen dataclass with these two fields."""

    input: Geometry
    kind: str

    @property
    def title(self) -> str:
        """Its kind of network in plain words, such as "a linear model".

        It also identifies the kind in a saved plan. No mutation may change it, and rewording it needs a migration.
        """
        return f"a {self.kind} network"

    @property
    def rotation_labels(self) -> int:
        """The number of rotations that it learns to tell apart, or 1 if it has no rotation labels."""
        return 1

    @property
    def passes(self) -> int:
        """How many forward passes it takes to predict one view of one input."""
        return self.input.parts * self.rotation_labels

    def describe(self) -> list[str]:
        """Return a short text for each layer, for the journal's table and the report."""
        return [self.kind]


@dataclass(frozen=True)
class Cost:
    """The size of a network, and the cost of its forward pass for one image."""

    parameters: int
    multiply_adds: int
    activations: int

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(*map(sum, zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def work(self) -> int:
        """A figure in multiply-adds that is roughly proportional to the time that training takes."""
        return self.multiply_adds + _MULTIPLY_ADDS_PER_ACTIVATION * self.activations
