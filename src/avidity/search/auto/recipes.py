"""The founders' recipe genes, and the user's word on augmentation."""

from random import Random
from typing import Any

from avidity.search.sizing import augmentation_for, repetition_of
from avidity.settings import AugmentationSettings
from avidity.spaces.genes import express
from avidity.spaces.macro import RECIPE, Genome
from avidity.spaces.operators import with_recipe

_BY_REPETITION: tuple[tuple[float, dict[str, Any]], ...] = (
    (0, {"label_smoothing": 0.2}),
    (4, {"label_smoothing": 0.1}),
    (8, {"rotation": 8.0, "warp": 0.04, "colour": 0.25}),
    (15, {"dropout": 0.25}),
    (35, {"mixing": 0.25, "rotation": 15.0}),
    (70, {"mixing": 0.5, "zoom": 0.35}),
)
_REPETITION_FOR_POSES, _STEPS_FOR_POSES = 25, 1000
"""Over the whole budget. With less, learning every pose costs more than it teaches."""
_EPOCHS_TO_MEMORISE = 18
"""However many images there are, if they are only shifted."""


def founding_recipes(total_epochs: float, total_steps: float, epochs: float, images: int) -> list[dict[str, Any]]:
    """Lineages take them in turn: networks with and without poses err differently, and so vote well together."""
    plain = _founding_recipe(epochs, images)
    if epochs >= _EPOCHS_TO_MEMORISE and "warp" not in plain:
        plain["mixing"] = 0.5
    if repetition_of(total_epochs, images) < _REPETITION_FOR_POSES or total_steps < _STEPS_FOR_POSES:
        return [plain]
    # Poses regularise too.
    return [_founding_recipe(epochs / 2, images) | {"poses": True, "dropout": 0.0}, plain]


def _founding_recipe(epochs: float, images: int) -> dict[str, Any]:
    """More regularised the more often a network will see each image, and the fewer images there are."""
    recipe, repetition = augmentation_for(epochs, images), repetition_of(epochs, images)
    for least, traits in _BY_REPETITION:
        recipe |= traits if repetition >= least else {}
    return recipe


def obeying(genome: Genome, settings: AugmentationSettings, rng: Random) -> Genome:
    """Without the kinds that are forbidden, and with at least a little of those that are required."""
    traits = express(genome.recipe, RECIPE)
    said = {kind: wanted for kind, wanted in settings if kind in traits and wanted is not None}
    broken = {kind: RECIPE[kind][wanted] for kind, wanted in said.items() if bool(traits[kind]) != wanted}
    return with_recipe(genome, rng, **broken)
