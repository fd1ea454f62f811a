"""Chooses members from held-out predictions, and estimates how accurate that choice will be."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from avidity.data.folds import Indices, is_grouped
from avidity.ensemble.calibration import Calibration, Numbers, Probabilities, standard_error
from avidity.ensemble.estimate import Estimate, regression_corrections, shrunken
from avidity.ensemble.objective import Objective

_GREEDY_ROUNDS = 8
_CROSS_FIT_PARTS, _ENOUGH_TO_CALIBRATE = 5, 300
_ERRORS_TO_DROP, _ERRORS_TO_ADD = 3.0, 1.5
_TRIFLE = 0.002
"""A gap in loss that is worth about a fifth of a point of accuracy."""
_MANY_ERRORS = 3.5
"""For a whole fold's or family's candidates to lose their vote."""


@dataclass(frozen=True)
class Ballot:
    """One candidate's predictions for the images that it held out."""

    candidate: int
    family: str
    rows: Indices
    """In ascending order."""
    votes: Probabilities
    may_vote: bool = True
    """If not, it is there only so that the estimate covers its fold."""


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


def choose(
    ballots: Sequence[Ballot], labels: Indices, objective: Objective, groups: Indices | None = None
) -> tuple[Verdict, Estimate]:
    """Weighs the candidates within each family, and then the families. `labels` and `groups` are those of all rows."""
    groups = np.arange(len(labels)) if groups is None else groups
    everyone = families = [_family(own, labels, groups, objective) for own in _grouped(ballots, lambda one: one.family)]
    if len(families) > 1:
        everyone = [
            replace(one, temperature=objective.calibrate(one.votes, labels[one.rows]).temperature) for one in families
        ]
        families = [one for one in everyone if not any(_outdoes(other, one, labels, objective) for other in everyone)]
    widest = max(families, key=lambda one: len(one.rows))
    panel = _panel_of(families, widest, labels, fair=False)
    counts = greedy_counts(panel, objective)
    families = [
        replace(one, share=float(count / counts.sum())) for one, count in zip(families, counts, strict=True) if count
    ]
    # Where a family was filled in, the vote is less of a blend than the delivered one will be.
    shared = np.all([np.isin(widest.rows, one.rows) for one in families], axis=0)
    blend = panel.on(shared) if shared.sum() >= _ENOUGH_TO_CALIBRATE else panel
    verdict = Verdict(families, objective.calibrate(blend.vote(counts), blend.labels))
    return verdict, _estimate(families, everyone, labels, groups, objective)


def _estimate(
    chosen: Sequence[Family], everyone: Sequence[Family], labels: Indices, groups: Indices, objective: Objective
) -> Estimate:
    """Of the chosen families' vote. No image is scored by weights or a calibration that were fitted on it."""

    def predictions(families: Sequence[Family]) -> tuple[Indices, Indices]:
        """For the rows that all of the families have held out, or else for the widest one's."""
        widest = max(families, key=lambda one: len(one.rows))
        shared = np.all([np.isin(widest.rows, one.rows) for one in families], axis=0)
        shared |= not shared.any()
        rows, panel = widest.rows[shared], _panel_of(families, widest, labels, fair=True).on(shared)
        vote = cross_fitted_vote(panel, groups[rows], objective)
        return rows, cross_calibrated(vote, labels[rows], groups[rows], objective).argmax(1)

    def of(rows: Indices, predicted: Indices, corrections: Numbers | float = 0.0) -> Estimate:
        is_most = 2 * len(rows) > len(labels)
        return Estimate.of(predicted, labels[rows], groups[rows], corrections, is_cross_validated=is_most)

    rows, predicted = predictions(chosen)
    if (most := max(len(one.rows) for one in everyone)) <= len(rows):
        return of(rows, predicted)
    # A frozen trunk is scored on far more images than the whole vote is, and shows how easy those few were.
    wide_members = [one for one in chosen if len(one.rows) == most]
    wide_rows, wide_predicted = predictions(wide_members or [max(everyone, key=lambda one: len(one.rows))])
    both, in_wide, in_few = np.intersect1d(wide_rows, rows, return_indices=True)
    if len(np.unique(groups[both])) < 2:
        # One group cannot show how much the vote's lead over the trunk varies.
        return of(wide_rows, wide_predicted)
    wide_is_right = wide_predicted == labels[wide_rows]
    corrections = regression_corrections(wide_is_right, in_wide, predicted[in_few] == labels[both])
    if wide_members:
        corrections = shrunken(corrections, wide_is_right, groups[wide_rows])
    return of(wide_rows, wide_predicted, corrections)


def _panel_of(families: Sequence[Family], widest: Family, labels: Indices, *, fair: bool) -> Panel:
    votes = np.stack([one.filled_in_from(widest, fair=fair) for one in families])
    return Panel(tuple(range(len(families))), votes, labels[widest.rows])


def _family(ballots: Sequence[Ballot], labels: Indices, groups: Indices, objective: Objective) -> Family:
    """Each fold's panel shares the vote by its size. All folds' predictions are kept, whoever gets a vote."""
    parts, voting = [], []
    for peers in _grouped(ballots, lambda ballot: ballot.rows.tobytes()):
        rows = peers[0].rows
        panel = Panel(tuple(one.candidate for one in peers), np.stack([one.votes for one in peers]), labels[rows])
        counts = greedy_counts(panel, objective)
        shares = (counts / counts.sum() * np.count_nonzero(counts)).tolist()
        weights = {candidate: share for candidate, share in zip(panel.candidates, shares, strict=True) if share}
        parts.append(Family(weights, rows, panel.vote(counts), cross_fitted_vote(panel, groups[rows], objective)))
        voting += parts[-1:] * peers[0].may_vote
    # Without groups all folds are equally hard, so a clearly worse score is the networks' fault.
    if len(voting) > 1 and not is_grouped(groups):
        losses = [_losses(part.votes, labels[part.rows], objective) for part in voting]
        best = min(losses, key=np.mean)
        voting = [
            part
            for part, own in zip(voting, losses, strict=True)
            if not _is_clear(own.mean() - best.mean(), _MANY_ERRORS * math.hypot(*map(standard_error, (own, best))))
        ]
    rows, first = np.unique(np.concatenate([part.rows for part in parts]), return_index=True)
    votes, fair = (np.concatenate(own)[first] for own in zip(*((p.votes, p.fair_votes) for p in parts), strict=True))
    return Family({one: weight for part in voting for one, weight in part.weights.items()}, rows, votes, fair)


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


def cross_fitted_vote(panel: Panel, groups: Indices, objective: Objective) -> Probabilities:
    """Predicts each image with weights that were chosen without its group."""
    votes = np.empty_like(panel.predictions[0])
    for part in cross_fit_parts(groups):
        votes[part] = panel.on(part).vote(greedy_counts(panel.on(~part), objective))
    return votes


def cross_calibrated(votes: Probabilities, labels: Indices, groups: Indices, objective: Objective) -> Probabilities:
    """Gives each image the class offsets that were fitted without its group."""
    if objective.has_even_classes:  # A temperature alone changes no answer.
        return votes
    calibrated = np.empty_like(votes)
    for part in cross_fit_parts(groups):
        calibration = objective.by_prior if part.all() else objective.calibrate(votes[~part], labels[~part])
        calibrated[part] = calibration.apply(votes[part])
    return calibrated


def cross_fit_parts(groups: Indices) -> list[NDArray[np.bool_]]:
    """A mask for each fifth of the groups."""
    parts = np.unique(groups, return_inverse=True)[1] % _CROSS_FIT_PARTS
    return [parts == part for part in np.unique(parts)]
