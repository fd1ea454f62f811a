"""The genome and the architecture of a network that is shared over bands, and its founders."""

import math
from dataclasses import dataclass
from random import Random
from typing import ClassVar, Literal, Self

from avidity.models.base import Architecture, Cost
from avidity.models.design import Design, EvolvableGenome
from avidity.models.genes import Choices, express
from avidity.models.layers.conv_stack import STACK_GENES, ConvStack
from avidity.models.layers.hidden import classifier_cost, hidden_cost
from avidity.task import Geometry, Task

_WIDTHS = (8, 128), (12, 128), (16, 256), (24, 256), (32, 256), (48, 256), (64, 512)
"""The widths of each founder's convolutions and of its head."""
_MOST_BANDS = 16
_LAST_MAP_SIDE = 4
_SIDE_AFTER_STEM = 16


@dataclass(frozen=True)
class Shared(Architecture):
    """One stack of convolutions that embeds each band on its own, then dense layers over all the embeddings."""

    input: Geometry
    stack: ConvStack
    embedding: int
    hidden: tuple[int, ...]
    dropout: float
    outputs: int
    kind: Literal["shared"] = "shared"

    @property
    def title(self) -> str:
        return "one network shared over the bands"

    @property
    def embedding_widths(self) -> tuple[int, int]:
        return self.stack.width * self.stack.positions, self.embedding

    @property
    def head_widths(self) -> tuple[int, ...]:
        return self.input.channels * self.embedding, *self.hidden

    def describe(self) -> list[str]:
        for_each_band = [*map(str, self.stack.layers), f"dense({self.embedding})"]
        return [*for_each_band, "join bands", *(f"dense({width})" for width in self.hidden)]

    def cost(self) -> Cost:
        one, bands = self.stack.cost() + hidden_cost(self.embedding_widths), self.input.channels
        head = hidden_cost(self.head_widths) + classifier_cost(self.head_widths[-1], self.outputs)
        return Cost(one.parameters, bands * one.multiply_adds, bands * one.activations) + head


@dataclass(frozen=True, kw_only=True)
class SharedGenome(EvolvableGenome):
    FRAME: ClassVar[Choices] = {
        **STACK_GENES,
        "embedding": (8, 16, 32, 64, 128),
        "head_width": (64, 128, 256, 512),
        "head_depth": (1, 2, 3),
    }
    kind: Literal["shared"] = "shared"

    @classmethod
    def founders(cls, task: Task, rng: Random) -> list[list[Self]]:
        statistics, side = task.statistics, task.image.resolution
        # Bands that correlate, as colours do, show one scene, which the first convolution should see whole.
        if not (1 < task.image.channels <= _MOST_BANDS and statistics.are_pictures) or statistics.is_smooth("bands"):
            return []
        stride = 1 if side < 1.4 * _SIDE_AFTER_STEM else 2 if side < 5.6 * _SIDE_AFTER_STEM else 4
        halvings = min(max(round(math.log2(side / stride / _LAST_MAP_SIDE)), 0), STACK_GENES["halvings"][-1])
        traits = {"kernel": 3, "stem_stride": stride, "halvings": halvings, "depth": 0, "dilation": 1}
        traits |= {"embedding": 32, "head_depth": 2}
        return [[cls.founder(rng, width=width, head_width=head, **traits) for width, head in _WIDTHS]]

    def decode(self, task: Task) -> Design:
        traits, image = express(self.frame, self.FRAME), task.image
        stack = ConvStack.of(1, (image.height, image.width), traits)
        head = traits["embedding"], (traits["head_width"],) * traits["head_depth"]
        return self.design(Shared(image, stack, *head, self.dropout, task.target.outputs))
