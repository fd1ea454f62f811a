"""The genome and the architecture of an attention network, and its founders."""

import math
from dataclasses import dataclass
from random import Random
from typing import ClassVar, Literal, Self

from avidity.models.base import Architecture, Cost
from avidity.models.design import Design, EvolvableGenome
from avidity.models.genes import Choices, express
from avidity.models.layers.conv_stack import STACK_GENES, ConvStack
from avidity.models.layers.hidden import classifier_cost
from avidity.models.layers.sliding import first_map, input_for, usable_lines
from avidity.task import Geometry, Task

HEAD_WIDTH = 16
"""The width of one attention head."""
WIDENING = 2
"""The factor by which a block's dense layer is wider than a token."""
_MOST_TOKENS = 48
_FEWEST_TOKENS = 8


@dataclass(frozen=True)
class Attention(Architecture):
    """A strided convolution that makes tokens along one axis, transformer blocks, and a linear layer on their pool."""

    input: Geometry
    axes: Literal["columns", "rows"]
    stem: ConvStack
    depth: int
    dropout: float
    outputs: int
    kind: Literal["attention"] = "attention"

    @property
    def title(self) -> str:
        return "an attention network"

    def describe(self) -> list[str]:
        return [*map(str, self.stem.layers), *[f"attention({self.stem.width}) skip(1)"] * self.depth]

    def cost(self) -> Cost:
        width, tokens = self.stem.width, self.stem.positions
        weights, scores = (4 + 2 * WIDENING) * width**2, width // HEAD_WIDTH * tokens**2
        activations = (7 + WIDENING) * width * tokens + scores
        block = Cost(weights + 6 * width, weights * tokens + 2 * HEAD_WIDTH * scores, activations)
        positions = Cost(width * tokens, 0, 0)
        return sum([block] * self.depth, self.stem.cost() + positions + classifier_cost(2 * width, self.outputs))


@dataclass(frozen=True, kw_only=True)
class AttentionGenome(EvolvableGenome):
    FRAME: ClassVar[Choices] = {
        "axes": ("columns", "rows"),
        "width": (16, 32, 48, 64, 96, 128, 192),
        "kernel": STACK_GENES["kernel"],
        "stem_stride": STACK_GENES["stem_stride"],
        "depth": (1, 2, 3, 4, 6),
    }
    LARGE_GENES = "stem_stride", "depth", "kernel"
    kind: Literal["attention"] = "attention"

    @classmethod
    def founders(cls, task: Task, rng: Random) -> list[list[Self]]:
        if task.statistics.are_pictures or not (lines := usable_lines(task.image)):
            return []
        # Steps usually lie along the columns. They are taken to lie along the rows only if those are far more.
        axes = "rows" if "rows" in lines and task.image.height > 2 * task.image.width else lines[0]
        if (length := first_map(task.image, axes)[1][1]) < _FEWEST_TOKENS:
            return []
        strides = cls.FRAME["stem_stride"]
        stride = next((step for step in strides if math.ceil(length / step) <= _MOST_TOKENS), strides[-1])
        traits = {"axes": axes, "kernel": 5, "stem_stride": stride, "depth": 2}
        return [[cls.founder(rng, width=width, **traits) for width in cls.FRAME["width"]]]

    def decode(self, task: Task) -> Design:
        traits = express(self.frame, self.FRAME)
        image = input_for(task, axes := traits["axes"])
        stem = ConvStack.of(*first_map(image, axes), traits | {"halvings": 0, "depth": 0})
        return self.design(Attention(image, axes, stem, traits["depth"], self.dropout, task.target.outputs), axes)
