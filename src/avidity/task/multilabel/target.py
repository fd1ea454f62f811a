"""All that depends on an input having any number of labels: loss, link, scores, strata, metrics and output."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from avidity.settings import Metric
from avidity.task.arrays import Indices, Label, Labels, Numbers, Predictions, images_in_a_mean
from avidity.task.estimate import Estimate
from avidity.task.intervals import Figure, Scored
from avidity.task.metrics import average_precision, macro, misordered, ratio, roc_auc
from avidity.task.multilabel.calibration import LabelCalibration, fit_calibration, log_losses
from avidity.task.ridge import Readout, Regress, Ridges
from avidity.task.target import DECIMALS, BaseCalibration, Target

_WIDEST_GAP = 10.0
"""The most by which a linear head's mean logit for positive images exceeds that for negative ones."""
_LOWEST_THRESHOLD = 0.05
_MEANS = {"average_precision": "mean_average_precision", "auc": "auc", "f1": "macro_f1"}
"""The name of each of a label's metrics, and of its mean over the labels."""


class Multilabel(Target):
    """Labels are rows of 1, 0 and NaN for unknown. Predictions are each label's probability."""

    kind, calibration_type, accuracy_name = "multilabel", LabelCalibration, "R² of the probabilities"
    metrics_offered = ("mean-average-precision", "macro-f1", "auc", "nll")
    # Only a softmax can tell the rotations apart.
    unsuited_traits: ClassVar[Mapping[str, Any]] = {"poses": False}

    def __init__(self, names: Sequence[Label], shares: Numbers | None = None, metric: Metric | None = None) -> None:
        """`shares` are those of the training images that have each label. They are not needed for prediction."""
        super().__init__(names, metric)
        self._shares = np.full(len(names), 0.5) if shares is None else shares
        # A rare label's errors count more, halfway to equal importance on a logarithmic scale. Guessing's sum to 1.
        deviations = np.sqrt(self._shares * (1 - self._shares))
        self._weights = 1 / deviations / deviations.sum()

    # Training

    def strata(self, labels: Labels) -> Indices:
        """An image's stratum is its rarest label. Images without a label are a stratum too."""
        rarity = np.where(labels == 1, self._shares, np.inf)
        return np.unique(np.where((labels == 1).any(1), rarity.argmin(1), -1), return_inverse=True)[1]

    def loss(self, outputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        # Only the positives are smoothed. Smoothing the many negatives would drown a rare label.
        wanted = labels.nan_to_num() * (1 - smoothing / 2)
        losses = F.binary_cross_entropy_with_logits(outputs[:, : self.outputs], wanted, reduction="none")
        return (losses * labels.isfinite()).sum(1) / self.outputs**0.5

    def distillation_loss(self, outputs: Tensor, teachers_predictions: Tensor) -> Tensor:
        return self.loss(outputs, teachers_predictions, 0.0).mean()

    def link(self, outputs: Tensor) -> Tensor:
        return outputs.float().sigmoid()

    def linear_heads(self, features: Tensor, labels: Tensor, folds: Tensor) -> Ridges:
        log_odds = torch.from_numpy(self._shares).logit().float()
        return Ridges(features, folds, partial(_read_out, labels, labels[folds >= 0], log_odds), self.link)

    # Calibration and scoring

    def calibrate(self, predictions: Predictions, labels: Labels) -> LabelCalibration:
        return fit_calibration(predictions, labels)

    def fit_thresholds(self, calibrated: Predictions, labels: Labels) -> tuple[float, ...]:
        """For calibrated probabilities, the threshold with the best F1 is half that F1 (Lipton et al., 2014).

        That is far steadier than taking the threshold that happens to be best on the held-out images.
        """
        thresholds = []
        for probabilities, truth in _known_columns(calibrated, labels):
            hits = truth[np.argsort(-probabilities)].cumsum()
            best = (2 * hits / (np.arange(1, len(hits) + 1) + truth.sum())).max() if truth.any() else 1.0
            thresholds.append(round(max(float(best) / 2, _LOWEST_THRESHOLD), DECIMALS))
        return tuple(thresholds)

    def losses(self, predictions: Predictions, labels: Labels, calibration: BaseCalibration | None = None) -> Numbers:
        """Return half the weighted Brier score, unless the metric is the NLL or the AUC."""
        if self.metric == "auc":
            return _misordered(predictions, labels)
        calibration = calibration or self.calibrate(predictions, labels)
        assert isinstance(calibration, LabelCalibration)
        if self.metric == "nll":
            return log_losses(predictions, labels, calibration)
        return (1 - self.credit(calibration.apply(predictions), labels)) / 2

    def credit(self, predictions: Predictions, labels: Labels) -> Numbers:
        # Unknown labels earn nothing, and cost nothing.
        gains = np.square(self._shares - labels) - np.square(predictions.astype(np.float64) - labels)
        return np.nan_to_num(gains) @ self._weights

    def guesses(self, images: int) -> Predictions:
        return np.tile(self._shares.astype(np.float32), (images, 1))

    def gains_over_guessing(self, variants: Sequence[Predictions], labels: Labels) -> list[Numbers]:
        calibration = self.calibrate(variants[0], labels)
        guessing = log_losses(self.guesses(len(labels)), labels, LabelCalibration())
        return [guessing - log_losses(predictions, labels, calibration) for predictions in variants]

    def estimate(self, scored: Scored, corrections: Numbers | float = 0.0, *, is_cross_validated: bool) -> Estimate:
        credit = self.credit(scored.predictions, scored.labels) + corrections
        return Estimate.of_columns(credit, scored, is_cross_validated)

    # Metrics

    def measure(self, predictions: Predictions, labels: Labels, weights: Numbers) -> dict[str, Numbers]:
        by_label = self._measure_labels(predictions, labels, weights)
        return {overall: macro([own[name] for own in by_label]) for name, overall in _MEANS.items()}

    def supports(self, labels: Labels) -> dict[str, float]:
        return dict.fromkeys(_MEANS.values(), images_in_a_mean((labels == 1).sum(0)))

    def evaluate(self, scored: Scored) -> tuple[dict[str, Figure], dict[str, Any]]:
        at_chance = Estimate.of_columns(np.ones(len(scored.labels)), scored, False).at_chance
        return self.figures(scored), {"at_chance": at_chance, "labels": self.table(scored.predictions, scored.labels)}

    def table(self, predictions: Predictions, labels: Labels) -> list[dict[str, Any]]:
        """Return a row for each label, with its number of positive images, its threshold and its metrics."""
        by_label = self._measure_labels(predictions, labels, np.ones((len(labels), 1)))
        rows = zip(self.names, (labels == 1).sum(0).tolist(), self._thresholds().tolist(), by_label, strict=True)
        return [
            {"label": name, "images": images, "threshold": threshold}
            | {key: float(values[0]) if np.isfinite(values[0]) else None for key, values in own.items()}
            for name, images, threshold, own in rows
        ]

    def member_metric(self, decisions: Labels, labels: Labels) -> dict[str, float]:
        """The accuracy is the share of the known cells that are right."""
        return {"accuracy": float((decisions == labels).sum() / max(np.isfinite(labels).sum(), 1))}

    # Output

    def decide(self, predictions: Predictions) -> Labels:
        return predictions >= self._thresholds()

    def columns(self, with_probabilities: bool) -> list[str]:
        return ["labels", *(f"p({name})" for name in self.names)]

    def answers(self, predictions: Predictions, with_probabilities: bool) -> Iterator[dict[str, Any]]:
        for decisions, row in zip(self.decide(predictions), predictions.astype(float).round(DECIMALS), strict=True):
            yield {"labels": self._present(decisions), "probabilities": dict(zip(self.names, row, strict=True))}

    def answer_beside_label(self, prediction: Predictions, label: Any) -> dict[str, Any]:
        names = {"labels": self._present(label), "predicted": self._present(self.decide(prediction))}
        names["unknown"] = self._present(np.isnan(label))
        return names | dict(zip(self.columns(True)[1:], prediction.astype(float).round(DECIMALS).tolist(), strict=True))

    def label_text(self, label: Any) -> str:
        return ", ".join(map(str, self._present(label))) or "no label"

    def mistakes(self, predictions: Predictions, labels: Labels) -> Numbers:
        return np.where(self.decide(predictions) == 1 - labels, np.abs(predictions - labels), 0.0).max(1)

    def export_metadata(self) -> dict[str, Any]:
        return {"thresholds": self._thresholds().tolist()}

    def _thresholds(self) -> Numbers:
        return np.array(self.thresholds or [0.5] * self.width)

    def _present(self, label: Labels) -> list[Label]:
        return [self.names[at] for at in np.flatnonzero(np.asarray(label) == 1)]

    def _measure_labels(self, predictions: Predictions, labels: Labels, weights: Numbers) -> list[dict[str, Numbers]]:
        found = []
        for probabilities, decisions, given in zip(predictions.T, self.decide(predictions).T, labels.T, strict=True):
            is_known = np.isfinite(given)
            scores, said, truth, own = (
                probabilities[is_known],
                decisions[is_known],
                given[is_known] == 1,
                weights[is_known],
            )
            hits, claimed, present = (said & truth) @ own, said @ own, truth @ own
            found.append(
                {"average_precision": average_precision(scores, truth, own), "auc": roc_auc(scores, truth, own)}
            )
            found[-1] |= {"precision": ratio(hits, claimed), "recall": ratio(hits, present)}
            found[-1]["f1"] = ratio(2 * hits, (claimed + present) * truth.any())
        return found


def _known_columns(predictions: Predictions, labels: Labels) -> Iterator[tuple[Predictions, Any]]:
    """Yield each label's probabilities and truth, for the images where it is known."""
    for probabilities, given in zip(predictions.T, labels.T, strict=True):
        yield probabilities[np.isfinite(given)], given[np.isfinite(given)] == 1


def _misordered(predictions: Predictions, labels: Labels) -> Numbers:
    """Return each image's part of 1 minus the mean AUC."""
    losses = np.zeros(labels.shape)
    for at, (probabilities, truth) in enumerate(_known_columns(predictions, labels)):
        losses[labels[:, at] == 1, at] = misordered(probabilities, truth) * len(labels) / max(truth.sum(), 1)
    return losses.mean(1)


def _read_out(labels: Tensor, held_out: Tensor, log_odds: Tensor, regress: Regress) -> Readout:
    """Regress each label, and turn its score into a logit by a discriminant of the held-out scores."""
    scores = regress(labels)
    without, with_label = (scores.where(held_out == value, torch.nan).nanmean(0) for value in (0, 1))
    gap, variance = with_label - without, (scores - without.lerp(with_label, held_out)).square().nanmean(0)
    slopes = (gap / variance).minimum(_WIDEST_GAP / gap).nan_to_num(0, 0, 0).clamp(min=0)
    return Readout(labels, slopes.diag(), log_odds - (slopes * (without + with_label) / 2).nan_to_num())
