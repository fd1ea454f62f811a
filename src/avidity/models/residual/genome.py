"""The genome and the architecture of a residual network, and its founders."""

import math
from dataclasses import dataclass
from random import Random
from typing import Any, ClassVar, Literal, Self

from avidity.models.base import Architecture, Cost
from avidity.models.design import Design, EvolvableGenome
from avidity.models.genes import Choices, express
from avidity.models.layers.conv_stack import STACK_GENES, ConvStack
from avidity.models.layers.hidden import classifier_cost
from avidity.models.layers.sliding import Axes, first_map, input_for, usable_lines
from avidity.task import AxisStatistics, Direction, Geometry, Task

_TITLES: dict[Axes, str] = {
    "columns": "1-D convolutions along the columns",
    "rows": "1-D convolutions along the rows",
    "plane": "dilated 2-D convolutions",
    "volume": "3-D convolutions",
}
_MAP_SIDES = {"columns": (256, 32), "rows": (256, 32), "plane": (32, 16), "volume": (16, 4)}
"""A founder's largest map side after its stem, and after its last halving."""


@dataclass(frozen=True)
class Residual(Architecture):
    """A stack of convolutions, then dropout and a linear layer."""

    input: Geometry
    axes: Axes
    stack: ConvStack
    head: Literal["pooled", "positions"]
    """Whether the linear layer reads each channel's mean and maximum, or every position of the last map as well."""
    dropout: float
    outputs: int
    kind: Literal["residual"] = "residual"
    standardises: bool = False
    """Whether the convolutions see each input without its channels' levels and its scale, which go to the head."""

    @property
    def title(self) -> str:
        return _TITLES[self.axes]

    @property
    def features(self) -> int:
        removed = self.standardises * (self.stack.layers[0].inputs + 1)
        return removed + self.stack.width * (2 + self.stack.positions * (self.head == "positions"))

    def describe(self) -> list[str]:
        return ["standardise"] * self.standardises + list(map(str, self.stack.layers))

    def cost(self) -> Cost:
        return self.stack.cost() + classifier_cost(self.features, self.outputs)


@dataclass(frozen=True, kw_only=True)
class ResidualGenome(EvolvableGenome):
    FRAME: ClassVar[Choices] = {
        "axes": tuple(_TITLES),
        **STACK_GENES,
        "head": ("pooled", "positions"),
        "standardises": (False, True),
    }
    LARGE_GENES = "head", "standardises", "halvings", "stem_stride", "kernel", "depth", "dilation"
    kind: Literal["residual"] = "residual"

    @classmethod
    def founders(cls, task: Task, rng: Random) -> list[list[Self]]:
        image, statistics = task.image, task.statistics
        suitable: list[Axes] = ["volume"] * (image.is_volume or statistics.may_be_volumes)
        if not statistics.are_pictures:
            suitable += usable_lines(image)
            suitable += ["plane"] * (len(suitable) >= 2)
        elif statistics.may_be_spectrograms:
            suitable += usable_lines(image)
        return [
            [cls.founder(rng, **own | _reading(statistics, axes)) for own in _sizes(image, axes)] for axes in suitable
        ]

    def decode(self, task: Task) -> Design:
        traits = express(self.frame, self.FRAME)
        image = input_for(task, axes := traits["axes"])
        stack, outputs = ConvStack.of(*first_map(image, axes), traits), task.target.outputs
        along: Direction = axes if axes in ("rows", "columns") else "both"
        network = Residual(
            image, axes, stack, traits["head"], self.dropout, outputs, standardises=traits["standardises"]
        )
        return self.design(network, along)


def _reading(statistics: AxisStatistics, axes: Axes) -> dict[str, Any]:
    """Return a founder's head, and whether it standardises."""
    # Where a peak or a symbol lies often matters. Reading positions costs little where it does not.
    may_matter = not statistics.is_stationary if statistics.are_symbols else axes in ("rows", "columns")
    standardises = axes in ("rows", "columns") and statistics.is_mostly_level(axes)
    return {"head": "positions" if may_matter else "pooled", "standardises": standardises}


def _sizes(image: Geometry, axes: Axes) -> list[dict[str, Any]]:
    """Return the traits of each size of founder. The smallest 3-D networks are coarser too, or they would be costly."""
    sizes = [_traits(image, axes, 1) | {"width": width} for width in STACK_GENES["width"]]
    coarse = [_traits(image, axes, 2) | {"width": width} for width in STACK_GENES["width"][:3]]
    return coarse + sizes if axes == "volume" and coarse[0] != sizes[0] else sizes


def _traits(image: Geometry, axes: Axes, coarseness: int) -> dict[str, Any]:
    """Return a founder's traits other than its width and head. Its strides bring any length of input to a small map."""
    sides = [size for size in first_map(image, axes)[1] if size > 1]
    side, (after_stem, last) = math.prod(sides) ** (1 / len(sides)), _MAP_SIDES[axes]
    stride = next((step for step in STACK_GENES["stem_stride"] if coarseness * side / step <= 1.4 * after_stem), 64)
    halvings = min(max(round(math.log2(side / stride / last)), 0), STACK_GENES["halvings"][-1])
    traits = {"kernel": 3 if len(sides) > 1 or not halvings else 7, "depth": 1 if axes == "volume" else 4}
    return traits | {"axes": axes, "stem_stride": stride, "halvings": halvings, "dilation": 2}
