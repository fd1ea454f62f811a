"""The genome and the architecture of a network that starts from a pretrained backbone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from avidity.models.base import Architecture, Cost, Genome
from avidity.models.genes import Choices, Genes, express, in_range
from avidity.task import Geometry

HEAD: Choices = {
    **dict.fromkeys(("mean 0", "mean 1", "mean 2", "mean 3", "token 2", "token 3", "units 3"), (False, True)),
    "shrinkage": (0.01, 0.03, 0.1, 0.3, 0.6, 1.2, 2.5, 5.0),
    "tuned": (0.0, 1 / 3, 2 / 3, 1.0),
}
"""Whether the head reads each tap, how it is regularised, and the share of the backbone that trains."""


@dataclass(frozen=True)
class Tap:
    """One set of a backbone's features: a layer's mean over the image, a class token, or random ReLUs of the last."""

    kind: Literal["mean", "token", "units"]
    depth: int
    """The layer's place among four that are spread over the backbone, from 0 to 3 at its end."""
    stage: int
    """The layer's number in timm, or -1 for a model that gives only its last features."""
    width: int

    @property
    def gene(self) -> str:
        return f"{self.kind} {self.depth}"


@dataclass(frozen=True)
class TrunkGenome(Genome):
    """A backbone, the image side that it sees, and the genes of its head."""

    backbone: str
    side: int
    genes: Genes
    kind: Literal["trunk"] = "trunk"

    def is_valid(self) -> bool:
        return in_range(self.genes.values())

    def taps_among(self, offered: Sequence[Tap]) -> tuple[Tap, ...]:
        traits = express(self.genes, HEAD)
        return tuple(tap for tap in offered if traits[tap.gene])


@dataclass(frozen=True)
class Transfer(Architecture):
    """The architecture of a timm model up to its deepest tap, with a linear layer on the taps' features."""

    input: Geometry
    backbone: str
    side: int
    """The image side that the backbone sees. A smaller input is enlarged."""
    taps: tuple[Tap, ...]
    classes: int
    cost: Cost
    tuned: float = 0.0
    """The share of the backbone's tensors, from its end, that train."""
    kind: Literal["trunk"] = "trunk"
    reads_slices: bool = False
    """Whether the backbone sees a sheet of a volume's slices, rather than the input's channels."""

    def describe(self) -> list[str]:
        tuned = f" tuned({self.tuned:.0%})" * bool(self.tuned)
        layers = [f"{self.backbone}({self.side}){tuned}", " ".join(f"{tap.kind}({tap.stage})" for tap in self.taps)]
        return ["slices"] * self.reads_slices + layers
