"""What every kind of target has: a loss, a link, a calibration, scores, strata, metrics and printed answers."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from avidity.settings import Metric, TaskKind
from avidity.task.arrays import Indices, Label, Labels, Numbers, Predictions
from avidity.task.estimate import Estimate
from avidity.task.intervals import Figure, Scored, with_intervals

DECIMALS = 6
"""Probabilities are printed with this many decimals."""


@dataclass(frozen=True)
class BaseCalibration(ABC):
    """Maps predictions to calibrated ones of the same shape. With its defaults it changes nothing."""

    temperature: float = 1.0
    """Above 1 it makes the predictions less sure."""
    offsets: tuple[float, ...] = ()
    thresholds: tuple[float, ...] = ()
    """They turn calibrated probabilities into answers. With none, the answer is the likeliest one."""

    @abstractmethod
    def __call__(self, predictions: Tensor) -> Tensor: ...

    def apply(self, predictions: Predictions) -> Predictions:
        return self(torch.from_numpy(predictions)).numpy()


class LinearHeads(Protocol):
    """Closed-form linear models on any columns of one matrix of frozen features."""

    def cross_validate(self, columns: Tensor, shrinkage: float) -> tuple[Tensor, Any]:
        """Return the held-out images' predictions, and what `fit` needs to scale its outputs in the same way."""

    def blend(self, predictions: Tensor) -> Tensor:
        """Return the predictions of the mean model, given several models' stacked predictions."""

    def fit(self, columns: Tensor, shrinkage: float, scale: Any, without: int | None) -> dict[str, Tensor]:
        """Return the tensors of a TransferNetwork's head, fitted to all images but those of one fold."""


class Target(ABC):
    """What is predicted. A network gives `outputs` values, which `link` turns into `width` predictions."""

    kind: ClassVar[TaskKind]
    metrics_offered: ClassVar[tuple[Metric, ...]]
    """What can be optimised. The first is the default."""
    calibration_type: ClassVar[type[BaseCalibration]]
    has_classes: ClassVar[bool] = False
    """Whether each image has exactly one of `names`."""
    accuracy_name: ClassVar[str] = "accuracy"
    """What the mean of `credit` is called."""
    negligible_loss: ClassVar[float] = 0.002
    """A gap in `losses` that is never reason to drop a network. It is worth about a fifth of a point of accuracy."""
    unsuited_traits: ClassVar[Mapping[str, Any]] = {}
    """Recipe traits that `auto` holds at these values, unless the user asks for them."""
    thresholds: tuple[float, ...] = ()
    calibration_can_change_answers = True
    prior_calibration: BaseCalibration
    """The calibration to use where no image is held out."""

    def __init__(self, names: Sequence[Label], metric: Metric | None) -> None:
        """`names` are those of the classes, the labels or the columns."""
        self.names, self.metric = tuple(names), metric or self.metrics_offered[0]
        self.outputs = self.width = len(names)
        self.prior_calibration = self.calibration_type()

    def with_thresholds(self, thresholds: tuple[float, ...]) -> Self:
        changed = copy.copy(self)
        changed.thresholds = thresholds
        return changed

    def saved_fields(self) -> dict[str, Any]:
        """Return what model.json must hold of this target, beside its kind, its names and its metric."""
        return {}

    # Training

    @abstractmethod
    def strata(self, labels: Labels) -> Indices:
        """Return the stratum of each image, which folds and samples keep in proportion."""

    def bands_for_copies(self, labels: Labels) -> list[Indices]:
        """Return ways to divide the images, such that near copies with similar labels share a part in one of them."""
        return [self.strata(labels)]

    def epoch(self, rows: Indices, labels: Labels) -> Indices:
        """Return the rows that one epoch shows, given the labels of all images."""
        return rows

    @abstractmethod
    def loss(self, outputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        """Return each image's training loss. A network with rotation labels has further outputs after the target's."""

    @abstractmethod
    def distillation_loss(self, outputs: Tensor, teachers_predictions: Tensor) -> Tensor: ...

    @abstractmethod
    def link(self, outputs: Tensor) -> Tensor:
        """Turn a network's outputs into predictions, which can be averaged over views and members."""

    @abstractmethod
    def linear_heads(self, features: Tensor, labels: Tensor, folds: Tensor) -> LinearHeads:
        """Return the models that are fitted to a frozen backbone's features. Negative folds are never held out."""

    # Calibration

    @abstractmethod
    def calibrate(self, predictions: Predictions, labels: Labels) -> BaseCalibration:
        """Fit a calibration to held-out predictions. It has no thresholds."""

    def fit_thresholds(self, calibrated: Predictions, labels: Labels) -> tuple[float, ...]:
        return ()

    def calibrate_with_thresholds(self, predictions: Predictions, labels: Labels) -> BaseCalibration:
        calibration = self.calibrate(predictions, labels)
        return replace(calibration, thresholds=self.fit_thresholds(calibration.apply(predictions), labels))

    def tempered(self, predictions: Predictions, temperature: float) -> Predictions:
        return self.calibration_type(temperature).apply(predictions)

    # Scoring

    @abstractmethod
    def losses(self, predictions: Predictions, labels: Labels, calibration: BaseCalibration | None = None) -> Numbers:
        """Return each image's smooth loss. Without a `calibration`, one is first fitted to these predictions."""

    def smooth_score(self, predictions: Predictions, labels: Labels) -> float:
        """Return a score from 0 to 1, which ranks networks on few images far more steadily than accuracy does."""
        return self.score_of_losses(self.losses(predictions, labels))

    def score_of_losses(self, losses: Numbers) -> float:
        return float(np.exp(-losses.mean())) if self.metric == "nll" else max(1 - float(losses.mean()), 0.0)

    def score(self, predictions: Predictions, labels: Labels) -> float:
        """Return the score of the papers' searches, from 0 to 1. For a classifier it is the metric itself."""
        return self.score_of_terms(self.score_terms(predictions, labels), labels)

    def score_terms(self, predictions: Predictions, labels: Labels) -> Numbers:
        """Return what each image adds to `score`."""
        return 1 - self.losses(predictions, labels, self.prior_calibration)

    def score_of_terms(self, terms: Numbers, labels: Labels) -> float:
        return self.score_of_losses(1 - terms)

    @abstractmethod
    def credit(self, predictions: Predictions, labels: Labels) -> Numbers:
        """Return what each image adds to the accuracy. It is 1 for a perfect answer."""

    def accuracy(self, predictions: Predictions, labels: Labels) -> float:
        return max(float(self.credit(predictions, labels).mean()), 0.0)

    @abstractmethod
    def guesses(self, images: int) -> Predictions:
        """Return the predictions of a model that ignores its input."""

    def score_of_guessing(self, labels: Labels) -> float:
        """Return the smooth score of a model that ignores its input."""
        return self.smooth_score(self.guesses(len(labels)), labels)

    @abstractmethod
    def gains_over_guessing(self, variants: Sequence[Predictions], labels: Labels) -> list[Numbers]:
        """Return each image's gain in log-likelihood under each variant. All take the first variant's calibration."""

    @abstractmethod
    def estimate(self, scored: Scored, corrections: Numbers | float = 0.0, *, is_cross_validated: bool) -> Estimate:
        """Return the accuracy to expect, from held-out predictions. `corrections` are added to the images' credit."""

    def metric_of(self, estimate: Estimate) -> float:
        """Return the measured figure that is nearest to the metric."""
        return estimate.measured_accuracy

    # Metrics

    @abstractmethod
    def measure(self, predictions: Predictions, labels: Labels, weights: Numbers) -> dict[str, Numbers]:
        """Return the metrics that `fit` expects, for each weighting of the images."""

    def figures(self, scored: Scored, proxy: tuple[Scored, Indices] | None = None) -> dict[str, Figure]:
        return with_intervals(self.measure, scored, proxy, self.supports(scored.labels))

    def supports(self, labels: Labels) -> dict[str, float]:
        """Return how many images a metric rests on, for those metrics that a rare class decides."""
        return {}

    @abstractmethod
    def evaluate(self, scored: Scored) -> tuple[dict[str, Figure], dict[str, Any]]:
        """Return what `evaluate` prints: the metrics, and the other fields, such as a table of the classes."""

    @abstractmethod
    def member_metric(self, decisions: Labels, labels: Labels) -> dict[str, float]:
        """Return the one figure that `evaluate` gives for a member."""

    # Output

    @abstractmethod
    def decide(self, predictions: Predictions) -> Labels:
        """Return the answer that each prediction stands for, in the form of a label. Leading axes are kept."""

    @abstractmethod
    def columns(self, with_probabilities: bool) -> list[str]:
        """Return the CSV header for `answers`."""

    @abstractmethod
    def answers(self, predictions: Predictions, with_probabilities: bool) -> Iterator[dict[str, Any]]:
        """Yield what `predict` prints for each image."""

    @abstractmethod
    def answer_beside_label(self, prediction: Predictions, label: Any) -> dict[str, Any]:
        """Return what `out-of-fold` prints for one image."""

    @abstractmethod
    def label_text(self, label: Any) -> str:
        """Return one image's label, or an answer from `decide`, in the user's words."""

    @abstractmethod
    def mistakes(self, predictions: Predictions, labels: Labels) -> Numbers:
        """Return how glaring each image's mistake is. It is 0 for an image without one."""

    def export_metadata(self) -> dict[str, Any]:
        """Return what the reader of an exported model needs, to turn its output into answers."""
        return {"thresholds": self.thresholds} if self.thresholds else {}

    def units(self) -> Tensor:
        """Return the typical size of each prediction, by which differences between two models are judged."""
        return torch.ones(self.width)
