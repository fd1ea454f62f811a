"""Clonal selection among the heads of one frozen backbone. Each head is cross-validated on all images with features."""

import copy
from collections.abc import Generator, Iterable
from dataclasses import dataclass, replace
from random import Random
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from avidity.data.training_set import Split
from avidity.engine import Engine, Origin, Proposal, Role, Trial
from avidity.ensemble.selection import cross_fit_parts
from avidity.models.genes import draw, express, perturb
from avidity.models.trunk.genome import HEAD, Tap, Transfer, TrunkGenome
from avidity.models.trunk.network import measured_cost
from avidity.settings import ImmunesSettings
from avidity.strategies.base import Problem
from avidity.strategies.clonal import Birth, Child, Evaluator, Space
from avidity.strategies.pretrained.evaluator.features import Features
from avidity.strategies.pretrained.tuning import PretrainedTuning as Tuning
from avidity.task import Numbers, Predictions, View, standard_error
from avidity.training.job import Outcome
from avidity.training.recipe import Recipe

_FOLDS = 5
_ROLES: dict[Origin, Role] = {"probe": "probe", "final": "member"}

HeadDesign = tuple[tuple[Tap, ...], float]
"""The features that a head reads, and its shrinkage."""


@dataclass(frozen=True)
class _Head:
    trial: Trial
    design: HeadDesign
    predictions: Predictions
    losses: Numbers
    scale: Any
    """How its outputs were scaled, which fitting it on all images must repeat."""


@dataclass(frozen=True)
class HeadSpace:
    """The heads that one backbone can have, as a Space for clonal selection."""

    features: Features

    def founder(self, wanted: tuple[str, ...], rng: Random) -> TrunkGenome:
        traits = {name: name in wanted for name in HEAD} | {"shrinkage": Tuning.founders_shrinkage, "tuned": 0.0}
        return TrunkGenome(self.features.size.backbone, self.features.size.side, draw(HEAD, rng, **traits))

    def mutate(self, genome: TrunkGenome, rate: float, rng: Random) -> TrunkGenome:
        free = {name: values for name, values in HEAD.items() if name != "tuned"}
        return replace(genome, genes={**genome.genes, **perturb(genome.genes, free, rate * Tuning.head_mutation, rng)})

    def depth(self, genome: TrunkGenome) -> int:
        return 1

    def express(self, genome: TrunkGenome) -> HeadDesign:
        return genome.taps_among(self.features.trunk.taps), express(genome.genes, HEAD)["shrinkage"]


class HeadSearch(Evaluator):
    """Scores up to `most` heads, for at most that many seconds."""

    def __init__(self, problem: Problem, engine: Engine, features: Features, most: int, seconds: float) -> None:
        self._space, data, population = HeadSpace(features), problem.data, Tuning.head_population
        # There are no newcomers and no growth, so the space needs no methods for those.
        settings = ImmunesSettings(population=population, clones=1, insertions=0, rho=0, max_evaluations=most)
        super().__init__(cast(Space, self._space), settings)
        self._engine, self.features, self._data, self._clock = engine, features, data, problem.budget.clock
        rows = features.rows[order := np.argsort(features.rows)]
        folds = np.where(data.folds[rows] < 0, -1, data.folds[rows] % _FOLDS)
        self._split, self._folds = Split(None, rows, rows[folds >= 0]), folds[folds >= 0]
        self._labels, labels = data.labels[self._split.scoring], torch.from_numpy(data.labels[rows])
        self._models = data.target.linear_heads(features.values()[order], labels, torch.from_numpy(folds))
        self._heads, self._founders = dict[HeadDesign, _Head](), dict[HeadDesign, TrunkGenome]()
        self._deadline = self._clock() + seconds

    def evolve(self, start: TrunkGenome | None) -> None:
        """Search from the founders and from `start`, which is the best head of another size of the backbone."""
        rng, size, design = self.rng("founders"), self.features.size, self._space.express
        founders = (self._space.founder(taps, rng) for taps in Tuning.head_founders)
        self._founders = {design(genome): genome for genome in founders if self.is_affordable(genome)}
        starts = [replace(start, backbone=size.backbone, side=size.side)] if start else []
        genomes = {design(genome): genome for genome in starts if self.is_affordable(genome)} | self._founders
        population, before = self.select(self.founders(list(genomes.values()))), 0
        # A generation without a new head means that a small space is used up.
        while not self.is_spent() and self.evaluations > before:
            before = self.evaluations
            self.end_generation(population)
            population, _ = self.clonal_generation(population)

    def score(self, birth: Birth, children: Iterable[Child]) -> Generator[Trial, None, None]:
        target = self._data.target
        for genome, parent in children:
            taps, shrinkage = design = self._space.express(genome)
            held_out, scale = self._models.cross_validate(self._columns(taps), shrinkage)
            losses = target.losses(predictions := held_out.numpy(), self._labels)
            score, accuracy = target.score_of_losses(losses), target.accuracy(predictions, self._labels)
            proposal = self._proposal(genome, birth, cast(Trial | None, parent))
            trial = self._engine.record(proposal, inherited=1.0, score=score, accuracy=accuracy)
            self._heads[design] = _Head(trial, design, predictions, losses, scale)
            yield trial

    def rng(self, purpose: str) -> Random:
        return self._engine.history.rng(f"heads {purpose}")

    def is_affordable(self, genome: Any) -> bool:
        """A head must read at least one of the features that this backbone has."""
        return bool(self._space.express(genome)[0])

    def is_spent(self) -> bool:
        return super().is_spent() or self._clock() > self._deadline

    def record_best(self, origin: Origin) -> Trial:
        """Record the best head, fitted on all images. A probe is only of a sample, and keeps no weights."""
        best, weights = self._best(), dict[str, Tensor]()
        proposal = replace(self._proposal(best.trial.genome, origin, best.trial), generation=self.generation + 1)
        if origin != "probe":
            architecture, weights = self._network(best, without=None if self._data.may_train_on_all else 0)
            proposal = replace(proposal, architecture=architecture)
        steps, self.features.uncharged_steps = self.features.uncharged_steps, 0
        held_out: dict[View, Tensor] = {"plain": torch.from_numpy(self._unbiased_predictions())}
        return self._engine.record(proposal, Outcome(weights, held_out, inherited=1.0, steps=steps))

    def network_to_tune(self) -> tuple[Transfer, dict[str, Tensor]]:
        """Return a network to fine-tune. Fold 0 will score it, so that neither picks nor fits its head."""
        if not self._founder_heads():
            list(self.score("founder", [(next(iter(self._founders.values())), None)]))
        best = min(self._founder_heads(), key=lambda head: head.losses[self._folds != 0].sum())
        return self._network(best, without=0)

    def _network(self, head: _Head, without: int | None) -> tuple[Transfer, dict[str, Tensor]]:
        """Return the head on the layers of the backbone that it needs, fitted without the images of one fold."""
        (taps, shrinkage), trunk = head.design, copy.deepcopy(self.features.trunk)
        trunk.cut(taps)
        weights = {f"trunk.{name}": tensor for name, tensor in trunk.state_dict().items()}
        if taps[-1].kind != "units":
            del weights["trunk.mixture"]
        weights |= self._models.fit(self._columns(taps), shrinkage, head.scale, without)
        return self.features.architecture(taps, measured_cost(trunk, self.features.input)), weights

    def _unbiased_predictions(self) -> Predictions:
        """Return held-out predictions to use in place of the best head's, since picking it has inflated its score.

        They are the founders' average, which involves no choice. Where the best head clearly beats that, each image is
        predicted by the head that was best on the images of other groups.
        """
        best = self._best()
        if founders := [head.predictions for head in self._founder_heads()]:
            unchosen = self._models.blend(torch.from_numpy(np.stack(founders))).numpy()
            lead = self._data.target.losses(unchosen, self._labels) - best.losses
            if 0 < lead.mean() <= Tuning.lead_beyond_luck * standard_error(lead):
                return unchosen
        predictions = np.empty_like(best.predictions)
        for part in cross_fit_parts(self._data.groups[self._split.scoring]):
            predictions[part] = min(self._heads.values(), key=lambda head: head.losses[~part].sum()).predictions[part]
        return predictions

    def _proposal(self, genome: Any, origin: Origin, parent: Trial | None) -> Proposal:
        architecture, role = self.features.architecture(self._space.express(genome)[0]), _ROLES.get(origin, "search")
        proposal = Proposal(genome, architecture, Recipe(0), self._split, None, role, origin, self.generation, parent)
        return replace(proposal, smooth_score=True)

    def _founder_heads(self) -> list[_Head]:
        return [self._heads[design] for design in self._founders if design in self._heads]

    def _columns(self, taps: tuple[Tap, ...]) -> Tensor:
        return torch.cat([torch.full((tap.width,), tap in taps) for tap in self.features.trunk.taps]).nonzero()[:, 0]

    def _best(self) -> _Head:
        return min(self._heads.values(), key=lambda head: head.losses.mean())
