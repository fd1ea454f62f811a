"""The genome and the architecture of a network that is shared over the parts of an input, and its founders."""

import math
from dataclasses import dataclass, replace
from random import Random
from typing import Any, ClassVar, Literal, Self

from avidity.models.base import Architecture, Cost
from avidity.models.design import Design, EvolvableGenome
from avidity.models.genes import Choices, express
from avidity.models.layers.conv_stack import STACK_GENES, ConvStack
from avidity.models.layers.hidden import classifier_cost, hidden_cost
from avidity.task import Geometry, Shape, Task

Parts = Literal["bands", "panels", "slabs"]
"""What the shared network reads, one at a time. A slab is some neighbouring slices of a volume, as channels."""

_TITLES: dict[Parts, str] = {
    "bands": "one network shared over the bands",
    "panels": "one network shared over the panels",
    "slabs": "2.5-D convolutions shared over the slices",
}
_WIDTHS = (8, 128), (12, 128), (16, 256), (24, 256), (32, 256), (48, 256), (64, 512)
"""The widths of each founder's convolutions and of its head."""
_MOST_BANDS, _MOST_SLABS, _THINNEST_SLAB = 16, 8, 3
_MOST_COMPARED = 9
"""With more parts than this there are too many pairs to compare."""
_LAST_MAP_SIDE = 4
_SIDE_AFTER_STEM = 16


@dataclass(frozen=True)
class Shared(Architecture):
    """One stack of convolutions that embeds each part on its own, then dense layers over all the embeddings."""

    input: Geometry
    stack: ConvStack
    embedding: int
    hidden: tuple[int, ...]
    dropout: float
    outputs: int
    kind: Literal["shared"] = "shared"
    parts: Parts = "bands"
    compares: bool = False
    """Whether the dense layers also read the product of each pair of embeddings, which shows how alike they are."""

    @property
    def title(self) -> str:
        return _TITLES[self.parts]

    @property
    def part_count(self) -> int:
        return _cut(self.input, self.parts)[0]

    @property
    def slab_thickness(self) -> int:
        return _cut(self.input, "slabs")[1].channels // self.input.volume_bands

    @property
    def embedding_widths(self) -> tuple[int, int]:
        return self.stack.width * self.stack.positions, self.embedding

    @property
    def head_widths(self) -> tuple[int, ...]:
        return (self.part_count + self.compares * math.comb(self.part_count, 2)) * self.embedding, *self.hidden

    def describe(self) -> list[str]:
        for_each_part = [*map(str, self.stack.layers), f"dense({self.embedding})"]
        joining = f"{'compare' if self.compares else 'join'} {self.parts}"
        return [*for_each_part, joining, *(f"dense({width})" for width in self.hidden)]

    def cost(self) -> Cost:
        one, count = self.stack.cost() + hidden_cost(self.embedding_widths), self.part_count
        head = hidden_cost(self.head_widths) + classifier_cost(self.head_widths[-1], self.outputs)
        return Cost(one.parameters, count * one.multiply_adds, count * one.activations) + head


@dataclass(frozen=True, kw_only=True)
class SharedGenome(EvolvableGenome):
    FRAME: ClassVar[Choices] = {
        "parts": tuple(_TITLES),
        **STACK_GENES,
        "embedding": (8, 16, 32, 64, 128),
        "head_width": (64, 128, 256, 512),
        "head_depth": (1, 2, 3),
        "compares": (False, True),
    }
    LARGE_GENES = "compares", "stem_stride", "halvings", "depth", "embedding", "head_depth"
    kind: Literal["shared"] = "shared"

    @classmethod
    def founders(cls, task: Task, rng: Random) -> list[list[Self]]:
        statistics, image = task.statistics, task.image
        # Bands that correlate, as colours do, show one scene, which the first convolution should see whole.
        has_unlike_bands = 1 < image.channels <= _MOST_BANDS and not statistics.is_smooth("bands")
        suits: dict[Parts, bool] = {
            "bands": has_unlike_bands and statistics.are_pictures and not image.is_volume,
            "panels": statistics.panels != (1, 1) and statistics.is_smooth("rows") and statistics.is_smooth("columns"),
            "slabs": (image.is_volume or statistics.may_be_volumes) and image.depth > _THINNEST_SLAB,
        }
        return [
            [cls.founder(rng, width=width, head_width=head, **_traits(task, parts)) for width, head in _WIDTHS]
            for parts, is_suitable in suits.items()
            if is_suitable
        ]

    def decode(self, task: Task) -> Design:
        traits = express(self.frame, self.FRAME)
        count, part = _cut(image := _input(task, traits["parts"]), traits["parts"])
        stack = ConvStack.of(part.channels, (part.height, part.width), traits)
        head = traits["embedding"], (traits["head_width"],) * traits["head_depth"], self.dropout, task.target.outputs
        compares = traits["compares"] and 1 < count <= _MOST_COMPARED
        return self.design(Shared(image, stack, *head, parts=traits["parts"], compares=compares))


def _input(task: Task, parts: Parts) -> Geometry:
    if parts == "panels":
        return replace(task.image, panels=task.statistics.panels)
    return replace(task.image, is_volume=task.image.is_volume or parts == "slabs")


def _cut(image: Geometry, parts: Parts) -> tuple[int, Shape]:
    """Return how many parts an input has, and the shape of one."""
    if parts == "panels":
        rows, columns = image.panels
        return rows * columns, Shape(image.channels, image.height // rows, image.width // columns)
    if parts == "slabs":
        thickness = max(math.ceil(image.depth / _MOST_SLABS), _THINNEST_SLAB)
        return math.ceil(image.depth / thickness), Shape(image.volume_bands * thickness, image.height, image.width)
    return image.channels, Shape(1, image.height, image.width)


def _traits(task: Task, parts: Parts) -> dict[str, Any]:
    """Return a founder's traits other than its widths."""
    part = _cut(_input(task, parts), parts)[1]
    side = (part.height * part.width) ** 0.5
    stride = 1 if side < 1.4 * _SIDE_AFTER_STEM else 2 if side < 5.6 * _SIDE_AFTER_STEM else 4
    halvings = min(max(round(math.log2(side / stride / _LAST_MAP_SIDE)), 0), STACK_GENES["halvings"][-1])
    traits = {"parts": parts, "kernel": 3, "stem_stride": stride, "halvings": halvings, "depth": 0, "dilation": 1}
    return traits | {"embedding": 32, "head_depth": 2, "compares": parts == "panels"}
