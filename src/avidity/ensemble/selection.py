"""Chooses the ensemble's members and weights from held-out predictions, and estimates how accurate that choice is."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from avidity.data.folds import is_grouped
from avidity.engine import HeldOut
from avidity.task import (
    BaseCalibration,
    Estimate,
    Indices,
    Labels,
    Mask,
    Numbers,
    Predictions,
    Scored,
    Target,
    standard_error,
)
from avidity.task.estimate import regression_corrections, shrunken

_GREEDY_ROUNDS = 8
_SMALLEST_GAIN = 0.005
"""The share of the loss by which one more vote must lower it."""
_ERRORS_TO_ADD = 1.5
"""The standard errors by which one more vote must lower the loss."""
_ERRORS_TO_DROP = 3.0
"""The standard errors by which a network must trail the best one of its fold, to start without a vote."""
_ERRORS_TO_DROP_ALL = 3.5
"""The standard errors by which a whole fold's or kind's networks must trail the best, to be left out."""
_CROSS_FIT_PARTS = 5
_ENOUGH_TO_CALIBRATE = 300


@dataclass(frozen=True)
class Candidate:
    """A trial that competes for the ensemble, with its held-out predictions."""

    id: int
    kind: str
    """Networks of one kind are about equally confident, so their predictions can be averaged as they are."""
    held_out: HeldOut
    may_be_chosen: bool = True
    """False for a network that is included only so that the estimate covers its fold."""


@dataclass(frozen=True)
class Blend:
    """A weighted average of networks of one kind, with its out-of-fold predictions for `rows`."""

    weights: dict[int, float]
    rows: Indices
    predictions: Predictions
    cross_fitted: Predictions
    """The same predictions, but each by weights that were chosen without its image."""
    temperature: float = 1.0
    """The predictions have been tempered by this already."""
    share: float = 1.0
    """Its weight in the whole ensemble."""

    def on(self, rows: Indices, *, cross_fitted: bool = False) -> Predictions:
        """Return the predictions for those of the rows that this blend has."""
        return (self.cross_fitted if cross_fitted else self.predictions)[np.isin(self.rows, rows)]


class Selector:
    """Weighs candidates by their held-out predictions. It reads no files, and knows nothing of trials."""

    def __init__(self, target: Target, labels: Labels, groups: Indices) -> None:
        """`labels` and `groups` are those of all images."""
        self._target, self._labels, self._groups = target, labels, groups

    def choose(self, candidates: Sequence[Candidate]) -> tuple[list[Blend], BaseCalibration, Estimate]:
        """Weigh the candidates within each kind, and then the kinds against each other."""
        target, labels = self._target, self._labels
        every = blends = [self._blend(own) for own in _grouped(candidates, lambda candidate: candidate.kind)]
        if len(blends) > 1:
            every = list(map(self._tempered, blends))
            blends = [blend for blend in every if not any(self._outdoes(other, blend) for other in every)]
        rows, stacked = _stacked(blends, cross_fitted=False)
        counts = self.greedy_counts(stacked, labels[rows])
        blends = [replace(b, share=float(n / counts.sum())) for b, n in zip(blends, counts, strict=True) if n]
        # Calibrate on the images that every blend predicted, if there are enough. Only those show the real mixture.
        shared = _in_all(blends, rows)
        shared |= shared.sum() < _ENOUGH_TO_CALIBRATE
        calibration = target.calibrate_with_thresholds(average(stacked[:, shared], counts), labels[rows[shared]])
        return blends, calibration, self._estimate(blends, every)

    def greedy_counts(self, stacked: Predictions, labels: Labels) -> Numbers:
        """Return each network's number of votes, by greedy selection with replacement (Caruana et al., 2004).

        Every network that is not clearly worse than the best starts with a vote. Starting from none overfits a small
        fold. `stacked` has the shape (networks, images, outputs).
        """
        picks = np.eye(len(stacked))
        if len(picks) == 1 or not len(labels):
            return picks.sum(0)
        calibration = self._target.calibrate(average(stacked, picks.sum(0)), labels)

        def losses(counts: Numbers) -> Numbers:
            return self._target.losses(average(stacked, counts), labels, calibration)

        alone = [losses(pick) for pick in picks]
        best = min(alone, key=np.mean)
        counts = np.array([float(not self._is_clearly_positive(own - best, _ERRORS_TO_DROP)) for own in alone])
        current = losses(counts)
        for _ in range(_GREEDY_ROUNDS):
            options = [losses(counts + pick) for pick in picks]
            winner = int(np.argmin([option.mean() for option in options]))
            gains = current - options[winner]
            if gains.mean() <= max(_SMALLEST_GAIN * current.mean(), _ERRORS_TO_ADD * standard_error(gains)):
                break
            counts, current = counts + picks[winner], options[winner]
        return counts

    def cross_calibrated(self, predictions: Predictions, rows: Indices) -> Predictions:
        """Return the predictions for those rows, each calibrated without its own group."""
        if not self._target.calibration_can_change_answers:
            return predictions
        calibrated, target, labels = np.empty_like(predictions), self._target, self._labels[rows]
        for part in cross_fit_parts(self._groups[rows]):
            fitted = target.prior_calibration if part.all() else target.calibrate(predictions[~part], labels[~part])
            calibrated[part] = fitted.apply(predictions[part])
        return calibrated

    def estimate(
        self,
        held_out: HeldOut,
        corrections: Numbers | float = 0.0,
        *,
        is_cross_validated: bool = False,
        of_ensemble: HeldOut | None = None,
    ) -> Estimate:
        """Return the estimate from cross-calibrated predictions.

        `of_ensemble` are the whole ensemble's predictions for some of those rows, if `held_out` are only a proxy's.
        """
        scored = self._scored(held_out)
        target = self._with_thresholds(scored)
        estimate = target.estimate(scored, corrections, is_cross_validated=is_cross_validated)
        if of_ensemble is None:
            return replace(estimate, figures=target.figures(scored))
        proxy = scored, np.searchsorted(held_out.rows, of_ensemble.rows)
        return replace(estimate, figures=target.figures(self._scored(of_ensemble), proxy))

    def _scored(self, held_out: HeldOut) -> Scored:
        return Scored(held_out.predictions, self._labels[held_out.rows], self._groups[held_out.rows])

    def _with_thresholds(self, scored: Scored) -> Target:
        return self._target.with_thresholds(self._target.fit_thresholds(scored.predictions, scored.labels))

    def _tempered(self, blend: Blend) -> Blend:
        temperature = self._target.calibrate(blend.predictions, self._labels[blend.rows]).temperature
        plain, cross_fitted = (
            self._target.tempered(own, temperature) for own in (blend.predictions, blend.cross_fitted)
        )
        return replace(blend, predictions=plain, cross_fitted=cross_fitted, temperature=temperature)

    def _is_clearly_positive(self, gaps: Numbers, errors: float) -> bool:
        return bool(gaps.mean() > max(errors * standard_error(gaps), self._target.negligible_loss))

    def _cross_fitted(self, stacked: Predictions, rows: Indices) -> Predictions:
        """Return the networks' weighted average for each image, with weights that were chosen without its group."""
        averaged = np.empty_like(stacked[0])
        for part in cross_fit_parts(self._groups[rows]):
            averaged[part] = average(stacked[:, part], self.greedy_counts(stacked[:, ~part], self._labels[rows[~part]]))
        return averaged

    def _blend(self, candidates: Sequence[Candidate]) -> Blend:
        """Weigh the networks of each fold. A fold's total weight is the number of its networks that are chosen."""
        folds, chosen = [], []
        for peers in _grouped(candidates, lambda candidate: candidate.held_out.rows.tobytes()):
            rows, stacked = peers[0].held_out.rows, np.stack([peer.held_out.predictions for peer in peers])
            counts = self.greedy_counts(stacked, self._labels[rows])
            shares = (counts / counts.sum() * np.count_nonzero(counts)).tolist()
            weights = {peer.id: share for peer, share in zip(peers, shares, strict=True) if share}
            folds.append(Blend(weights, rows, average(stacked, counts), self._cross_fitted(stacked, rows)))
            chosen += folds[-1:] * peers[0].may_be_chosen
        # Without groups all folds are equally hard, so a clearly worse score is the networks' fault.
        if len(chosen) > 1 and not is_grouped(self._groups):
            losses = [self._target.losses(fold.predictions, self._labels[fold.rows]) for fold in chosen]
            best = min(losses, key=np.mean)
            margins = [_ERRORS_TO_DROP_ALL * math.hypot(standard_error(own), standard_error(best)) for own in losses]
            is_kept = np.array([own.mean() - best.mean() for own in losses]) <= np.maximum(
                margins, self._target.negligible_loss
            )
            chosen = list(compress(chosen, is_kept))
        # Every fold's predictions count towards the estimate, whether or not its networks are chosen.
        rows, first = np.unique(np.concatenate([fold.rows for fold in folds]), return_index=True)
        both = np.concatenate([np.stack([fold.predictions, fold.cross_fitted]) for fold in folds], 1)[:, first]
        return Blend({number: weight for fold in chosen for number, weight in fold.weights.items()}, rows, *both)

    def _outdoes(self, blend: Blend, other: Blend) -> bool:
        if blend is other or not len(rows := np.intersect1d(blend.rows, other.rows)):
            return False
        own, others = (self._target.losses(each.on(rows), self._labels[rows]) for each in (blend, other))
        return self._is_clearly_positive(others - own, _ERRORS_TO_DROP_ALL)

    def _estimate(self, chosen: Sequence[Blend], every: Sequence[Blend]) -> Estimate:
        """Estimate the chosen blends' accuracy. No image is scored by weights or a calibration fitted on it."""
        labels, groups = self._labels, self._groups

        def predict(blends: Sequence[Blend]) -> HeldOut:
            """Predict the rows that all of the blends have held out or, if there are none, the widest one's."""
            rows, stacked = _stacked(blends, cross_fitted=True)
            shared = _in_all(blends, rows)
            shared |= not shared.any()
            averaged = self._cross_fitted(stacked[:, shared], rows[shared])
            return HeldOut(rows[shared], self.cross_calibrated(averaged, rows[shared]))

        def estimate(held_out: HeldOut, corrections: Numbers | float = 0.0, few: HeldOut | None = None) -> Estimate:
            is_most = 2 * len(held_out.rows) > len(labels)
            return self.estimate(held_out, corrections, is_cross_validated=is_most, of_ensemble=few)

        few = predict(chosen)
        if (most := max(len(blend.rows) for blend in every)) <= len(few.rows):
            return estimate(few)
        # A frozen backbone is scored on far more images than the whole ensemble is, and shows how easy those few were.
        wide_members = [blend for blend in chosen if len(blend.rows) == most]
        wide = predict(wide_members or [max(every, key=lambda blend: len(blend.rows))])
        both, in_wide, in_few = np.intersect1d(wide.rows, few.rows, return_indices=True)
        if len(np.unique(groups[both])) < 2:
            # One group cannot show how much the ensemble's lead over the backbone varies.
            return estimate(wide)
        target, few = self._with_thresholds(self._scored(wide)), HeldOut(both, few.predictions[in_few])
        credit = target.credit(wide.predictions, labels[wide.rows])
        corrections = regression_corrections(credit, in_wide, target.credit(few.predictions, labels[both]))
        return estimate(wide, shrunken(corrections, credit, groups[wide.rows]) if wide_members else corrections, few)


def average(stacked: Predictions, weights: Numbers) -> Predictions:
    """Return the weighted average of predictions that are stacked as (networks, images, outputs)."""
    return np.einsum("m,mnc->nc", (weights / weights.sum()).astype(np.float32), stacked)


def cross_fit_parts(groups: Indices) -> list[Mask]:
    """Return a mask of the images for each fifth of the groups."""
    parts = np.unique(groups, return_inverse=True)[1] % _CROSS_FIT_PARTS
    return [parts == part for part in np.unique(parts)]


def _stacked(blends: Sequence[Blend], *, cross_fitted: bool) -> tuple[Indices, Predictions]:
    """Return the rows of the blend that has the most, and each blend's predictions for them.

    Where a blend has no prediction it takes the widest one's, and so neither gains nor loses by that image.
    """
    widest = max(blends, key=lambda blend: len(blend.rows))
    stacked = np.stack([widest.on(widest.rows, cross_fitted=cross_fitted)] * len(blends))
    for predictions, blend in zip(stacked, blends, strict=True):
        predictions[np.isin(widest.rows, blend.rows)] = blend.on(widest.rows, cross_fitted=cross_fitted)
    return widest.rows, stacked


def _in_all(blends: Sequence[Blend], rows: Indices) -> Mask:
    return np.all([np.isin(rows, blend.rows) for blend in blends], axis=0)


def _grouped(candidates: Sequence[Candidate], key: Callable[[Candidate], Hashable]) -> list[list[Candidate]]:
    return [[other for other in candidates if key(other) == value] for value in dict.fromkeys(map(key, candidates))]
