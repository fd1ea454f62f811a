"""The genome that `auto` searches: a sequence of layers, with further genes for the network's size and its training."""

from dataclasses import dataclass, replace
from random import Random
from typing import Any, ClassVar, Literal, Self

from avidity.models.chain.architecture import Block, Chain, Conv, Stem, block_shapes
from avidity.models.design import RECIPE, Design, EvolvableGenome, perturb_unplanned
from avidity.models.genes import Choices, Genes, draw, express, in_range, perturb
from avidity.task import VIEWS, Shape, Task

LAYER: Choices = {
    "operation": ("identity", "conv", "separable"),
    "kernel": (1, 3, 5),
    "widen": (0.5, 0.75, 1.0, 1.5, 2.0),
    "reduce": ("none", "pool", "stride"),
    "skip": (0, 1, 2),
    "attention": ("none", "eca", "rcam"),
}
"""The choices of each layer's genes."""

_LAYER_CAUTION = 0.25
"""A factor on the mutation rate of layers. They have many genes, and changing a founder's seldom helps."""
_MOST_DOUBLINGS = 3


@dataclass(frozen=True)
class LayerGenes:
    """One layer's genes, with a key that identifies the layer from parent to child."""

    key: int
    genes: Genes


@dataclass(frozen=True, kw_only=True)
class ChainGenome(EvolvableGenome):
    FRAME: ClassVar[Choices] = {
        "resolution": (8, 12, 16, 20, 24, 28, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224),
        "width": (8, 16, 24, 32, 48, 64, 96, 128),
        "stem_stride": (1, 2),
        "pooling": ("max", "mean"),
        "source": ("shrunk", "tiles"),
    }
    layers: tuple[LayerGenes, ...]
    kind: Literal["chain"] = "chain"

    def is_valid(self) -> bool:
        has_layers = 0 < len({layer.key for layer in self.layers}) == len(self.layers)
        genes = [layer.genes for layer in self.layers]
        are_known = all(own and own.keys() <= LAYER.keys() and in_range(own.values()) for own in genes)
        return has_layers and are_known and super().is_valid()

    def decode(self, task: Task) -> Design:
        frame, recipe = express(self.frame, self.FRAME), express(self.recipe, RECIPE)
        image = (task.tiles if frame["source"] == "tiles" and task.tiles else task.image).shrunk_to(frame["resolution"])
        stem = Stem(_components(image.channels), stride=1)
        if stem.output(image.shape).can_stride:
            stem = replace(stem, stride=frame["stem_stride"])
        blocks = _decode_layers(self.layers, stem.output(image.shape), frame["width"])
        # Two flips make a half rotation, so a network that trains on both cannot learn to tell rotations apart.
        poses = (4 if image.is_square else 2) if recipe["poses"] and len(VIEWS[recipe["symmetry"]]) <= 2 else 1
        return self.design(Chain(image, stem, blocks, frame["pooling"], self.dropout, task.target.outputs, poses))

    def mutated(self, rate: float, rng: Random) -> Self:
        """Add noise to every gene. As in ImmuNES's Equation 1, layer l of L gets it in proportion to (l + 1) / L."""
        depth = len(self.layers)
        layers = tuple(
            replace(layer, genes=perturb(layer.genes, LAYER, _LAYER_CAUTION * rate * (index + 1) / depth, rng))
            for index, layer in enumerate(self.layers)
        )
        frame = perturb_unplanned(self.frame, self.FRAME, rate / 1.5, rng)
        return replace(self, frame=frame, layers=layers, recipe=perturb_unplanned(self.recipe, RECIPE, rate, rng))

    def grown(self, rng: Random) -> Self:
        """Insert a random residual layer, which starts out as the identity where its shapes allow."""
        key = 1 + max(layer.key for layer in self.layers)
        operation = rng.choice(("conv", "separable"))
        layer = LayerGenes(key, draw(LAYER, rng, operation=operation, widen=1.0, reduce="none", skip=1))
        place = rng.randint(1, len(self.layers))
        return replace(self, layers=(*self.layers[:place], layer, *self.layers[place:]))

    def newcomer(self, rng: Random) -> Self:
        """Return a genome with random layers and recipe, but the same depth, size, flips and rotation labels."""
        random, size = super().newcomer(rng), {name: self.frame.get(name, 0) for name in ("resolution", "width")}
        layers = tuple(LayerGenes(key, draw(LAYER, rng)) for key in range(len(self.layers)))
        return replace(random, frame={**random.frame, **size}, layers=layers)


def _components(bands: int) -> int:
    return min(4 * bands, max(8, bands + 4), 32)


def _decode_layers(layers: tuple[LayerGenes, ...], shape: Shape, base_width: int) -> tuple[Block, ...]:
    blocks, shapes, halvings = [], [shape], 0
    for layer in layers:
        traits = express(layer.genes, LAYER)
        if traits["operation"] == "identity":
            continue
        if traits["reduce"] != "none" and not shape.can_stride:
            traits["reduce"] = "pool" if shape.can_pool else "none"
        halvings += traits["reduce"] != "none"
        # Width follows the stage and not the layer before, so a change leaves later layers' weights usable.
        width = base_width * 2 ** min(max(halvings - 1, 0), _MOST_DOUBLINGS) * traits["widen"]
        convs = _convs(traits, shape.channels, 8 * max(1, round(width / 8)))
        block = Block(f"layer{layer.key}", convs, pool=traits["reduce"] == "pool", attention=traits["attention"])
        shape = block_shapes(block, shape)[-1]
        skip = traits["skip"]
        blocks.append(replace(block, skip=skip) if 0 < skip <= len(shapes) and shapes[-skip] == shape else block)
        shapes.append(shape)
    return tuple(blocks)


def _convs(traits: dict[str, Any], inputs: int, outputs: int) -> tuple[Conv, ...]:
    kernel, stride = traits["kernel"], 2 if traits["reduce"] == "stride" else 1
    if traits["operation"] == "separable" and kernel > 1:
        return Conv("depthwise", inputs, inputs, kernel, stride, inputs), Conv("pointwise", inputs, outputs, 1)
    return (Conv("conv", inputs, outputs, kernel, stride),)
