"""Rules of thumb for the fast recipe, which every strategy's plan shares."""

import math
from typing import Any

from avidity.data.mosaic import TILE_SIDE, TILES
from avidity.data.training_set import TrainingSet
from avidity.spaces.shapes import Shape, Task

MEMBER_EPOCHS = 35
"""Beyond this, another member gains more than longer training does."""


def task_of(data: TrainingSet) -> Task:
    canvas = data.store.format.canvas
    tiles = Shape(canvas.bands, TILE_SIDE, TILE_SIDE, TILES) if data.store.large_originals else None
    return Task(Shape(canvas.bands, canvas.height, canvas.width), len(data.classes), tiles)


def images_deserved(work: int) -> float:
    """A network is worth its size once the budget can show it this many images."""
    return 9_000 * work / 1e6


def batch_size_for(images_to_show: float, images: int) -> int:
    wanted = max(1, min(images_to_show, MEMBER_EPOCHS * images)) ** 0.5 / 2.2
    return min(max(2 ** round(math.log2(wanted)), 32), 512)


def muon_rate_for(images: int) -> float:
    """Large steps regularise, which few images need and many do not."""
    return min(max(0.15 * (1000 / images) ** 0.25, 0.05), 0.16)


def repetition_of(epochs: float, images: int) -> float:
    """How prone training is to learn the images by heart."""
    return epochs / (images / 1000) ** 0.5


def augmentation_for(epochs: float, images: int) -> dict[str, Any]:
    """Stronger the more often a member will see each image, and the fewer images there are."""
    repetition = repetition_of(epochs, images)
    shift = next(shift for below, shift in ((0.8, 0.0), (4, 0.04), (20, 0.08), (math.inf, 0.125)) if repetition < below)
    return {"shift": shift} | ({"rotation": 15.0, "zoom": 0.2} if repetition >= 8 else {})
