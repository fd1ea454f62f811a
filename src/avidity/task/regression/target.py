"""All that depends on there being numbers to predict: loss, link, scores, strata, metrics and output."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from avidity.settings import Metric
from avidity.task.arrays import Indices, Label, Labels, Numbers, Predictions
from avidity.task.estimate import Estimate
from avidity.task.intervals import Figure, Scored
from avidity.task.metrics import macro, mean, ratio
from avidity.task.regression.calibration import ValueCalibration, fit_calibration
from avidity.task.regression.scale import Scale
from avidity.task.ridge import Readout, Regress, Ridges, fitted_lines
from avidity.task.target import BaseCalibration, Target

_OUTPUT_SCALE = 0.25
"""Outputs are scaled down by this, since the learning rates suit logits, which are several times as large."""
_LOG_ERRORS = -7.0, 1.0
"""The bounds on the logarithm of the error that a network expects of itself, on the learning scale."""
_ERRORS_TO_AN_END = 2.06
"""A 90% interval reaches this many mean absolute errors to each side, if the errors are normal."""
_WEIGHT_OF_ERRORS = 0.25
"""The weight of learning the size of the error, relative to that of learning the value."""
_MOST_STRATA, _FEWEST_IN_A_STRATUM = 10, 20
_FEWEST_TO_CALIBRATE = 5
_DIGITS = 7


class Regression(Target):
    """Labels are the user's numbers. A network gives each column's value on its scale, and then its expected error.

    Predictions are in the user's units: all columns' values, then their intervals' lower ends, and then the upper ends.
    """

    kind, calibration_type, accuracy_name = "regression", ValueCalibration, "R²"
    metrics_offered = ("rmse", "r2", "mae")
    negligible_loss = 0.0001
    # These hide part of the image or blend it with another, which changes a count, and the probes do not test them.
    unsuited_traits: ClassVar[Mapping[str, Any]] = {"poses": False, "mixing": 0.0, "cutout": 0.0}

    def __init__(self, names: Sequence[Label], scales: Sequence[Scale], metric: Metric | None = None) -> None:
        super().__init__(names, metric)
        self.scales, self.outputs, self.width = tuple(scales), 2 * len(names), 3 * len(names)
        self._means, self._deviations = np.array([(own.mean, own.deviation) for own in scales]).reshape(-1, 2).T
        self._never_negative = tuple(own.is_never_negative for own in scales)
        self.prior_calibration = ValueCalibration(never_negative=self._never_negative)

    def saved_fields(self) -> dict[str, Any]:
        return {"scales": self.scales}

    # Training

    def strata(self, labels: Labels) -> Indices:
        """The strata are bands of the first column, with about as many images in each."""
        return _bands(labels[:, 0], 1.0)

    def bands_for_copies(self, labels: Labels) -> list[Indices]:
        return [_bands(labels[:, 0], first) for first in (1.0, 0.5)]

    def loss(self, outputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        values, expected_errors = self._values_and_errors(outputs)
        learned = self._encode(labels)
        of_values = F.huber_loss(values, learned, reduction="none", delta=0.1 if self.metric == "mae" else 1.0)
        of_errors = (expected_errors - (values - learned).abs().detach()).square()
        return (of_values + _WEIGHT_OF_ERRORS / 2 * of_errors).mean(1)

    def distillation_loss(self, outputs: Tensor, teachers_predictions: Tensor) -> Tensor:
        return self.loss(outputs, teachers_predictions[:, : len(self.names)], 0.0).mean()

    def link(self, outputs: Tensor) -> Tensor:
        values, errors = self._values_and_errors(outputs.float())
        learned = [values + side * _ERRORS_TO_AN_END * errors for side in (0, -1, 1)]
        return torch.stack([own.decode(part[..., at]) for part in learned for at, own in enumerate(self.scales)], -1)

    def linear_heads(self, features: Tensor, labels: Tensor, folds: Tensor) -> Ridges:
        return Ridges(features, folds, partial(_read_out, self._encode(labels), folds >= 0), self.link)

    # Calibration and scoring

    def calibrate(self, predictions: Predictions, labels: Labels) -> ValueCalibration:
        if len(labels) < _FEWEST_TO_CALIBRATE:
            return ValueCalibration(never_negative=self._never_negative)
        calibration = fit_calibration(predictions, self._without_outliers(labels), to_median=self.metric == "mae")
        return replace(calibration, never_negative=self._never_negative)

    def losses(self, predictions: Predictions, labels: Labels, calibration: BaseCalibration | None = None) -> Numbers:
        """Return half the squared or the absolute error, in standard deviations, so guessing loses about a half."""
        errors = self._errors((calibration or self.calibrate(predictions, labels)).apply(predictions), labels)
        return (np.abs(errors) if self.metric == "mae" else np.square(errors)).mean(1) / 2

    def credit(self, predictions: Predictions, labels: Labels) -> Numbers:
        return 1 - np.square(self._errors(predictions, labels)).mean(1)

    def guesses(self, images: int) -> Predictions:
        row = np.concatenate([self._means + side * self._deviations for side in (0, -1, 1)])
        return np.tile(row.astype(np.float32), (images, 1))

    def gains_over_guessing(self, variants: Sequence[Predictions], labels: Labels) -> list[Numbers]:
        """The likelihood is Laplace's, so that a few large errors do not decide."""
        calibration = self.calibrate(variants[0], labels)
        predictions = (self.guesses(len(labels)), *map(calibration.apply, variants))
        guessing, *errors = (np.abs(self._errors(own, labels)) for own in predictions)
        of_guessing, typical = guessing.mean(0) + 1e-6, errors[0].mean(0) + 1e-6
        return [(np.log(of_guessing / typical) + 1 - own / typical).mean(1) for own in errors]

    def estimate(self, scored: Scored, corrections: Numbers | float = 0.0, *, is_cross_validated: bool) -> Estimate:
        credit = self.credit(scored.predictions, scored.labels) + corrections
        return Estimate.of_columns(
            credit, scored._replace(predictions=self.decide(scored.predictions)), is_cross_validated
        )

    # Metrics

    def measure(self, predictions: Predictions, labels: Labels, weights: Numbers) -> dict[str, Numbers]:
        """With several columns, each metric is the mean of the columns' own, as in scikit-learn."""
        by_column = self._measure_columns(predictions, labels, weights)
        return {name: macro(values) for name, values in by_column.items()}

    def evaluate(self, scored: Scored) -> tuple[dict[str, Figure], dict[str, Any]]:
        found = self._measure_columns(scored.predictions, scored.labels, np.ones((len(scored.labels), 1)))
        table = [
            {"column": name}
            | {key: float(own[at, 0]) if np.isfinite(own[at, 0]) else None for key, own in found.items()}
            for at, name in enumerate(self.names)
        ]
        figures = self.figures(scored)
        # The model is compared with the mean of these images, since they need not be like the training images.
        own = scored._replace(predictions=self.decide(scored.predictions))
        at_chance = Estimate.of_columns(np.full(len(scored.labels), figures["r2"].value or 0.0), own, False).at_chance
        return figures, {"at_chance": at_chance, "columns": table}

    def member_metric(self, decisions: Labels, labels: Labels) -> dict[str, float]:
        return {"rmse": float(np.sqrt(np.square(decisions.astype(np.float64) - labels).mean(0)).mean())}

    # Output

    def decide(self, predictions: Predictions) -> Labels:
        return predictions[..., : len(self.names)]

    def columns(self, with_probabilities: bool) -> list[str]:
        keys = ["value", "low", "high"]
        return keys if len(self.names) == 1 else [f"{key}({name})" for key in keys for name in self.names]

    def answers(self, predictions: Predictions, with_probabilities: bool) -> Iterator[dict[str, Any]]:
        for row in predictions:
            parts = (dict(zip(self.names, map(_rounded, part), strict=True)) for part in np.split(row, 3))
            named = zip(("value", "low", "high"), parts, strict=True)
            yield {key: part[self.names[0]] if len(part) == 1 else part for key, part in named}

    def answer_beside_label(self, prediction: Predictions, label: Any) -> dict[str, Any]:
        keys = ["label"] if len(self.names) == 1 else [f"label({name})" for name in self.names]
        return dict(zip([*keys, *self.columns(False)], map(_rounded, [*label, *prediction]), strict=True))

    def label_text(self, label: Any) -> str:
        return ", ".join(f"{value:.4g}" if abs(value) < 1e4 else f"{value:,.0f}" for value in label)

    def mistakes(self, predictions: Predictions, labels: Labels) -> Numbers:
        """A mistake is a label outside its interval."""
        _, lows, highs = np.split(predictions, 3, 1)
        return (np.maximum(lows - labels, labels - highs).clip(min=0) / self._deviations).max(1)

    def export_metadata(self) -> dict[str, Any]:
        return {"outputs": self.columns(False)}

    def units(self) -> Tensor:
        # float32 cannot resolve less than about a millionth of a value.
        return torch.tensor(np.tile(self._deviations + np.abs(self._means) / 1000, 3), dtype=torch.float32)

    def _values_and_errors(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        values, log_errors = (outputs[..., : self.outputs] * _OUTPUT_SCALE).chunk(2, -1)
        return values, log_errors.clamp(*_LOG_ERRORS).exp()

    def _encode(self, labels: Tensor) -> Tensor:
        # Column by column, with plain numbers, because a CUDA graph cannot copy constants to the device.
        return torch.stack([scale.encode(labels[:, at]) for at, scale in enumerate(self.scales)], 1)

    def _without_outliers(self, labels: Labels) -> Numbers:
        ends = np.array([own.decode(torch.tensor(own.bounds, dtype=torch.float64)).tolist() for own in self.scales])
        return labels.astype(np.float64).clip(*ends.T)

    def _errors(self, predictions: Predictions, labels: Labels) -> Numbers:
        return (self.decide(predictions) - self._without_outliers(labels)) / self._deviations

    def _measure_columns(self, predictions: Predictions, labels: Labels, weights: Numbers) -> dict[str, Numbers]:
        values, lows, highs = (part.T for part in np.split(predictions, 3, 1))
        truth = labels.T.astype(np.float64)
        errors, centred = values - truth, truth - truth.mean(1, keepdims=True)
        squared, variance = mean(errors**2, weights), mean(centred**2, weights) - mean(centred, weights) ** 2
        found = {"rmse": np.sqrt(squared), "mae": mean(np.abs(errors), weights), "r2": 1 - ratio(squared, variance)}
        return found | {"interval_coverage": mean((lows <= truth) & (truth <= highs), weights)}


def _bands(values: Labels, first: float) -> Indices:
    """Number each value's band. All bands hold about as many, but the first holds that share of it."""
    count = min(max(len(values) // _FEWEST_IN_A_STRATUM, 1), _MOST_STRATA)
    edges = np.quantile(values, np.arange(first, count) / count) if len(values) else np.empty(0)
    return np.unique(np.searchsorted(edges, values), return_inverse=True)[1]


def _read_out(learned: Tensor, is_held_out: Tensor, regress: Regress) -> Readout:
    """Regress the values, and then the logarithms of their held-out errors, which tell hard images from easy ones."""
    scores, truth = regress(learned), learned[is_held_out]
    slopes, offsets = fitted_lines(scores, truth, 2.0)
    errors = (scores * slopes + offsets - truth).abs()
    log_errors = torch.full_like(learned, torch.nan)
    # The logarithm of a tiny error would be an outlier.
    log_errors[is_held_out] = (errors + errors.mean(0) / 4 + 1e-6).log()
    error_slopes, error_offsets = fitted_lines(regress(log_errors), log_errors[is_held_out], 1.0)
    weight, bias = torch.cat([slopes, error_slopes]).diag(), torch.cat([offsets, error_offsets])
    return Readout(torch.cat([learned, log_errors], 1), weight / _OUTPUT_SCALE, bias / _OUTPUT_SCALE)


def _rounded(value: float) -> float:
    return float(f"{value:.{_DIGITS}g}")
