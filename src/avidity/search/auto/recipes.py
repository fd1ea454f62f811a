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


def founding_recipe(epochs: float, images: int) -> dict[str, Any]:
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
