"""Chooses members from held-out predictions, and estimates how accurate that choice will be."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from avidity.data.folds import Indices
from avidity.ensemble.calibration import Calibration, Probabilities, standard_error
from avidity.ensemble.estimate import Estimate
from avidity.ensemble.objective import Objective

_GREEDY_ROUNDS = 8
_CROSS_FIT_PARTS, _ENOUGH_TO_CALIBRATE = 5, 300
_ERRORS_TO_DROP, _ERRORS_TO_ADD = 3.0, 1.5
_TRIFLE = 0.002
"""A gap in loss that is worth about a fifth of a point of accuracy."""
_MANY_ERRORS = 3.5
"""Dropping a fold that is merely hard would flatter the estimate."""


@dataclass(frozen=True)
class Ballot:
    """One candidate's predictions for the images that it held out."""

    candidate: int
    family: str
    rows: Indices
    """In ascending order."""
    votes: Probabilities


@dataclass(frozen=True)
class Panel:
    """Voters that held out the same images."""

    candidates: tuple[int, ...]
    predictions: Probabilities
    """(candidates, images, classes)"""
    labels: Indices

    def on(self, images: NDArray[np.bool_]) -> "Panel":
        return Panel(self.candidates, self.predictions[:, images], self.labels[images])

    def vote(self, weights: NDArray[np.float64]) -> Probabilities:
        return np.einsum("m,mnc->nc", (weights / weights.sum()).astype(np.float32), self.predictions)


@dataclass(frozen=True)
class Choice:
    weights: dict[int, float]
    """Of the chosen candidates. They sum to 1."""
    calibration: Calibration
    temperatures: dict[int, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Family:
    weights: dict[int, float]
    rows: Indices
    votes: Probabilities
    fair_votes: Probabilities
    """Each by weights that were chosen without that image."""
    temperature: float = 1.0
    share: float = 1.0

    def on(self, rows: Indices, *, fair: bool = False) -> Probabilities:
        votes = (self.fair_votes if fair else self.votes)[np.isin(self.rows, rows)]
        return Calibration(self.temperature).apply(votes)

    def filled_in_from(self, other: "Family", *, fair: bool) -> Probabilities:
        """For the other's rows. Where it has no votes of its own it agrees, and so neither gains nor loses."""
        votes = other.on(other.rows, fair=fair)
        votes[np.isin(other.rows, self.rows)] = self.on(other.rows, fair=fair)
        return votes


@dataclass(frozen=True)
class Verdict:
    families: list[Family]
    calibration: Calibration


def choose(ballots: Sequence[Ballot], labels: Indices, objective: Objective) -> tuple[Verdict, Estimate]:
    """Weighs the candidates within each family, and then the families. `labels` are those of all rows."""
    families = [_family(own, labels, objective) for own in _grouped(ballots, lambda ballot: ballot.family)]
    if len(families) > 1:
        families = [
            replace(one, temperature=objective.calibrate(one.votes, labels[one.rows]).temperature) for one in families
        ]
        families = [one for one in families if not any(_outdoes(other, one, labels, objective) for other in families)]
    widest = max(families, key=lambda one: len(one.rows))
    voters, truth = tuple(range(len(families))), labels[widest.rows]
    panel, fair = (
        Panel(voters, np.stack([one.filled_in_from(widest, fair=fair) for one in families]), truth)
        for fair in (False, True)
    )
    counts, fair_vote = greedy_counts(panel, objective), cross_fitted_vote(fair, objective)
    families = [
        replace(one, share=float(count / counts.sum())) for one, count in zip(families, counts, strict=True) if count
    ]
    # Where a family was filled in, the vote is less of a blend than the delivered one will be.
    shared = np.all([np.isin(widest.rows, one.rows) for one in families], axis=0)
    blend = panel.on(shared) if shared.sum() >= _ENOUGH_TO_CALIBRATE else panel
    predicted = objective.calibrate(fair_vote, panel.labels).apply(fair_vote).argmax(1)
    estimate = Estimate.of(predicted, panel.labels, is_cross_validated=2 * len(widest.rows) > len(labels))
    return Verdict(families, objective.calibrate(blend.vote(counts), blend.labels)), estimate


def _family(ballots: Sequence[Ballot], labels: Indices, objective: Objective) -> Family:
    """Each fold's panel shares the vote by its size, unless it is clearly worse than another's."""
    parts = []
    for peers in _grouped(ballots, lambda ballot: ballot.rows.tobytes()):
        rows = peers[0].rows
        panel = Panel(tuple(one.candidate for one in peers), np.stack([one.votes for one in peers]), labels[rows])
        counts = greedy_counts(panel, objective)
        shares = (counts / counts.sum() * np.count_nonzero(counts)).tolist()
        weights = {candidate: share for candidate, share in zip(panel.candidates, shares, strict=True) if share}
        parts.append(Family(weights, rows, panel.vote(counts), cross_fitted_vote(panel, objective)))
    if len(parts) > 1:
        losses = [_losses(part.votes, labels[part.rows], objective) for part in parts]
        best = min(losses, key=np.mean)
        parts = [
            part
            for part, own in zip(parts, losses, strict=True)
            if not _is_clear(own.mean() - best.mean(), _MANY_ERRORS * math.hypot(*map(standard_error, (own, best))))
        ]
    rows, first = np.unique(np.concatenate([part.rows for part in parts]), return_index=True)
    votes, fair = (np.concatenate(own)[first] for own in zip(*((p.votes, p.fair_votes) for p in parts), strict=True))
    return Family({one: weight for part in parts for one, weight in part.weights.items()}, rows, votes, fair)


def _outdoes(one: Family, other: Family, labels: Indices, objective: Objective) -> bool:
    if one is other or not len(rows := np.intersect1d(one.rows, other.rows)):
        return False
    lead = _losses(other.on(rows), labels[rows], objective) - _losses(one.on(rows), labels[rows], objective)
    return _is_clear(lead.mean(), _MANY_ERRORS * standard_error(lead))


def _is_clear(gap: float, noise: float) -> bool:
    return bool(gap > max(noise, _TRIFLE))


def _losses(votes: Probabilities, labels: Indices, objective: Objective) -> NDArray[np.float64]:
    return objective.losses(votes, labels, objective.calibrate(votes, labels))


def _grouped(ballots: Sequence[Ballot], key: Callable[[Ballot], Hashable]) -> list[list[Ballot]]:
    groups = defaultdict(list)
    for ballot in ballots:
        groups[key(ballot)].append(ballot)
    return list(groups.values())


def greedy_counts(panel: Panel, objective: Objective) -> NDArray[np.float64]:
    """Each candidate's votes, by greedy selection with replacement (Caruana et al., 2004).

    Every candidate that is not clearly worse than the best starts with a vote. Starting from none overfits a
    small fold.
    """
    picks = np.eye(len(panel.candidates))
    if len(picks) == 1 or not len(panel.labels):
        return picks.sum(0)
    calibration = objective.calibrate(panel.vote(picks.sum(0)), panel.labels)

    def loss(counts: NDArray[np.float64]) -> NDArray[np.float64]:
        return objective.losses(panel.vote(counts), panel.labels, calibration)

    alone = [loss(pick) for pick in picks]
    best = min(alone, key=np.mean)
    counts = np.array(
        [float(not _is_clear((own - best).mean(), _ERRORS_TO_DROP * standard_error(own - best))) for own in alone]
    )
    current = loss(counts)
    for _ in range(_GREEDY_ROUNDS):
        trials = [loss(counts + pick) for pick in picks]
        winner = int(np.argmin([trial.mean() for trial in trials]))
        if (current - trials[winner]).mean() <= max(
            0.005 * current.mean(), _ERRORS_TO_ADD * standard_error(current - trials[winner])
        ):
            break
        counts, current = counts + picks[winner], trials[winner]
    return counts


def cross_fitted_vote(panel: Panel, objective: Objective) -> Probabilities:
    """Predicts each image with weights that were chosen without it."""
    votes, parts = np.empty_like(panel.predictions[0]), np.arange(len(panel.labels)) % _CROSS_FIT_PARTS
    for part in np.unique(parts):
        votes[parts == part] = panel.on(parts == part).vote(greedy_counts(panel.on(parts != part), objective))
    return votes
