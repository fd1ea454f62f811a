"""Estimates a model's accuracy on new images from its held-out answers. docs/accuracy.md explains the method."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from avidity.task.arrays import Indices, Numbers, effective_groups
from avidity.task.intervals import Figure, Scored, Z, wilson_interval

_CROSS_VALIDATION_VARIANCE = 0.75
"""The share that cross-validation adds to the variance of an accuracy at chance level."""
_GAIN_BY_TRAINING = 0.2
"""The log-odds that an ensemble gains as the logarithm of its training grows by 1."""
_GAIN_ERROR = 0.4
"""The relative standard error of that gain."""
_UNSCORED_GAIN = 0.1
"""The standard deviation, in log-odds, of what a delivered model gains over the networks that were scored for it."""
_MOST_TRAINING = 4.0
"""The ratio of training up to which the gain was measured."""
_LARGEST_SMALL_GROUP = 10
"""Where no mistake shows how alike a group's images are, up to this many of them count as one."""
_VARIANCE_FOR_A_LEAD = 0.5
"""The variance that an ensemble's measured lead over a member may add, as a share of the member's."""


@dataclass(frozen=True)
class Estimate:
    """The accuracy to expect on new images, and what it rests on. For numbers and labels, R² takes accuracy's place."""

    accuracy: float
    interval: tuple[float, float]
    """The accuracy's 95% interval."""
    balanced_accuracy: float
    at_chance: bool
    images: int
    groups: int
    measured_accuracy: float
    """The accuracy on the held-out images, before any allowance for more training."""
    kappa: float
    """Cohen's kappa, which is 0 for guessing and 1 for no mistakes."""
    figures: Mapping[str, Figure] = field(default_factory=dict)
    """The target's other metrics on the held-out images. They get no allowance for more training."""

    @classmethod
    def of(
        cls,
        predicted: Indices,
        labels: Indices,
        groups: Indices | None = None,
        corrections: Numbers | float = 0.0,
        *,
        is_cross_validated: bool = False,
    ) -> "Estimate":
        """Return the estimate from held-out answers. An image counts 1 if it is right, else 0, plus its correction."""
        groups = np.arange(len(labels)) if groups is None else np.unique(groups, return_inverse=True)[1]
        credit = (predicted == labels).astype(float) + corrections
        present, counts = np.unique(labels, return_counts=True)
        recall = np.bincount(labels, credit)[present] / counts
        # Answers that ignore the images recall each class as often as they name it, whatever the classes' sizes.
        named = np.bincount(predicted, minlength=present.max() + 1)[present] / len(labels)
        beyond_guessing, noise = (recall - named).sum(), (named * (1 - named) / counts).sum() ** 0.5
        # In cross-validation two images each help to predict the other, so a chance likeness between them counts twice.
        noise *= 2**0.5 if is_cross_validated else 1
        at_chance = bool(len(present) > 1 and beyond_guessing <= 2 * noise)

        accuracy, balanced = (float(np.clip(values.mean(), 0, 1)) for values in (credit, recall))
        guessing = float(named @ counts) / len(labels)
        kappa = max(accuracy - guessing, 0) / (1 - guessing) if guessing < 1 else 0.0
        inflation = 1 + _CROSS_VALIDATION_VARIANCE * (1 - kappa) * is_cross_validated
        interval = _interval(accuracy, credit, groups, inflation)
        return cls(accuracy, interval, balanced, at_chance, len(labels), int(groups.max()) + 1, accuracy, kappa)

    @classmethod
    def of_columns(cls, credit: Numbers, scored: Scored, is_cross_validated: bool) -> "Estimate":
        """Return the estimate for predictions of numbers or labels. The mean of `credit` is their R²."""
        groups = np.unique(scored.groups, return_inverse=True)[1]
        explained, error = float(np.clip(credit.mean(), 0, 1)), Z * _variance(credit, groups) ** 0.5
        # A rank correlation shows learning more surely than R² does, which a few large values decide.
        leads = [_correlation_in_errors(*own) for own in zip(scored.predictions.T, scored.labels.T, strict=True)]
        needed = (4 + 2 * math.log(len(leads))) ** 0.5 * (2**0.5 if is_cross_validated else 1)
        at_chance, interval = (
            not explained or max(leads) <= needed,
            (max(explained - error, 0), min(explained + error, 1)),
        )
        return cls(explained, interval, explained, at_chance, len(credit), int(groups.max()) + 1, explained, 0.0)

    def with_more_training(self, ratio: float, share: float) -> "Estimate":
        """Raise the estimate where `share` of the ensemble had `ratio` times the scored networks' training."""
        gain = _GAIN_BY_TRAINING * self.kappa * share * math.log(min(max(ratio, 1), _MOST_TRAINING))
        if self.at_chance or self.accuracy == 1:
            return self
        from scipy.special import expit, logit  # Slow to import, and `predict` does not need it.

        centre = logit(self.accuracy)
        below, above = np.hypot(logit(self.interval) - centre, Z * _GAIN_ERROR * gain)
        # Finishing a schedule, or a fifth more images, gains much on some tasks and seldom loses.
        ends = centre - below, centre + math.hypot(above, Z * _UNSCORED_GAIN)
        accuracy, low, high, balanced = expit(gain + np.array([centre, *ends, logit(self.balanced_accuracy)])).tolist()
        return replace(self, accuracy=accuracy, interval=(low, high), balanced_accuracy=balanced)


def regression_corrections(proxy_credit: Numbers, sample: Indices, own_credit: Numbers) -> Numbers:
    """Turns a proxy's score on all images into an estimate for a model that was scored on a `sample` of them only.

    This is the regression estimator of survey sampling, as a term for each image, so that its variance can be found.
    """
    proxy, own = proxy_credit.astype(float), own_credit.astype(float)
    centred = proxy[sample] - proxy[sample].mean()
    # With few mistakes to go by, the two are taken to err on the same images.
    slope = (centred @ own + 1) / (centred @ centred + 1)
    credit = own.mean() + slope * (proxy - proxy[sample].mean())
    credit[sample] += (own - credit[sample]) * len(proxy) / len(sample)
    return credit - proxy


def shrunken(corrections: Numbers, proxy_credit: Numbers, groups: Indices) -> Numbers:
    """Scale noisy corrections down, since an ensemble is seldom far from a member that is good enough to be in it."""
    noise = _variance(corrections, groups)
    allowed = _VARIANCE_FOR_A_LEAD * _variance(proxy_credit, groups)
    return corrections * (allowed / noise) ** 0.5 if noise > allowed else corrections


def _correlation_in_errors(predictions: Numbers, labels: Numbers) -> float:
    """Return the rank correlation, in standard errors of that of unrelated values. Unknown labels are left out."""
    pair = predictions[np.isfinite(labels)], labels[np.isfinite(labels)]
    ranks = [np.searchsorted(np.sort(own), own) + np.searchsorted(np.sort(own), own, "right") for own in pair]
    if len(ranks[0]) < 3 or not all(map(np.ptp, ranks)):
        return 0.0
    return float(np.corrcoef(ranks)[0, 1] * (len(ranks[0]) - 1) ** 0.5)


def _variance(values: Numbers, groups: Indices) -> float:
    """Return the variance of the values' mean, where whole groups are sampled."""
    sources = max(effective_groups(groups), 2)
    by_group = np.bincount(groups, values - values.mean())
    return float(np.square(by_group).sum()) / len(values) ** 2 * sources / (sources - 1)


def _interval(accuracy: float, credit: Numbers, groups: Indices, inflation: float) -> tuple[float, float]:
    """Return Wilson's interval for the effective number of independent images (Korn and Graubard, 1998)."""
    from scipy.special import stdtrit

    if not groups.max():
        return 0.0, 1.0
    images, variance = len(credit) / inflation, _variance(credit, groups)
    if 0 < accuracy < 1:
        student = stdtrit(max(effective_groups(groups) - 1, 1), 0.975)
        # Large groups already vary by far more than cross-validation adds.
        variance *= 1 + (inflation - 1) * effective_groups(groups) / len(credit)
        images = min(images, accuracy * (1 - accuracy) / max(variance, 1e-12) * (Z / student) ** 2)
    else:
        # Without a mistake nothing shows how alike a group's images are. Those of a small one count as one.
        images = min(images, max(effective_groups(groups), len(credit) / _LARGEST_SMALL_GROUP))
    return wilson_interval(accuracy, images)
