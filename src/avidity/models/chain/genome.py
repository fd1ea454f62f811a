"""The genome that `auto` searches: a sequence of layers, with further genes for the network's size and its training."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from avidity.models.base import Genome
from avidity.models.chain.architecture import Block, Chain, Conv, Stem, block_shapes
from avidity.models.genes import Choices, Genes, express, in_range
from avidity.task import VIEWS, Augmentation, Shape, Task

FRAME: Choices = {
    "resolution": (8, 12, 16, 20, 24, 28, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224),
    "width": (8, 16, 24, 32, 48, 64, 96, 128),
    "stem_stride": (1, 2),
    "pooling": ("max", "mean"),
    "source": ("shrunk", "tiles"),
}
"""The choices of the genes that concern the whole network."""
LAYER: Choices = {
    "operation": ("identity", "conv", "separable"),
    "kernel": (1, 3, 5),
    "widen": (0.5, 0.75, 1.0, 1.5, 2.0),
    "reduce": ("none", "pool", "stride"),
    "skip": (0, 1, 2),
    "attention": ("none", "eca", "rcam"),
}
"""The choices of each layer's genes."""
RECIPE: Choices = {
    "symmetry": tuple(VIEWS),
    "shift": (0.0, 0.04, 0.08, 0.125, 0.2),
    "rotation": (0.0, 8.0, 15.0, 30.0),
    "zoom": (0.0, 0.1, 0.2, 0.35),
    "warp": (0.0, 0.04, 0.08, 0.12),
    "colour": (0.0, 0.1, 0.25, 0.4),
    "mixing": (0.0, 0.25, 0.5),
    "cutout": (0.0, 0.25, 0.4, 0.55),
    "label_smoothing": (0.0, 0.1, 0.2, 0.3),
    "dropout": (0.0, 0.1, 0.25),
    "poses": (False, True),
}
"""The choices of the genes for augmentation and regularisation."""

_MOST_DOUBLINGS = 3


@dataclass(frozen=True)
class LayerGenes:
    """One layer's genes, with a key that identifies the layer from parent to child."""

    key: int
    genes: Genes


@dataclass(frozen=True)
class ChainGenome(Genome):
    frame: Genes
    layers: tuple[LayerGenes, ...]
    recipe: Genes
    kind: Literal["chain"] = "chain"

    def is_valid(self) -> bool:
        groups = [(self.frame, FRAME), (self.recipe, RECIPE), *((layer.genes, LAYER) for layer in self.layers)]
        has_layers = 0 < len({layer.key for layer in self.layers}) == len(self.layers)
        are_known = all(genes and genes.keys() <= choices.keys() for genes, choices in groups)
        return has_layers and are_known and all(in_range(genes.values()) for genes, _ in groups)


@dataclass(frozen=True)
class Design:
    """What a genome expresses on a task. Genomes with equal designs train alike."""

    architecture: Chain
    augmentation: Augmentation
    label_smoothing: float


def decode(genome: ChainGenome, task: Task) -> Design:
    """Return the network and the training that a genome stands for on this task."""
    frame, recipe = express(genome.frame, FRAME), express(genome.recipe, RECIPE)
    dropout, label_smoothing, is_posed = map(recipe.pop, ("dropout", "label_smoothing", "poses"))
    image = (task.tiles if frame["source"] == "tiles" and task.tiles else task.image).shrunk_to(frame["resolution"])
    if recipe["symmetry"] == "dihedral":
        recipe["symmetry"] = image.largest_symmetry
    stem = Stem(_components(image.channels), stride=1)
    if stem.output(image.shape).can_stride:
        stem = replace(stem, stride=frame["stem_stride"])
    blocks = _decode_layers(genome.layers, stem.output(image.shape), frame["width"])
    # Two flips make a half rotation, so a network that trains on both cannot learn to tell rotations apart.
    poses = (4 if image.is_square else 2) if is_posed and len(VIEWS[recipe["symmetry"]]) <= 2 else 1
    architecture = Chain(image, stem, blocks, frame["pooling"], dropout, task.target.outputs, poses)
    return Design(architecture, Augmentation(**recipe), label_smoothing)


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
