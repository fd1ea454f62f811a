"""Chooses members from held-out predictions, and estimates how accurate that choice will be."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from avidity.data.folds import Indices
from avidity.ensemble.calibration import Calibration, Probabilities, standard_error
from avidity.ensemble.estimate import Estimate
from avidity.ensemble.objective import Objective

_GREEDY_ROUNDS = 8
_CROSS_FIT_PARTS = 5


@dataclass(frozen=True)
class Panel:
    """The candidates that held out one fold. Only they may be judged on it."""

    candidates: tuple[int, ...]
    predictions: Probabilities
    """(candidates, images, classes)"""
    labels: Indices
    steered: bool = False
    """Whether the search chose these candidates' ancestors on this fold, which flatters their predictions."""

    def on(self, images: NDArray[np.bool_]) -> "Panel":
        return Panel(self.candidates, self.predictions[:, images], self.labels[images], self.steered)

    def vote(self, weights: NDArray[np.float64]) -> Probabilities:
        return np.einsum("m,mnc->nc", (weights / weights.sum()).astype(np.float32), self.predictions)


@dataclass(frozen=True)
class Choice:
    weights: dict[int, float]
    """Of the chosen candidates. They sum to 1."""
    calibration: Calibration


def choose(panels: Sequence[Panel], objective: Objective) -> Choice:
    """Each fold's panel shares the vote by its size. One calibration serves them all."""
    weights: dict[int, float] = {}
    votes, labels = [], []
    for panel in panels:
        counts = greedy_counts(panel, objective)
        shares = (counts / counts.sum() * len(counts) / sum(len(one.candidates) for one in panels)).tolist()
        weights |= {candidate: share for candidate, share in zip(panel.candidates, shares, strict=True) if share}
        if not panel.steered:
            votes.append(panel.vote(counts))
            labels.append(panel.labels)
    return Choice(
        weights, objective.calibrate(np.concatenate(votes), np.concatenate(labels)) if votes else objective.by_prior
    )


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
    counts = np.array([float((own - best).mean() <= 2 * standard_error(own - best)) for own in alone])
    current = loss(counts)
    for _ in range(_GREEDY_ROUNDS):
        trials = [loss(counts + pick) for pick in picks]
        winner = int(np.argmin([trial.mean() for trial in trials]))
        if trials[winner].mean() > 0.995 * current.mean():
            break
        counts, current = counts + picks[winner], trials[winner]
    return counts


def cross_fitted_estimate(panels: Sequence[Panel], objective: Objective) -> Estimate | None:
    """Predicts each held-out image with members that were chosen without it."""
    votes, labels = [], []
    for panel in (panel for panel in panels if not panel.steered):
        parts = np.arange(len(panel.labels)) % _CROSS_FIT_PARTS
        for part in np.unique(parts):
            unseen = panel.on(parts == part)
            votes.append(unseen.vote(greedy_counts(panel.on(parts != part), objective)))
            labels.append(unseen.labels)
    if not votes:
        return None
    vote, truth = np.concatenate(votes), np.concatenate(labels)
    return Estimate.of(objective.calibrate(vote, truth).apply(vote).argmax(1), truth)
