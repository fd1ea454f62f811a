"""Proposes to train the last layers of a frozen member's backbone."""

from dataclasses import replace
from random import Random
from typing import cast

from avidity.engine import Proposal, Trial
from avidity.models.genes import draw
from avidity.models.trunk.genome import HEAD, TrunkGenome
from avidity.strategies.base import Problem
from avidity.strategies.pretrained.evaluator.heads import HeadSearch
from avidity.strategies.pretrained.tuning import PretrainedTuning as Tuning
from avidity.task import VIEWS, Augmentation
from avidity.training.recipe import Recipe


def fine_tuning(
    problem: Problem, frozen: Trial, search: HeadSearch, amount: float, augmentation: Augmentation, rng: Random
) -> Proposal | None:
    """Return None unless the amount can train at least a third of the backbone for a few epochs."""
    split, features, genome = problem.data.split(0), search.features, cast(TrunkGenome, frozen.genome)
    (fewest, ample, most), (fixed_cost, cost_of_tuning) = Tuning.tuning_epochs, Tuning.tuning_cost
    batch_size, *rates = Tuning.tuning_recipe
    forward_passes = features.price * problem.costs.workers * len(split.training)
    epoch_prices = {tuned: forward_passes * (fixed_cost + cost_of_tuning * tuned) for tuned in HEAD["tuned"][1:]}
    if not (possible := [tuned for tuned, price in epoch_prices.items() if price * fewest <= amount]):
        return None
    tuned = max((tuned for tuned in possible if epoch_prices[tuned] * ample <= amount), default=possible[0])
    architecture, weights = search.network_to_tune()
    rate = rates[any(tap.kind == "token" for tap in features.trunk.taps)]
    recipe = Recipe(batch_size, augmentation, adam_rate=rate, weight_decay=0, optimiser="adam")
    epoch_price = problem.budget.price(steps=len(split.training) / batch_size, seconds=epoch_prices[tuned])
    views = VIEWS[augmentation.symmetry][:2]
    genome = replace(genome, genes={**genome.genes, **draw({"tuned": HEAD["tuned"]}, rng, tuned=tuned)})
    problem.observer.phase(f"Fine-tuning {genome.backbone}")
    return Proposal(
        *(
            genome,
            replace(architecture, tuned=tuned),
            recipe,
            split,
            problem.budget.allow(min(amount, most * epoch_price)),
        ),
        *("member", "final", frozen.generation + 1, frozen, "none"),
        smooth_score=True,
        views=views if problem.limits.allow(architecture, views) else views[:1],
        initial_weights=weights,
    )
