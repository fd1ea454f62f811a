"""Makes the conventional chains that a search starts from."""

import math
from dataclasses import dataclass
from random import Random
from typing import Any

from avidity.models.chain.genome import LAYER, ChainGenome, LayerGenes
from avidity.models.design import PLAIN_RECIPE, RECIPE
from avidity.models.genes import draw
from avidity.task import Task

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
    resolution = next(side for side in ChainGenome.FRAME["resolution"] if side >= wanted)
    stages = max(2, math.ceil(math.log2(wanted / stride / _LAST_MAP_SIDE)))
    plain: dict[str, Any] = {"operation": "conv", "kernel": 3, "widen": 1.0, "reduce": "none", "skip": 0}
    plain["attention"] = "none"
    stage = [plain | {"reduce": "pool"}, plain, *[plain | {"skip": 1}] * size.extra_layers]
    layers = [plain] * (stages == 2) + stage * stages
    frame = {"resolution": resolution, "width": size.width, "stem_stride": stride, "pooling": "mean", "source": source}
    return ChainGenome(
        frame=draw(ChainGenome.FRAME, rng, **frame),
        layers=tuple(LayerGenes(key, draw(LAYER, rng, **traits)) for key, traits in enumerate(layers)),
        recipe=draw(RECIPE, rng, **PLAIN_RECIPE | recipe),
    )
