"""Networks that start from a pretrained trunk: their genes, and their architecture as plain data."""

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
"""Whether the head reads each tap, how it is regularised, and the share of the trunk, from its end, that trains."""


@dataclass(frozen=True)
class Tap:
    """Features from one depth of a trunk: the mean over the image, a transformer's class token, or random ReLUs."""

    kind: Literal["mean", "token", "units"]
    depth: int
    """From 0 to 3, which is the trunk's end."""
    stage: int
    """As timm counts them. -1 for a model that shows only its end."""
    width: int

    @property
    def gene(self) -> str:
        return f"{self.kind} {self.depth}"


@dataclass(frozen=True)
class TrunkGenome(Genome):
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
    """A timm model up to its deepest tap, and a linear layer on the taps' features."""

    input: Geometry
    backbone: str
    side: int
    """What the trunk sees. A smaller input is enlarged."""
    taps: tuple[Tap, ...]
    classes: int
    cost: Cost
    tuned: float = 0.0
    kind: Literal["trunk"] = "trunk"

    def describe(self) -> list[str]:
        tuned = f" tuned({self.tuned:.0%})" * bool(self.tuned)
        return [f"{self.backbone}({self.side}){tuned}", " ".join(f"{tap.kind}({tap.stage})" for tap in self.taps)]
