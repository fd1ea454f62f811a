"""Clonal selection among the heads of one frozen backbone. Each head is cross-validated on all images with features."""

import copy
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import Any

import numpy as np
import torch
from torch import Tensor

from avidity.data.training_set import Split
from avidity.engine import Engine, Origin, Proposal, Role, Trial
from avidity.ensemble.selection import cross_fit_parts
from avidity.models.genes import draw, express, perturb
from avidity.models.trunk.genome import HEAD, Tap, Transfer, TrunkGenome
from avidity.models.trunk.network import measured_cost
from avidity.strategies.base import Problem
from avidity.strategies.clonal import first_acceptable
from avidity.strategies.pretrained.evaluator.features import Features
from avidity.strategies.pretrained.tuning import PretrainedTuning as Tuning
from avidity.task import Numbers, Predictions, View, standard_error
from avidity.training.job import Outcome
from avidity.training.recipe import Recipe

_FOLDS = 5
_DRAWS = 50
_ROLES: dict[Origin, Role] = {"probe": "probe", "final": "member"}

HeadDesign = tuple[tuple[Tap, ...], float]
"""The features that a head reads, and its shrinkage."""


@dataclass(frozen=True)
class _Head:
    trial: Trial
    design: HeadDesign
    predictions: Predictions
    losses: Numbers
    scale: float
    """The factor on its discriminant."""


class HeadSearch:
    def __init__(self, problem: Problem, engine: Engine, features: Features) -> None:
        self._engine, self.features, self._data, self._clock = engine, features, problem.data, problem.budget.clock
        order, data = np.argsort(features.rows), problem.data
        rows = features.rows[order]
        folds = np.where(data.folds[rows] < 0, -1, data.folds[rows] % _FOLDS)
        self._split, self._folds = Split(None, rows, rows[folds >= 0]), folds[folds >= 0]
        self._labels, self._heads, self._founders = (
            data.labels[self._split.scoring],
            dict[HeadDesign, _Head](),
            list[HeadDesign](),
        )
        self._models = data.target.linear_heads(
            features.values()[order], torch.from_numpy(data.labels[rows]), torch.from_numpy(folds)
        )

    def evolve(self, most: int, seconds: float, start: TrunkGenome | None) -> None:
        """Score up to that many heads within that time. `start` is the best head of another size of the backbone."""
        rng, deadline, size = self._engine.history.rng("heads"), self._clock() + seconds, self.features.size
        genomes = [replace(start, backbone=size.backbone, side=size.side)] if start else []
        founders = [self._founder(taps, rng) for taps in Tuning.head_founders]
        self._founders = list(dict.fromkeys(map(self._design, founders)))
        for genome in genomes + founders:
            if self._is_new(genome) and (not self._heads or self._clock() < deadline):
                self._score(genome, "founder", 0, None)
        for generation in range(1, most):
            for parent in self._ranked()[: Tuning.head_search[0]]:
                if len(self._heads) >= most or self._clock() > deadline:
                    return
                if mutant := first_acceptable(partial(self._mutant, parent.trial.genome, rng), self._is_new, _DRAWS):
                    self._score(mutant, "clone", generation, parent.trial)

    def record_best(self, origin: Origin) -> Trial:
        """Record the best head, fitted on all images. A probe is only of a sample, and keeps no weights."""
        best, weights = self._ranked()[0], dict[str, Tensor]()
        generation = 1 + max(head.trial.generation for head in self._heads.values())
        proposal = self._proposal(best.trial.genome, origin, generation, best.trial)
        if origin != "probe":
            architecture, weights = self._network(best, without=None if self._data.may_train_on_all else 0)
            proposal = replace(proposal, architecture=architecture)
        steps, self.features.uncharged_steps = self.features.uncharged_steps, 0
        held_out: dict[View, Tensor] = {"plain": torch.from_numpy(self._unbiased_predictions())}
        return self._engine.record(proposal, Outcome(weights, held_out, inherited=1.0, steps=steps))

    def network_to_tune(self) -> tuple[Transfer, dict[str, Tensor]]:
        """Return a network to fine-tune. Fold 0 will score it, so that neither picks nor fits its head."""
        if not self._founder_heads():
            self._score(self._founder(Tuning.head_founders[0], Random(0)), "founder", 0, None)
        return self._network(
            min(self._founder_heads(), key=lambda head: head.losses[self._folds != 0].sum()), without=0
        )

    def _network(self, head: _Head, without: int | None) -> tuple[Transfer, dict[str, Tensor]]:
        """Return the head on the layers of the backbone that it needs, fitted without the images of one fold."""
        (taps, shrinkage), trunk = head.design, copy.deepcopy(self.features.trunk)
        trunk.cut(taps)
        weights = {f"trunk.{name}": tensor for name, tensor in trunk.state_dict().items()}
        if taps[-1].kind != "units":
            del weights["trunk.mixture"]
        weights |= self._models.fit(self._columns(taps), shrinkage, head.scale, without)
        return self.features.architecture(taps, measured_cost(trunk, self.features.input.channels)), weights

    def _unbiased_predictions(self) -> Predictions:
        """Return held-out predictions to use in place of the best head's, since picking it has inflated its score.

        They are the founders' average, which no label chose. Where the best head clearly beats that, each image is
        predicted by the head that was best on the images of other groups.
        """
        best = self._ranked()[0]
        if founders := [head.predictions for head in self._founder_heads()]:
            unchosen = self._models.blend(torch.from_numpy(np.stack(founders))).numpy()
            lead = self._data.target.losses(unchosen, self._labels) - best.losses
            if 0 < lead.mean() <= Tuning.lead_beyond_luck * standard_error(lead):
                return unchosen
        predictions = np.empty_like(best.predictions)
        for part in cross_fit_parts(self._data.groups[self._split.scoring]):
            predictions[part] = min(self._heads.values(), key=lambda head: head.losses[~part].sum()).predictions[part]
        return predictions

    def _score(self, genome: TrunkGenome, origin: Origin, generation: int, parent: Trial | None) -> None:
        design, target = self._design(genome), self._data.target
        held_out, scale = self._models.cross_validate(self._columns(design[0]), design[1])
        losses = target.losses(predictions := held_out.numpy(), self._labels)
        results = {
            "score": target.score_of_losses(losses),
            "accuracy": float(target.is_right(predictions, self._labels).mean()),
        }
        trial = self._engine.record(self._proposal(genome, origin, generation, parent), None, inherited=1.0, **results)
        self._heads[design] = _Head(trial, design, predictions, losses, scale)

    def _proposal(self, genome: Any, origin: Origin, generation: int, parent: Trial | None) -> Proposal:
        architecture, role = self.features.architecture(self._design(genome)[0]), _ROLES.get(origin, "search")
        return Proposal(
            genome, architecture, Recipe(0), self._split, None, role, origin, generation, parent, smooth_score=True
        )

    def _founder(self, wanted: tuple[str, ...], rng: Random) -> TrunkGenome:
        traits = {name: name in wanted for name in HEAD} | {"shrinkage": Tuning.head_search[2], "tuned": 0.0}
        return TrunkGenome(self.features.size.backbone, self.features.size.side, draw(HEAD, rng, **traits))

    def _founder_heads(self) -> list[_Head]:
        return [self._heads[design] for design in self._founders if design in self._heads]

    def _mutant(self, genome: Any, rng: Random) -> TrunkGenome:
        free = {name: values for name, values in HEAD.items() if name != "tuned"}
        return replace(genome, genes={**genome.genes, **perturb(genome.genes, free, Tuning.head_search[1], rng)})

    def _design(self, genome: TrunkGenome) -> HeadDesign:
        return genome.taps_among(self.features.trunk.taps), express(genome.genes, HEAD)["shrinkage"]

    def _is_new(self, genome: TrunkGenome) -> bool:
        return bool((design := self._design(genome))[0]) and design not in self._heads

    def _columns(self, taps: tuple[Tap, ...]) -> Tensor:
        return torch.cat([torch.full((tap.width,), tap in taps) for tap in self.features.trunk.taps]).nonzero()[:, 0]

    def _ranked(self) -> list[_Head]:
        return sorted(self._heads.values(), key=lambda head: head.losses.mean())
