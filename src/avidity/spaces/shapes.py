"""Sizes and costs, which every kind of network shares."""

from dataclasses import dataclass

# Normalising, rectifying and pooling one activation takes about as long as this many multiply-adds.
_MULTIPLY_ADDS_PER_ACTIVATION = 100


@dataclass(frozen=True)
class Shape:
    channels: int
    height: int
    width: int
    tiles: int = 0
    """For a network's input: if not 0, it votes over this many tiles of an image at its own scale."""

    @property
    def elements(self) -> int:
        return self.channels * self.height * self.width

    @property
    def is_square(self) -> bool:
        return self.height == self.width

    @property
    def can_pool(self) -> bool:
        return max(self.height, self.width) >= 3

    @property
    def can_stride(self) -> bool:
        # On processors with AMX, a strided bfloat16 convolution whose output is one pixel wide gives garbage.
        return min(self.height, self.width) >= 3

    def reduced(self, stride: int) -> "Shape":
        return Shape(self.channels, -(-self.height // stride), -(-self.width // stride))

    def shrunk_to(self, resolution: int) -> "Shape":
        """At most about `resolution` squared pixels. Only a side of one pixel, too short for a stem, is enlarged."""
        scale = min(1.0, resolution / (self.height * self.width) ** 0.5)
        return Shape(self.channels, max(2, round(self.height * scale)), max(2, round(self.width * scale)))


@dataclass(frozen=True)
class Task:
    """What a genome needs to know of the data."""

    image: Shape
    classes: int
    tiles: Shape | None = None
    """Where `image` is so much smaller than the originals that these would show more detail."""


@dataclass(frozen=True)
class Cost:
    """For one image's forward pass."""

    parameters: int
    multiply_adds: int
    activations: int

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.parameters + other.parameters,
            self.multiply_adds + other.multiply_adds,
            self.activations + other.activations,
        )

    @property
    def work(self) -> int:
        """Roughly in proportion to the time that training takes."""
        return self.multiply_adds + _MULTIPLY_ADDS_PER_ACTIVATION * self.activations
