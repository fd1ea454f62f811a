"""Clonal selection among the heads of one frozen trunk. Each is cross-validated on all its images."""

import copy
import time
from dataclasses import dataclass, replace
from random import Random

import numpy as np
import torch
from torch import Tensor

from avidity.data.training_set import Split
from avidity.ensemble.calibration import Numbers, Probabilities, standard_error
from avidity.ensemble.selection import cross_fit_parts
from avidity.nets.transfer import measured_cost
from avidity.search.candidate import Candidate, Origin
from avidity.search.order import Order
from avidity.search.pretrained.features import Features
from avidity.search.trials import Trials
from avidity.spaces.genes import draw, express, perturb
from avidity.spaces.shapes import Cost
from avidity.spaces.transfer import HEAD, Tap, Transfer, TrunkGenome
from avidity.training.budget import Allowance
from avidity.training.heads import Heads
from avidity.training.recipe import Recipe
from avidity.workers.job import Job, Outcome

_PARTS, _POPULATION, _RATE, _DRAWS = 5, 3, 0.3, 50
_FOUNDERS = (("token 3", "mean 3"), ("mean 1", "mean 2", "token 3"), ("token 3",), ("mean 2",))
_LEAD_BEYOND_LUCK = 4.0
"""In standard errors. Each image also trains the heads that answer the others, so luck goes further than usual."""


@dataclass(frozen=True)
class _Head:
    genome: TrunkGenome
    taps: tuple[Tap, ...]
    shrinkage: float
    votes: Probabilities
    losses: Numbers
    scale: float
    """Of its discriminant."""
    line: Candidate


class HeadSearch:
    def __init__(self, trials: Trials, features: Features) -> None:
        self._trials, self._features, data = trials, features, trials.data
        order = np.argsort(features.rows)
        rows = features.rows[order]
        self._parts = np.where(data.folds[rows] < 0, -1, data.folds[rows] % _PARTS)
        self._split = Split(None, rows, rows[self._parts >= 0])
        self._labels, shown = data.labels[self._split.scoring], data.class_counts * data.repeats
        log_priors = torch.from_numpy(np.log(shown / shown.sum())).float()
        labels, parts = torch.from_numpy(data.labels[rows]), torch.from_numpy(self._parts)
        self._heads = Heads(features.values()[order], labels, parts, log_priors)
        self._tried: dict[tuple[tuple[Tap, ...], float], _Head] = {}
        self._founders: list[tuple[tuple[Tap, ...], float]] = []

    @property
    def can_score(self) -> bool:
        return len(self._labels) > 0

    def evolve(self, most: int, seconds: float, start: TrunkGenome | None) -> None:
        rng, deadline, rung = self._trials.rng("heads"), time.monotonic() + seconds, self._features.rung
        genomes = [replace(start, backbone=rung.backbone, side=rung.side)] if start else []
        founders = [self._founder(taps, rng) for taps in _FOUNDERS]
        self._founders = list(dict.fromkeys(map(self._design, founders)))
        for genome in genomes + founders:
            if self._is_new(genome) and (not self._tried or time.monotonic() < deadline):
                self._score(genome, "founder", 0, None)
        for generation in range(1, most):
            for parent in self._ranked()[:_POPULATION]:
                if len(self._tried) >= most or time.monotonic() > deadline:
                    return
                mutants = (self._mutant(parent.genome, rng) for _ in range(_DRAWS))
                if mutant := next(filter(self._is_new, mutants), None):
                    self._score(mutant, "clone", generation, parent.line)

    def deliver(self, origin: Origin) -> Candidate:
        """The best head, fitted on all images. A probe, which is of a sample, keeps no weights."""
        best, features, trials = self._ranked()[0], self._features, self._trials
        order = self._order(
            best.genome, origin, 1 + max(one.line.generation for one in self._tried.values()), best.line
        )
        weights: dict[str, Tensor] = {}
        if origin != "probe":
            architecture, weights = self._network(best, without=None if trials.data.may_train_on_all else 0)
            order = replace(order, job=replace(order.job, architecture=architecture))
        steps, features.unbilled_steps = features.unbilled_steps, 0
        outcome = Outcome(weights, {"plain": torch.from_numpy(self._fair_votes())}, inherited=1.0, steps=steps)
        return trials.record(order, lambda: outcome)

    def network_to_tune(self) -> tuple[Transfer, dict[str, Tensor]]:
        """For a network that will be scored on fold 0, so that fold neither chooses its head nor fits it."""
        others = self._parts[self._parts >= 0] != 0
        heads = [self._tried[one] for one in self._founders if one in self._tried]
        if not heads:
            self._score(self._founder(_FOUNDERS[0], Random(0)), "founder", 0, None)
            heads = [self._tried[self._founders[0]]]
        return self._network(min(heads, key=lambda head: head.losses[others].sum()), without=0)

    def _network(self, best: _Head, without: int | None) -> tuple[Transfer, dict[str, Tensor]]:
        """The head on its part of the trunk, fitted without the images of one fold."""
        trunk = copy.deepcopy(self._features.trunk)
        trunk.cut(best.taps)
        weights = {f"trunk.{name}": tensor for name, tensor in trunk.state_dict().items()}
        if best.taps[-1].kind != "units":
            del weights["trunk.mixture"]
        weights |= self._heads.fit(self._columns(best.taps), best.shrinkage, best.scale, without)
        head = weights["classifier.weight"].numel()
        cost = measured_cost(trunk, self._features.input.channels) + Cost(
            head + len(weights["classifier.bias"]), head, 0
        )
        return replace(self._features.architecture(best.taps), cost=cost), weights

    def _fair_votes(self) -> Probabilities:
        """Held-out predictions that stand for the best head's, which are partly just the luckiest.

        They are the founders' mean, which no label chose. Where the best head clearly beats that, each image is
        predicted by the head that was best on the images of other groups.
        """
        heads, founders = self._ranked(), [self._tried[one].votes for one in self._founders if one in self._tried]
        if founders:
            unchosen = self._heads.blend(torch.from_numpy(np.stack(founders))).numpy()
            lead = self._losses(unchosen) - heads[0].losses
            if 0 < lead.mean() <= _LEAD_BEYOND_LUCK * standard_error(lead):
                return unchosen
        votes = np.empty_like(heads[0].votes)
        for part in cross_fit_parts(self._trials.data.groups[self._split.scoring]):
            choices = self._tried.values()
            votes[part] = min(choices, key=lambda head: head.losses[~part].sum()).votes[part]
        return votes

    def _losses(self, votes: Probabilities) -> Numbers:
        objective = self._trials.objective
        return objective.losses(votes, self._labels, objective.calibrate(votes, self._labels))

    def _score(self, genome: TrunkGenome, origin: Origin, generation: int, parent: Candidate | None) -> None:
        trials, (taps, shrinkage) = self._trials, self._design(genome)
        probabilities, scale = self._heads.cross_validate(self._columns(taps), shrinkage)
        votes = probabilities.nan_to_num(1 / probabilities.shape[1]).numpy()
        losses = self._losses(votes)
        line = trials.draft(self._order(genome, origin, generation, parent))
        accuracy = float((votes.argmax(1) == self._labels).mean())
        line = trials.append(replace(line, score=trials.objective.score_of(losses), accuracy=accuracy, inherited=1.0))
        self._tried[taps, shrinkage] = _Head(genome, taps, shrinkage, votes, losses, scale, line)

    def _order(self, genome: TrunkGenome, origin: Origin, generation: int, parent: Candidate | None) -> Order:
        job = Job(self._features.architecture(self._design(genome)[0]), Recipe(0), self._split, Allowance(0, "steps"))
        return Order(job, genome, origin, generation, parent, self._trials.objective.smooth_score)

    def _founder(self, wanted: tuple[str, ...], rng: Random) -> TrunkGenome:
        traits = {name: name in wanted for name in HEAD} | {"shrinkage": 0.6, "tuned": 0.0}
        return TrunkGenome(self._features.rung.backbone, self._features.rung.side, draw(HEAD, rng, **traits))

    def _mutant(self, genome: TrunkGenome, rng: Random) -> TrunkGenome:
        free = {name: values for name, values in HEAD.items() if name != "tuned"}
        return replace(genome, genes={**genome.genes, **perturb(genome.genes, free, _RATE, rng)})

    def _design(self, genome: TrunkGenome) -> tuple[tuple[Tap, ...], float]:
        return genome.taps_among(self._features.trunk.taps), express(genome.genes, HEAD)["shrinkage"]

    def _is_new(self, genome: TrunkGenome) -> bool:
        return bool((design := self._design(genome))[0]) and design not in self._tried

    def _columns(self, taps: tuple[Tap, ...]) -> Tensor:
        used = [torch.full((tap.width,), tap in taps) for tap in self._features.trunk.taps]
        return torch.cat(used).nonzero()[:, 0]

    def _ranked(self) -> list[_Head]:
        return sorted(self._tried.values(), key=lambda head: head.losses.mean())
