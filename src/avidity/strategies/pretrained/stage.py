"""Tries each backbone on a sample, and spends on the promising ones according to their lead over training from scratch.

What the history already has is not done again, so the stage can be resumed.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from avidity.engine import Engine, Origin, Role, Trial
from avidity.ensemble.delivery import seconds_to_close
from avidity.models.trunk.genome import TrunkGenome
from avidity.strategies.base import Problem
from avidity.strategies.pretrained.evaluator.backbones import BackboneSize, BackboneSizes
from avidity.strategies.pretrained.evaluator.features import BackboneLoader, Features
from avidity.strategies.pretrained.evaluator.heads import HeadSearch
from avidity.strategies.pretrained.fine_tuning import fine_tuning
from avidity.strategies.pretrained.tuning import PretrainedTuning as Tuning
from avidity.task import Augmentation


class PretrainedStage:
    """Adds members on pretrained backbones, before `auto` spends the rest on networks from scratch."""

    def __init__(self, problem: Problem, engine: Engine, backbones: Sequence[BackboneSizes]) -> None:
        """The downloads begin at once."""
        self._problem, self._engine, self._backbones = problem, engine, backbones
        self._data, self._budget, self._history = problem.data, problem.budget, engine.history
        untried = [sizes[0] for sizes in backbones if not self._done(sizes[0], "probe")]
        self._loader = engine.evaluator(BackboneLoader, problem, untried)
        self._image = problem.data.task.image
        self._searches: dict[int, HeadSearch] = {}
        """The search that each frozen member came from, by the member's id."""

    def run(self, rival: Trial | None, augmentation: Augmentation, are_volumes: bool) -> None:
        """`rival` is the best network from scratch so far, and `augmentation` is for fine-tuning."""
        self._image = replace(self._image, is_volume=are_volumes)
        tried = [(probe, sizes) for sizes in self._backbones if (probe := self._probe(sizes[0]))]
        if not tried:
            return
        tried.sort(key=lambda pair: -pair[0].score)
        best = self._odds_of_error(tried[0][0])
        relative = best / self._odds_of_error(rival) if rival else 0.0
        if not (share := float(np.interp(relative, *Tuning.share_by_odds, right=0))):
            self._problem.observer.note("Networks from scratch do better here than pretrained ones, and get the time.")
            return
        for_scratch = self._left() * (1 - share)
        promising = [pair for pair in tried if self._odds_of_error(pair[0]) <= Tuning.nearly_as_good * best]
        # If one backbone is clearly best, its larger sizes gain the most, and get the whole share.
        portion = (1.0 if len(promising) == 1 else Tuning.contested_share) * (1 - 2 * Tuning.heads_share)
        for probe, sizes in promising:
            self._fit_frozen(sizes, cast(TrunkGenome, probe.genome), (self._left() - for_scratch) * portion)
        members = [self._history[number] for number in self._searches if not self._history[number].failure]
        for member in sorted(members, key=lambda member: -member.score):
            amount = (self._left() - for_scratch) * Tuning.tuning_share
            search, rng = self._searches[member.id], self._history.rng("")
            if proposal := fine_tuning(self._problem, member, search, amount, augmentation, rng):
                list(self._engine.run([proposal]))
                return

    def _odds_of_error(self, trial: Trial) -> float:
        """Return what a network has yet to learn over what it has learned, which compares well for any class count."""
        labels = self._data.labels[:: 1 + len(self._data.labels) // Tuning.sample_images[0][0]]
        guessing = self._data.target.score_of_guessing(labels)
        return (1 - trial.score + Tuning.odds_margin) / (max(trial.score - guessing, 0) + Tuning.odds_margin)

    def _probe(self, size: BackboneSize) -> Trial | None:
        """Score a few heads on a backbone's features of a sample."""
        if done := self._done(size, "probe"):
            return done
        if self._left() <= 0 or not (features := self._load(size)):
            return None
        self._problem.observer.phase(f"Trying {size.backbone} on a sample")
        classes, (share, excess) = self._data.target.outputs, Tuning.sample_share
        amount, (wanted, smallest) = share * self._left(), (max(n, each * classes) for n, each in Tuning.sample_images)
        if earlier_sample := self._loader.largest_sample():
            # It must read the same images as the backbone before, or the two could not be compared.
            features.extend(excess * amount, earlier_sample)
        else:
            features.extend(amount, wanted)
            features.extend((excess - 1) * amount, smallest)
        if len(features.rows) < min(2 * classes + 10, len(self._data.labels)):
            return None
        seconds = self._budget.seconds_in(Tuning.heads_share / 4 * self._budget.amount)
        return self._search_heads(features, "probe", Tuning.heads_on_sample, seconds, None)

    def _fit_frozen(self, sizes: BackboneSizes, start: TrunkGenome, amount: float) -> None:
        """Add a member on the largest size of the backbone that can read enough images for that amount."""
        if any(self._done(size, "member") for size in sizes):
            return
        ends_at, images = self._left() - amount, min(len(self._data.labels), Tuning.enough_images)
        if not (first := self._load(sizes[0])):
            return
        first.extend(0)
        slowest = self._budget.price(steps=math.inf, seconds=Tuning.slowest_image)

        def is_affordable(size: BackboneSize, slack: float = 1.0) -> bool:
            return size.work * first.price <= min(slack * (self._left() - ends_at) / images, slowest)

        reached = max((size.work for size in sizes if _find(self._history.carried, size, "member")), default=0)
        # Downloading and loading take time too, so each size is checked again afterwards.
        loaded = (self._load(size) for size in reversed(sizes[1:]) if size.work > reached and is_affordable(size))
        features = next((own for own in loaded if own and is_affordable(own.size, Tuning.price_slack)), first)
        if features.size.work <= reached:
            return
        self._problem.observer.phase(f"Reading features from {features.size.backbone} at {features.size.side} pixels")
        try:
            features.extend(self._left() - ends_at)
        except KeyboardInterrupt:
            # Otherwise the best model so far would be the probe from scratch.
            self._search_heads(first, "survivor", 1, 0, start)
            raise
        self._problem.observer.phase(f"Evolving heads on {features.size.backbone}")
        seconds = self._budget.seconds_in(min(Tuning.heads_share * self._budget.amount, self._left() / 2))
        self._search_heads(features, "final", Tuning.most_heads, seconds, start)

    def _search_heads(
        self, features: Features, origin: Origin, most: int, seconds: float, start: TrunkGenome | None
    ) -> Trial | None:
        """Return the best head, recorded with that origin, or None if the features are of no held-out image."""
        if not (self._data.folds[features.rows] >= 0).any():
            return None
        search = HeadSearch(self._problem, self._engine, features, most, seconds)
        search.evolve(start)
        if (best := search.record_best(origin)).role == "member":
            self._searches[best.id] = search
        return best

    def _load(self, size: BackboneSize) -> Features | None:
        return self._loader.load(size, self._image, Tuning.download_share * self._budget.seconds_in(self._left()))

    def _done(self, size: BackboneSize, role: Role) -> Trial | None:
        return _find(self._history.this_round, size, role)

    def _left(self) -> float:
        images = min(len(self._data.labels), Tuning.most_images)
        closing = partial(seconds_to_close, self._history, self._data, 0, images)
        return self._budget.left() - self._budget.price(seconds=closing)


def _find(trials: Sequence[Trial], size: BackboneSize, role: Role) -> Trial | None:
    found = ((trial, trial.genome) for trial in trials if trial.role == role and isinstance(trial.genome, TrunkGenome))
    return next((trial for trial, own in found if (own.backbone, own.side) == (size.backbone, size.side)), None)
