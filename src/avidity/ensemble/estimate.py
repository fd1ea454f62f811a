"""What the answers for labelled images say of a model."""

from dataclasses import dataclass

import numpy as np

from avidity.data.folds import Indices, Mask, effective_groups
from avidity.ensemble.calibration import Numbers

_Z = 1.959964
"""The normal distribution's 97.5% point."""


@dataclass(frozen=True)
class Estimate:
    accuracy: float
    interval: tuple[float, float]
    """At 95%."""
    balanced_accuracy: float
    at_chance: bool
    images: int
    groups: int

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
        """Each image counts 1 if it was predicted rightly and 0 if not, plus its correction."""
        groups = np.arange(len(labels)) if groups is None else np.unique(groups, return_inverse=True)[1]
        credit, (present, counts) = (
            (predicted == labels) + np.float64(corrections),
            np.unique(labels, return_counts=True),
        )
        recall = np.bincount(labels, credit)[present] / counts
        # Answers that ignore the images recall each class as often as they name it, whatever the classes' sizes.
        named = np.bincount(predicted, minlength=present.max() + 1)[present] / len(labels)
        beyond_guessing, noise = (recall - named).sum(), (named * (1 - named) / counts).sum() ** 0.5
        # Where two images each trained the other's judge, a chance likeness between them counts twice.
        noise *= 2**0.5 if is_cross_validated else 1
        at_chance = bool(len(present) > 1 and beyond_guessing <= 2 * noise)
        accuracy, balanced = (float(np.clip(values.mean(), 0, 1)) for values in (credit, recall))
        return cls(
            accuracy, _interval(accuracy, credit, groups), balanced, at_chance, len(labels), int(groups.max()) + 1
        )


def regression_corrections(proxy_is_right: Mask, sample: Indices, is_right: Mask) -> Numbers:
    """Turns a proxy's score on all images into an estimate for a model that was scored on a `sample` of them only.

    This is the regression estimator of survey sampling, as a term for each image, so that its variance can be found.
    """
    proxy, own = proxy_is_right.astype(float), is_right.astype(float)
    centred = proxy[sample] - proxy[sample].mean()
    # With few mistakes to go by, the two are taken to err on the same images.
    slope = (centred @ own + 1) / (centred @ centred + 1)
    credit = own.mean() + slope * (proxy - proxy[sample].mean())
    credit[sample] += (own - credit[sample]) * len(proxy) / len(sample)
    return credit - proxy


def _interval(accuracy: float, credit: Numbers, groups: Indices) -> tuple[float, float]:
    """Wilson's, for as many independent images as would be as uncertain as these groups (Korn and Graubard, 1998)."""
    from scipy.special import stdtrit  # Slow to import, and `predict` does not need it.

    if not groups.max():
        return 0.0, 1.0
    sources, images = max(effective_groups(groups), 2), float(len(credit))
    variance = np.square(np.bincount(groups, credit - credit.mean())).sum() / images**2 * sources / (sources - 1)
    if variance and 0 < accuracy < 1:
        images = min(images, accuracy * (1 - accuracy) / variance * (_Z / stdtrit(sources - 1, 0.975)) ** 2)
    pull = _Z**2 / images
    centre = (accuracy + pull / 2) / (1 + pull)
    half = (pull * accuracy * (1 - accuracy) + pull**2 / 4) ** 0.5 / (1 + pull)
    return float(np.clip(centre - half, 0, accuracy)), float(np.clip(centre + half, accuracy, 1))


def recalls(predicted: Indices, labels: Indices) -> tuple[Indices, Indices, Numbers]:
    """The classes that are present, how many images each has, and the share of those that were recognised."""
    present, counts = np.unique(labels, return_counts=True)
    return present, counts, np.bincount(labels, predicted == labels)[present] / counts
