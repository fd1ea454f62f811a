"""Makes chain genomes: conventional founders, random newcomers, mutated clones and copies with one more layer."""

import math
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from avidity.models.chain.genome import FRAME, LAYER, RECIPE, ChainGenome, LayerGenes
from avidity.models.genes import draw, express, perturb
from avidity.task import Task

_LAYER_CAUTION = 0.25
"""A factor on the mutation rate of layers. They have many genes, and changing a founder's seldom helps."""
_FIXED = ("symmetry", "source", "poses")
"""The genes that mutation leaves alone, because the probes and the plan decide them."""
_LAST_MAP_SIDE = 4.5


@dataclass(frozen=True)
class Size:
    """The resolution, width and depth of a founder."""

    map_side: int
    """About the side of the stem's output. The input has twice that where the images allow."""
    width: int
    extra_layers: int = 0
    """Residual layers added to each stage."""


def founder(size: Size, task: Task, rng: Random, source: str = "shrunk", **recipe: Any) -> ChainGenome:
    """Return a conventional network, with stages that each halve the map and double the width down to about 4x4."""
    image = task.tiles if source == "tiles" and task.tiles else task.image
    native = image.resolution
    stride = 2 if native >= 1.5 * size.map_side else 1
    wanted = min(native, 2 * size.map_side)
    resolution = next(side for side in FRAME["resolution"] if side >= wanted)
    stages = max(2, math.ceil(math.log2(wanted / stride / _LAST_MAP_SIDE)))
    plain: dict[str, Any] = {"operation": "conv", "kernel": 3, "widen": 1.0, "reduce": "none", "skip": 0}
    plain["attention"] = "none"
    stage = [plain | {"reduce": "pool"}, plain, *[plain | {"skip": 1}] * size.extra_layers]
    layers = [plain] * (stages == 2) + stage * stages
    unregularised = {name: values[0] for name, values in RECIPE.items()} | {"label_smoothing": 0.2}
    return ChainGenome(
        draw(FRAME, rng, resolution=resolution, width=size.width, stem_stride=stride, pooling="mean", source=source),
        tuple(LayerGenes(key, draw(LAYER, rng, **traits)) for key, traits in enumerate(layers)),
        draw(RECIPE, rng, **unregularised | recipe),
    )


def newcomer(peer: ChainGenome, rng: Random) -> ChainGenome:
    """Return a genome with random layers and recipe, but the peer's depth, size, flips and rotation labels."""
    frame, recipe = express(peer.frame, FRAME), express(peer.recipe, RECIPE)
    return ChainGenome(
        draw(FRAME, rng, resolution=frame["resolution"], width=frame["width"], source=frame["source"]),
        tuple(LayerGenes(key, draw(LAYER, rng)) for key in range(len(peer.layers))),
        draw(RECIPE, rng, symmetry=recipe["symmetry"], poses=recipe["poses"]),
    )


def mutate(genome: ChainGenome, rate: float, rng: Random) -> ChainGenome:
    """Return a mutated copy. As in ImmuNES's Equation 1, layer l of L gets noise in proportion to (l + 1) / L."""
    depth = len(genome.layers)
    layers = tuple(
        replace(layer, genes=perturb(layer.genes, LAYER, _LAYER_CAUTION * rate * (index + 1) / depth, rng))
        for index, layer in enumerate(genome.layers)
    )
    frame, recipe = (
        {**genes, **perturb(genes, {name: choices[name] for name in choices if name not in _FIXED}, sigma, rng)}
        for genes, choices, sigma in ((genome.frame, FRAME, rate / 1.5), (genome.recipe, RECIPE, rate))
    )
    return ChainGenome(frame, layers, recipe)


def vary_strength(genome: ChainGenome, rng: Random) -> ChainGenome:
    """Weakens or strengthens all augmentation at once: a step that is large enough to show on few images."""
    step = rng.choice((-1, 1))
    kinds = ("shift", "rotation", "zoom", "warp", "colour", "mixing")
    moved = {kind: min(max(genome.recipe.get(kind, 0) + step / len(RECIPE[kind]), 0), 1) for kind in kinds}
    return replace(genome, recipe={**genome.recipe, **moved})


def grow(genome: ChainGenome, rng: Random) -> ChainGenome:
    """Inserts a random residual layer, which starts out as the identity where its shapes allow."""
    key = 1 + max(layer.key for layer in genome.layers)
    operation = rng.choice(("conv", "separable"))
    layer = LayerGenes(key, draw(LAYER, rng, operation=operation, widen=1.0, reduce="none", skip=1))
    place = rng.randint(1, len(genome.layers))
    return replace(genome, layers=(*genome.layers[:place], layer, *genome.layers[place:]))


def with_recipe(genome: ChainGenome, rng: Random, **traits: Any) -> ChainGenome:
    """Return a copy whose recipe genes express these traits."""
    chosen = draw({name: RECIPE[name] for name in traits}, rng, **traits)
    return replace(genome, recipe={**genome.recipe, **chosen})
