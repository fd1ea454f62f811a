"""The genome and the architecture of a dense network or a linear model, and their founders."""

from dataclasses import dataclass, replace
from random import Random
from typing import ClassVar, Literal, Self

from avidity.models.base import Architecture, Cost
from avidity.models.design import Design, EvolvableGenome
from avidity.models.genes import Choices, express
from avidity.models.layers.hidden import classifier_cost, hidden_cost
from avidity.task import Geometry, Task

_MOST_VALUES = 1 << 14
"""A dense layer over more values than this would hold mostly noise, and train slowly."""


@dataclass(frozen=True)
class Dense(Architecture):
    """Hidden dense layers, if any, on the flattened input, then dropout and a linear layer."""

    input: Geometry
    hidden: tuple[int, ...]
    dropout: float
    outputs: int
    kind: Literal["dense"] = "dense"

    @property
    def title(self) -> str:
        return "a dense network" if self.hidden else "a linear model"

    @property
    def widths(self) -> tuple[int, ...]:
        return self.input.shape.elements, *self.hidden

    def describe(self) -> list[str]:
        return [f"dense({width})" for width in self.hidden] or ["linear"]

    def cost(self) -> Cost:
        reading = Cost(0, 0, self.widths[0])
        return reading + hidden_cost(self.widths) + classifier_cost(self.widths[-1], self.outputs)


@dataclass(frozen=True, kw_only=True)
class DenseGenome(EvolvableGenome):
    FRAME: ClassVar[Choices] = {"is_linear": (False, True), "width": (64, 128, 256, 512), "depth": (1, 2, 3, 4)}
    kind: Literal["dense"] = "dense"

    @classmethod
    def founders(cls, task: Task, rng: Random) -> list[list[Self]]:
        if task.statistics.are_pictures or task.image.shape.elements > _MOST_VALUES:
            return []
        dense = [cls.founder(rng, is_linear=False, width=width, depth=2) for width in cls.FRAME["width"][:3]]
        return [dense, [cls.founder(rng, is_linear=True)]]

    def decode(self, task: Task) -> Design:
        traits = express(self.frame, self.FRAME)
        hidden = () if traits["is_linear"] else (traits["width"],) * traits["depth"]
        scaled = task.lines_to_scale("rows") or task.lines_to_scale("columns")
        image = replace(task.image, scaled_lines=scaled)
        return self.design(Dense(image, hidden, self.dropout, task.target.outputs), along="neither")
