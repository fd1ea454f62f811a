"""What sets grades apart from other classes: a near miss costs less than a far one."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from avidity.settings import Metric
from avidity.task.arrays import Indices, Label, Labels, Numbers, Predictions
from avidity.task.classification.target import Classification
from avidity.task.metrics import mean, ratio
from avidity.task.numbers import numbers_in
from avidity.task.ridge import Readout, Regress, Ridges
from avidity.task.target import DECIMALS, BaseCalibration, LinearHeads

_WEIGHT_OF_DISTANCE = 1.0
"""The weight of the ranked probability score in the training loss, beside the cross-entropy."""
_CONTRASTS = 3
"""A linear head regresses the first so many powers of the grade's rank. The higher ones let it bend the scale."""
_LEAST_VARIANCE = 0.01


class Ordinal(Classification):
    """A classifier whose classes are in rising order."""

    kind = "ordinal"
    metrics_offered = ("mae", "kappa", *Classification.metrics_offered)
    # A blend of two images need not have a grade between theirs.
    unsuited_traits: ClassVar[Mapping[str, Any]] = {"mixing": 0.0, "cutout": 0.0}

    def __init__(self, names: Sequence[Label], counts: Indices | None = None, metric: Metric | None = None) -> None:
        super().__init__(names, counts, metric)
        self._ranks, self._is_by_distance = np.arange(len(names)), self.metric in ("mae", "kappa")
        self.calibration_can_change_answers = True
        numbers = numbers_in(names)
        self.grades = np.array([numbers[name] for name in names] if len(numbers) == len(names) else self._ranks, float)
        """The number that each grade stands for: its own or, for words, its place from 0 on."""

    def loss(self, outputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        below = outputs[:, : self.outputs].softmax(1).cumsum(1)
        truly_below = torch.arange(self.outputs, device=labels.device) >= labels[:, None]
        distances = (below - truly_below.float()).square().sum(1)
        # Smoothing spreads a label over all grades, the far ones too, so there is less of it.
        return super().loss(outputs, labels, smoothing / 4) + _WEIGHT_OF_DISTANCE * distances

    def linear_heads(self, features: Tensor, labels: Tensor, folds: Tensor) -> LinearHeads:
        return Ridges(features, folds, partial(_read_out, labels, folds >= 0, self._log_priors()), self.link)

    def losses(self, predictions: Predictions, labels: Labels, calibration: BaseCalibration | None = None) -> Numbers:
        """Return the ranked probability score (Epstein, 1969), scaled so that guessing loses about a half."""
        if not self._is_by_distance:
            return super().losses(predictions, labels, calibration)
        below = (calibration or self.calibrate(predictions, labels)).apply(predictions).cumsum(1, np.float64)
        usual = self.guesses(1)[0].cumsum()
        return np.square(below - (self._ranks >= labels[:, None])).sum(1) / (2 * usual @ (1 - usual))

    def decide(self, predictions: Predictions) -> Labels:
        """The median grade has the least absolute error, and the nearest to the mean has the least squared error."""
        if self.metric == "mae":
            return (predictions.cumsum(-1)[..., :-1] < 0.5).sum(-1)
        return (
            np.rint(predictions @ self._ranks).astype(np.int64)
            if self.metric == "kappa"
            else super().decide(predictions)
        )

    def measure(self, predictions: Predictions, labels: Labels, weights: Numbers) -> dict[str, Numbers]:
        """Here kappa has quadratic weights."""
        answers = self.decide(predictions)
        by_chance = mean(answers**2 + labels**2, weights) - 2 * mean(answers, weights) * mean(labels, weights)
        kappa = 1 - ratio(mean((answers - labels) ** 2, weights), by_chance.round(12))
        distances = np.abs(self.grades[answers] - self.grades[labels])
        return {"mae": mean(distances, weights)} | super().measure(predictions, labels, weights) | {"kappa": kappa}

    def columns(self, with_probabilities: bool) -> list[str]:
        label, confidence, *probabilities = super().columns(with_probabilities)
        return [label, confidence, "expected", *probabilities]

    def answers(self, predictions: Predictions, with_probabilities: bool) -> Iterator[dict[str, Any]]:
        expected = (predictions @ self.grades).round(DECIMALS)
        for answer, grade in zip(super().answers(predictions, with_probabilities), expected, strict=True):
            yield {"label": answer["label"], "confidence": answer["confidence"], "expected": grade} | answer

    def mistakes(self, predictions: Predictions, labels: Labels) -> Numbers:
        return np.abs(predictions @ self._ranks - labels) * (self.decide(predictions) != labels)

    def export_metadata(self) -> dict[str, Any]:
        rules = {"mae": "median", "kappa": "nearest to the mean"}
        return super().export_metadata() | {"answer": rules.get(self.metric, "likeliest")}


def _read_out(labels: Tensor, is_held_out: Tensor, log_priors: Tensor, regress: Regress) -> Readout:
    """Regress a few smooth functions of the grade, and fit a discriminant to their held-out scores."""
    count, priors = len(log_priors), log_priors.exp()
    powers = torch.linspace(-1, 1, count)[:, None] ** torch.arange(min(_CONTRASTS + 1, count))
    contrasts = torch.linalg.qr(powers * priors[:, None].sqrt()).Q[:, 1:] / priors[:, None].sqrt()
    responses = contrasts[labels]
    scores, members = regress(responses), F.one_hot(labels[is_held_out], count).float()
    # Each grade's mean score starts from where a line would put it, which matters for a grade with few images.
    truth = responses[is_held_out]
    on_a_line = contrasts * ((scores * truth).sum(0) / truth.square().sum(0).clamp(min=1e-6)).clamp(min=0)
    means = (members.T @ scores + 5 * on_a_line) / (members.sum(0)[:, None] + 5)
    apart = scores - members @ means
    within = apart.T @ apart / len(apart) + _LEAST_VARIANCE * torch.eye(apart.shape[1])
    weight = torch.linalg.solve(within, means.T).T
    return Readout(responses, weight, log_priors - (weight * means).sum(1) / 2)
