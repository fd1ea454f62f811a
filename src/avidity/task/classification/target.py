"""All that depends on there being one class for each input: loss, link, calibration, metrics, strata and output."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from avidity.settings import Metric, TaskKind
from avidity.task.arrays import Indices, Label, Labels, Numbers, Predictions, images_in_a_mean
from avidity.task.classification import thresholds
from avidity.task.classification.calibration import Calibration, fit_calibration, log_losses
from avidity.task.classification.discriminant import Discriminants
from avidity.task.classification.metrics import class_scores, expected_calibration_error, measure
from avidity.task.estimate import Estimate
from avidity.task.intervals import Figure, Scored, with_intervals
from avidity.task.metrics import macro, mean, misordered
from avidity.task.target import DECIMALS, BaseCalibration, LinearHeads, Target


class Classification(Target):
    """The target of a classification task. Labels are class numbers, and predictions are class probabilities."""

    kind: ClassVar[TaskKind] = "classification"
    metrics_offered: ClassVar[tuple[Metric, ...]] = ("accuracy", "balanced-accuracy", "nll", "auc", "macro-f1")
    calibration_type, has_classes = Calibration, True
    prior_calibration: Calibration

    def __init__(
        self,
        names: Sequence[Label],
        counts: Indices | None = None,
        metric: Metric | None = None,
        positive: int = 1,
        sensitivity: float | None = None,
    ) -> None:
        """`counts` are the numbers of training images of each class. They are not needed for prediction.

        Of two classes, `positive` is the one to find, and `sensitivity` is the share of its images to find.
        """
        super().__init__(names, metric)
        self.positive, self._sensitivity = positive, sensitivity
        self._counts = np.ones(len(names), np.int64) if counts is None else counts
        # An epoch repeats the images of a rare class, which halves the imbalance on a logarithmic scale.
        self._repeats = np.sqrt(self._counts.max() / self._counts).astype(np.int64)
        self._shown = self._counts * self._repeats
        wanted = np.zeros(len(names)) if metric == "balanced-accuracy" else np.log(self._counts)
        self._offsets, self._imbalance = _centred(wanted - np.log(self._shown)), _centred(np.log(self._counts))
        # Bayes's rule, from the class shares that training saw to those that the metric assumes.
        self.prior_calibration = Calibration(1.0, tuple(self._offsets.tolist()) if self._offsets.any() else ())
        self.calibration_can_change_answers = bool(self._offsets.any() or self._imbalance.any() or sensitivity)

    def saved_fields(self) -> dict[str, Any]:
        return {"positive": self.positive}

    # Training

    def strata(self, labels: Labels) -> Indices:
        return labels

    def epoch(self, rows: Indices, labels: Labels) -> Indices:
        return rows.repeat(self._repeats[labels[rows]])

    def loss(self, outputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        return F.cross_entropy(outputs, labels, label_smoothing=smoothing, reduction="none")

    def distillation_loss(self, outputs: Tensor, teachers_predictions: Tensor) -> Tensor:
        return F.cross_entropy(outputs[:, : self.outputs], teachers_predictions)

    def link(self, outputs: Tensor) -> Tensor:
        return outputs.float().softmax(-1)

    def linear_heads(self, features: Tensor, labels: Tensor, folds: Tensor) -> LinearHeads:
        return Discriminants(features, labels, folds, self._log_priors())

    # Calibration and scoring

    def calibrate(self, predictions: Predictions, labels: Labels) -> Calibration:
        """The calibration starts from Bayes's rule, which networks follow roughly."""
        return fit_calibration(predictions, labels, self._weights(labels), self._offsets, self._imbalance)

    def fit_thresholds(self, calibrated: Predictions, labels: Labels) -> tuple[float, ...]:
        if self._sensitivity:
            return thresholds.for_sensitivity(calibrated, labels, self.positive, self._sensitivity)
        return thresholds.for_macro_f1(calibrated, labels, self._counts) if self.metric == "macro-f1" else ()

    def losses(self, predictions: Predictions, labels: Labels, calibration: BaseCalibration | None = None) -> Numbers:
        """Return half the Brier score, which is bounded like an error, unless the metric is the NLL or the AUC."""
        if self.metric == "auc":
            return _misordered(predictions, labels)
        calibration = calibration or self.calibrate(predictions, labels)
        assert isinstance(calibration, Calibration)
        if self.metric == "nll":
            return log_losses(predictions, labels, calibration)
        errors = calibration.apply(predictions).astype(np.float64)
        errors[np.arange(len(labels)), labels] -= 1
        squares = np.square(errors)
        if self.metric == "macro-f1":
            # Errors in a rare class's probability count more, whichever image they are in.
            squares *= self._counts**-0.5 * self._counts.sum() / (self._counts**0.5).sum()
        return squares.sum(1) / 2 * self._weights(labels)

    def score_terms(self, predictions: Predictions, labels: Labels) -> Numbers:
        if self.metric in ("accuracy", "balanced-accuracy"):
            return self.credit(self.prior_calibration.apply(predictions), labels)
        return super().score_terms(predictions, labels)

    def score_of_terms(self, terms: Numbers, labels: Labels) -> float:
        if self.metric in ("accuracy", "balanced-accuracy"):
            return float((terms * self._weights(labels)).mean())
        return super().score_of_terms(terms, labels)

    def credit(self, predictions: Predictions, labels: Labels) -> Numbers:
        return (self.decide(predictions) == labels).astype(np.float64)

    def guesses(self, images: int) -> Predictions:
        return np.tile(self._counts / self._counts.sum(), (images, 1))

    def gains_over_guessing(self, variants: Sequence[Predictions], labels: Labels) -> list[Numbers]:
        zeros = np.zeros(self.outputs)
        calibration = fit_calibration(variants[0], labels, np.ones(len(labels)), zeros, zeros)
        guessing = -np.log(np.bincount(labels)[labels] / len(labels))
        return [guessing - log_losses(predictions, labels, calibration) for predictions in variants]

    def estimate(self, scored: Scored, corrections: Numbers | float = 0.0, *, is_cross_validated: bool) -> Estimate:
        def of(given: Indices) -> Estimate:
            return Estimate.of(given, scored.labels, scored.groups, corrections, is_cross_validated=is_cross_validated)

        estimate = of(self.decide(scored.predictions))
        if not (self.thresholds and estimate.at_chance):
            return estimate
        # An extreme threshold gives nearly every image the same answer, however well the model has learned.
        return replace(estimate, at_chance=of(scored.predictions.argmax(1)).at_chance)

    def metric_of(self, estimate: Estimate) -> float:
        return estimate.balanced_accuracy if self.metric == "balanced-accuracy" else estimate.measured_accuracy

    # Metrics

    def measure(self, predictions: Predictions, labels: Labels, weights: Numbers) -> dict[str, Numbers]:
        found = measure(predictions, self.decide(predictions), labels, weights, self.positive)
        if self._sensitivity:
            # The threshold was set on these images. A new one may fall below it as a further one of them would.
            positives = np.count_nonzero(labels == self.positive)
            found["sensitivity"] = found["sensitivity"] * positives / (positives + 1)
        return found

    def supports(self, labels: Labels) -> dict[str, float]:
        counts = np.bincount(labels, minlength=self.width)
        of_means = dict.fromkeys(("balanced_accuracy", "auc", "macro_f1", "kappa"), images_in_a_mean(counts))
        return of_means | {"sensitivity": counts[self.positive], "specificity": counts[1 - self.positive]}

    def evaluate(self, scored: Scored) -> tuple[dict[str, Figure], dict[str, Any]]:
        overall, labels = self.estimate(scored, is_cross_validated=False), scored.labels
        figures = {"accuracy": Figure(overall.accuracy, overall.interval)} | with_intervals(
            self._measure_all, scored, None, self.supports(labels)
        )
        answers, count = self.decide(scored.predictions), self.width
        confusion = np.bincount(labels * count + answers, minlength=count**2).reshape(count, count)
        scores = class_scores(answers, labels, np.ones((len(labels), 1)), count)
        table = [
            {"label": self.names[at], "images": images}
            | {key: float(np.nan_to_num(own[at, 0])) for key, own in scores.items()}
            for at, images in enumerate(confusion.sum(1).tolist())
            if images
        ]
        fields = {"at_chance": overall.at_chance, "classes": table}
        fields |= {"confusion": confusion.tolist(), "confusion_labels": self.names}
        return figures, fields | ({"positive": self.names[self.positive]} if count == 2 else {})

    def member_metric(self, decisions: Labels, labels: Labels) -> dict[str, float]:
        return {"accuracy": float((decisions == labels).mean())}

    # Output

    def decide(self, predictions: Predictions) -> Labels:
        return (predictions / self.thresholds if self.thresholds else predictions).argmax(-1)

    def columns(self, with_probabilities: bool) -> list[str]:
        return ["label", "confidence", *(f"p({label})" for label in self.names if with_probabilities)]

    def answers(self, predictions: Predictions, with_probabilities: bool) -> Iterator[dict[str, Any]]:
        for best, row in zip(self.decide(predictions), predictions.astype(float).round(DECIMALS), strict=True):
            probabilities = {"probabilities": dict(zip(self.names, row, strict=True))} if with_probabilities else {}
            yield {"label": self.names[best], "confidence": row[best], **probabilities}

    def answer_beside_label(self, prediction: Predictions, label: Any) -> dict[str, Any]:
        answer = int(self.decide(prediction))
        confidence, of_label = (round(float(prediction[own]), DECIMALS) for own in (answer, label))
        names = {"label": self.names[label], "predicted": self.names[answer]}
        return names | {"confidence": confidence, "label_probability": of_label}

    def label_text(self, label: Any) -> str:
        return str(self.names[label])

    def confidence(self, predictions: Predictions) -> Predictions:
        """Return the probability of each image's answer."""
        return predictions[np.arange(len(predictions)), self.decide(predictions)]

    def mistakes(self, predictions: Predictions, labels: Labels) -> Numbers:
        return self.confidence(predictions) * (1 - self.credit(predictions, labels))

    def _measure_all(self, predictions: Predictions, labels: Labels, weights: Numbers) -> dict[str, Numbers]:
        answers = self.decide(predictions)
        return {
            "balanced_accuracy": macro(class_scores(answers, labels, weights, self.width)["recall"]),
            "nll": mean(log_losses(predictions, labels, Calibration()), weights),
            "ece": expected_calibration_error(self.confidence(predictions), answers == labels, weights),
        } | self.measure(predictions, labels, weights)

    def _log_priors(self) -> Tensor:
        return torch.from_numpy(np.log(self._shown / self._shown.sum())).float()

    def _weights(self, labels: Indices) -> Numbers:
        weights = 1 / np.bincount(labels)[labels] if self.metric == "balanced-accuracy" else np.ones(len(labels))
        return weights / weights.mean()


def _misordered(predictions: Predictions, labels: Indices) -> Numbers:
    """Return each image's part of 1 minus the mean AUC of each class against the rest."""
    losses, (present, counts) = np.empty(len(labels)), np.unique(labels, return_counts=True)
    for label, count in zip(present, counts, strict=True):
        losses[labels == label] = (
            misordered(predictions[:, label], labels == label) * len(labels) / count / len(present)
        )
    return losses


def _centred(values: Numbers) -> Numbers:
    return (values - values.mean()).round(6)
