"""Chooses the founders' recipe genes, and applies the user's augmentation settings to a genome."""

from random import Random
from typing import Any

from avidity.models.design import RECIPE, EvolvableGenome
from avidity.models.genes import express
from avidity.settings import AugmentationSettings
from avidity.strategies.auto.tuning import Tuning
from avidity.strategies.sizing import augmentation_for, repetition


def founding_recipes(total_epochs: float, total_steps: float, epochs: float, images: int) -> list[dict[str, Any]]:
    """Return the recipes that lineages take in turn. `epochs` are those of one network, with what it inherits.

    Networks with and without rotation labels make different mistakes, and so combine well.
    """
    plain, (memorised_from, mixing) = _founding_recipe(epochs, images), Tuning.mixup_if_only_shifted
    if epochs >= memorised_from and "warp" not in plain:
        plain["mixing"] = mixing
    least_repetition, least_steps = Tuning.least_for_rotations
    if repetition(total_epochs, images) < least_repetition or total_steps < least_steps:
        return [plain]
    # Rotation labels regularise too, so the rest of that recipe is milder.
    return [_founding_recipe(epochs / 2, images) | {"poses": True, "dropout": 0.0}, plain]


def _founding_recipe(epochs: float, images: int) -> dict[str, Any]:
    recipe = augmentation_for(epochs, images)
    for least, traits in Tuning.recipe_by_repetition:
        recipe |= traits if repetition(epochs, images) >= least else {}
    return recipe


def obeying(genome: EvolvableGenome, settings: AugmentationSettings, rng: Random) -> EvolvableGenome:
    """Return the genome without the forbidden kinds of augmentation, and with at least a little of required ones."""
    traits = express(genome.recipe, RECIPE)
    said = {kind: wanted for kind, wanted in settings if kind in traits and wanted is not None}
    broken = {kind: RECIPE[kind][wanted] for kind, wanted in said.items() if bool(traits[kind]) != wanted}
    return genome.with_recipe(rng, **broken)
