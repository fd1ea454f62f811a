"""All that depends on there being one class for each input: loss, link, calibration, metrics, strata and output."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from avidity.settings import Metric
from avidity.task.arrays import Indices, Label, Numbers, Predictions
from avidity.task.classification.calibration import Calibration, fit_calibration, log_losses
from avidity.task.classification.discriminant import Discriminants
from avidity.task.classification.estimate import Estimate
from avidity.task.classification.metrics import Metrics

_DECIMALS = 6


class Classification:
    """The target of a classification task. Labels are class numbers, and predictions are class probabilities."""

    def __init__(self, classes: Sequence[Label], counts: Indices | None = None, metric: Metric = "accuracy") -> None:
        """`counts` are the numbers of training images of each class. They are not needed for prediction."""
        self.classes, self.outputs, self.metric = tuple(classes), len(classes), metric
        self._counts = np.ones(len(classes), np.int64) if counts is None else counts
        # An epoch repeats the images of a rare class, which halves the imbalance on a logarithmic scale.
        self._repeats = np.sqrt(self._counts.max() / self._counts).astype(np.int64)
        self._shown = self._counts * self._repeats
        wanted = np.zeros(len(classes)) if metric == "balanced-accuracy" else np.log(self._counts)
        self._offsets, self._imbalance = _centred(wanted - np.log(self._shown)), _centred(np.log(self._counts))
        self.prior_calibration = Calibration(1.0, tuple(self._offsets.tolist()) if self._offsets.any() else ())
        """Bayes's rule, from the class shares that training saw to those that the metric assumes."""
        self.calibration_can_change_answers = bool(self._offsets.any() or self._imbalance.any())

    # Training

    def strata(self, labels: Indices) -> Indices:
        """Return the stratum of each image, which folds and samples keep in proportion."""
        return labels

    def epoch(self, rows: Indices, labels: Indices) -> Indices:
        """Return the rows that one epoch shows, given the labels of all images."""
        return rows.repeat(self._repeats[labels[rows]])

    def loss(self, outputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        """Return each image's training loss."""
        return F.cross_entropy(outputs, labels, label_smoothing=smoothing, reduction="none")

    def distillation_loss(self, outputs: Tensor, teachers_predictions: Tensor) -> Tensor:
        # A student with rotation labels has more outputs, of which the classes come first.
        return F.cross_entropy(outputs[:, : self.outputs], teachers_predictions)

    def link(self, outputs: Tensor) -> Tensor:
        """Turn a network's outputs into predictions."""
        return outputs.float().softmax(-1)

    def linear_heads(self, features: Tensor, labels: Tensor, folds: Tensor) -> Discriminants:
        """Return the closed-form linear models that are fitted to a frozen backbone's features."""
        return Discriminants(features, labels, folds, torch.from_numpy(np.log(self._shown / self._shown.sum())).float())

    # Calibration and scoring

    def calibrate(self, predictions: Predictions, labels: Indices) -> Calibration:
        """Fit a calibration to held-out predictions. It starts from Bayes's rule, which networks follow roughly."""
        return fit_calibration(predictions, labels, self._weights(labels), self._offsets, self._imbalance)

    def losses(self, predictions: Predictions, labels: Indices, calibration: Calibration | None = None) -> Numbers:
        """Return each image's smooth loss: half the Brier score, which is bounded like an error, or the NLL.

        Without a `calibration`, one is first fitted to these predictions.
        """
        calibration = calibration or self.calibrate(predictions, labels)
        if self.metric == "nll":
            return log_losses(predictions, labels, calibration)
        errors = calibration.apply(predictions).astype(np.float64)
        errors[np.arange(len(labels)), labels] -= 1
        return np.square(errors).sum(1) / 2 * self._weights(labels)

    def smooth_score(self, predictions: Predictions, labels: Indices) -> float:
        """Return a score from 0 to 1, which ranks networks on few images far more steadily than accuracy does."""
        return self.score_of_losses(self.losses(predictions, labels))

    def score_of_losses(self, losses: Numbers) -> float:
        return math.exp(-losses.mean()) if self.metric == "nll" else 1 - float(losses.mean())

    def score(self, predictions: Predictions, labels: Indices) -> float:
        """Return the metric itself, from 0 to 1. For nll it is the geometric mean of the right class's probability."""
        terms = self.score_terms(torch.from_numpy(predictions), torch.from_numpy(labels))
        return self.score_of_terms(terms.numpy(), labels)

    def score_terms(self, predictions: Tensor, labels: Tensor) -> Tensor:
        """Return what each image adds to `score`. Several networks' predictions may be stacked on a leading axis."""
        logs = self.prior_calibration.logs(predictions)
        if self.metric == "nll":
            return logs[..., torch.arange(len(labels), device=labels.device), labels]
        return self.is_right(logs, labels).float()

    def score_of_terms(self, terms: Numbers, labels: Indices) -> float:
        mean = float((terms * self._weights(labels)).mean())
        return math.exp(mean) if self.metric == "nll" else mean

    def decide(self, predictions: Any) -> Any:
        """Return the label that each prediction stands for, as an array or a tensor like `predictions`."""
        return predictions.argmax(-1)

    def is_right(self, predictions: Any, labels: Any) -> Any:
        """Return whether each image is predicted rightly. It takes arrays or tensors, and returns the same kind."""
        return self.decide(predictions) == labels

    def guesses(self, images: int) -> Predictions:
        """Return the predictions of a model that ignores its input."""
        return np.tile(self._counts / self._counts.sum(), (images, 1))

    def score_of_guessing(self, labels: Indices) -> float:
        """Return the smooth score of a model that ignores its input."""
        return self.smooth_score(self.guesses(len(labels)), labels)

    def gains_over_guessing(self, variants: Sequence[Predictions], labels: Indices) -> list[Numbers]:
        """Return each image's gain in log-likelihood under each variant. All take the first variant's temperature."""
        zeros = np.zeros(self.outputs)
        calibration = fit_calibration(variants[0], labels, np.ones(len(labels)), zeros, zeros)
        guessing = -np.log(np.bincount(labels)[labels] / len(labels))
        return [guessing - log_losses(predictions, labels, calibration) for predictions in variants]

    def estimate(self, predictions: Predictions, labels: Indices, *groups_and_options: Any, **options: Any) -> Estimate:
        """Return the accuracy to expect, from held-out predictions. The further arguments are Estimate.of's."""
        return Estimate.of(predictions.argmax(1), labels, *groups_and_options, **options)

    def metric_of(self, estimate: Estimate) -> float:
        """Return the measured accuracy, or the balanced accuracy if that is the metric."""
        return estimate.balanced_accuracy if self.metric == "balanced-accuracy" else estimate.measured_accuracy

    # Output

    def metrics(self, predictions: Predictions, labels: Indices) -> Metrics:
        return Metrics.of(predictions, labels, self.classes)

    def columns(self, with_probabilities: bool) -> list[str]:
        """Return the CSV header for `answers`."""
        return ["label", "confidence", *(f"p({label})" for label in self.classes if with_probabilities)]

    def answers(self, predictions: Predictions, with_probabilities: bool) -> Iterator[dict[str, Any]]:
        """Yield what `predict` prints for each image."""
        for best, row in zip(predictions.argmax(1), predictions.astype(float).round(_DECIMALS), strict=True):
            probabilities = {"probabilities": dict(zip(self.classes, row, strict=True))} if with_probabilities else {}
            yield {"label": self.classes[best], "confidence": row[best], **probabilities}

    def answer_beside_label(self, prediction: Predictions, label: int) -> dict[str, Any]:
        """Return what `out-of-fold` prints for one image."""
        confidence, of_label = (round(float(value), _DECIMALS) for value in (prediction.max(), prediction[label]))
        names = {"label": self.classes[label], "predicted": self.classes[prediction.argmax()]}
        return names | {"confidence": confidence, "label_probability": of_label}

    def _weights(self, labels: Indices) -> Numbers:
        weights = 1 / np.bincount(labels)[labels] if self.metric == "balanced-accuracy" else np.ones(len(labels))
        return weights / weights.mean()


def _centred(values: Numbers) -> Numbers:
    return (values - values.mean()).round(6)
