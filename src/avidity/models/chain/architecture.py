"""The default strategy's network as plain data, from which its shapes and cost follow before anything is allocated.

Run folders store these records rather than genes, so genes may change their meaning between releases.
"""

from dataclasses import dataclass
from typing import Literal

from avidity.models.base import Architecture, Cost
from avidity.models.layers.attention import attention_kernel, squeezed_width
from avidity.task import Geometry, Shape


@dataclass(frozen=True)
class Conv:
    """A convolution without bias, padded so that only its stride changes the size."""

    name: str
    inputs: int
    outputs: int
    kernel: int
    stride: int = 1
    groups: int = 1

    @property
    def weights(self) -> int:
        return self.outputs * self.inputs // self.groups * self.kernel**2

    def output(self, shape: Shape) -> Shape:
        return Shape(self.outputs, shape.height, shape.width).reduced(self.stride)


@dataclass(frozen=True)
class Block:
    """One block of a chain, which computes relu(attention(norm(pool(convs(x)))) + skip)."""

    name: str
    """The block's name, which stays the same from parent to child so that its weights can be inherited."""
    convs: tuple[Conv, ...]
    pool: bool = False
    skip: int = 0
    """How many blocks the added shortcut spans, this one included; 0 for none."""
    attention: Literal["none", "eca", "rcam"] = "none"

    def __str__(self) -> str:
        words = [f"{c.name}{c.kernel}x{c.kernel}({c.outputs})" + "/2" * (c.stride == 2) for c in self.convs]
        words += ["pool"] * self.pool + [self.attention] * (self.attention != "none")
        return " ".join(words + [f"skip({self.skip})"] * (self.skip > 0))


@dataclass(frozen=True)
class Stem:
    """A chain's first layer: a fixed whitening of 2x2 patches, each component with both signs, and then a ReLU."""

    components: int
    stride: int

    def output(self, shape: Shape) -> Shape:
        height, width = ((side - 2) // self.stride + 1 for side in (shape.height, shape.width))
        return Shape(2 * self.components, height, width)


@dataclass(frozen=True)
class Chain(Architecture):
    """A stem, blocks in sequence, then global pooling, dropout and a linear layer."""

    input: Geometry
    stem: Stem
    blocks: tuple[Block, ...]
    pooling: Literal["max", "mean"]
    dropout: float
    classes: int
    poses: int = 1
    """The number of rotation labels (see rotations.py), or 1 for a network that has none."""
    kind: Literal["chain"] = "chain"

    @property
    def title(self) -> str:
        return "an image network"

    @property
    def rotation_labels(self) -> int:
        return self.poses

    def describe(self) -> list[str]:
        return list(map(str, self.blocks))

    def shapes(self) -> list[Shape]:
        """Return the shape of the stem's output, and then of each block's."""
        shapes = [self.stem.output(self.input.shape)]
        for block in self.blocks:
            shapes.append(block_shapes(block, shapes[-1])[-1])
        return shapes

    def cost(self) -> Cost:
        """Return the cost of one forward pass, which covers one rotation."""
        shapes, outputs = self.shapes(), self.classes * self.poses
        head = shapes[-1].channels * outputs
        parameters = head + outputs
        multiply_adds = head + shapes[0].elements * self.input.channels * 4
        activations = shapes[0].elements
        for block, shape in zip(self.blocks, shapes, strict=False):
            *convolved, output = block_shapes(block, shape)
            for conv, result in zip(block.convs, convolved, strict=True):
                parameters += conv.weights
                multiply_adds += conv.weights * result.height * result.width
                activations += result.elements
            parameters += 2 * output.channels
            if block.attention == "eca":
                parameters += attention_kernel(output.channels)
            elif block.attention == "rcam":
                inner = squeezed_width(output.channels)
                parameters += 2 * inner * output.channels + inner + output.channels
                multiply_adds += 2 * inner * output.channels
            activations += output.elements * (block.attention != "none")
        return Cost(parameters, multiply_adds, activations)


def block_shapes(block: Block, shape: Shape) -> list[Shape]:
    """Return the output shape of each of the block's convolutions, and then the block's own."""
    shapes = []
    for conv in block.convs:
        shape = conv.output(shape)
        shapes.append(shape)
    return [*shapes, shape.reduced(2) if block.pool else shape]
