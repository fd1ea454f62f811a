"""Gives metrics their 95% intervals, by a Bayesian bootstrap over groups of images (Rubin, 1981)."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from avidity.task.arrays import Indices, Labels, Numbers, Predictions, effective_groups

Measure = Callable[[Predictions, Labels, Numbers], dict[str, Numbers]]
"""Maps predictions, labels and weights of the shape (images, weightings) to each metric's value for each weighting."""

ERRORS = ("rmse", "mae", "nll", "ece")
"""The metrics that are best at 0. All others are best at 1."""
_LOWEST = {"r2": -math.inf, "kappa": -1.0}
_RESAMPLES = 20, 300, 10_000_000
"""The fewest and the most resamples. Between them, as many as keep resamples times predictions within the third."""
_WIDEST = 5.0
"""The largest half-width of an interval, as a natural logarithm of the distance from the best value."""


class Scored(NamedTuple):
    """Predictions for some images, with those images' labels and groups."""

    predictions: Predictions
    labels: Labels
    groups: Indices


@dataclass(frozen=True)
class Figure:
    """The value of a metric with its 95% interval. Either is None where the images cannot give it."""

    value: float | None
    interval: tuple[float, float] | None


def with_intervals(measure: Measure, scored: Scored, proxy: tuple[Scored, Indices] | None = None) -> dict[str, Figure]:
    """Return each metric of the scored images.

    `proxy` is another model's predictions for more images, and the places of the scored images among those. It shows
    how easy the scored images were, and corrects for that as a control variate.
    """
    widest, places = proxy or (scored, np.arange(len(scored.labels)))
    groups = np.unique(widest.groups, return_inverse=True)[1]
    fewest, most, work = _RESAMPLES
    resamples = min(max(work // widest.predictions.size, fewest), most)
    weights = np.random.default_rng(0).exponential(size=(groups.max() + 1, 1 + resamples))[groups]
    weights[:, 0] = 1
    found = measure(scored.predictions, scored.labels, weights[places])
    if proxy:
        on_all = measure(widest.predictions, widest.labels, weights)
        on_few = measure(widest.predictions[places], widest.labels[places], weights[places])
        found = {name: _corrected(values, on_few[name] - on_all[name]) for name, values in found.items()}
    return {name: _figure(name, values, effective_groups(groups[places])) for name, values in found.items()}


def flattened(figures: Mapping[str, Figure], prefix: str = "") -> dict[str, Any]:
    """Return the figures as they are printed in JSON: a number under KEY, and a pair under KEY_interval."""
    pairs = (((name, own.value), (f"{name}_interval", own.interval)) for name, own in figures.items())
    return {prefix + key: value for pair in pairs for key, value in pair}


def _corrected(values: Numbers, luck: Numbers) -> Numbers:
    if not (np.isfinite(values + luck).all() and luck.var()):
        return values
    return values - np.clip(np.cov(values, luck)[0, 1] / luck.var(ddof=1), 0, 1) * luck


def _figure(name: str, values: Numbers, sources: float) -> Figure:
    """The interval is symmetric in the logarithm of the distance from the best value, so it never passes that."""
    from scipy.special import stdtrit  # Slow to import, and `predict` does not need it.

    if not np.isfinite(values).all():
        return Figure(None, None)
    lowest, highest = (0.0, math.inf) if name in ERRORS else (_LOWEST.get(name, 0.0), 1.0)
    value = min(max(float(values[0]), lowest), highest)
    if sources < 1.5:
        return Figure(value, None)
    best, sign = (0.0, 1) if name in ERRORS else (1.0, -1)
    if (distance := abs(value - best)) < 1e-9 * (name not in ERRORS) or not distance:
        # Resampling shows nothing where there is no mistake, so the rule of three gives the bound.
        ends = [best, best + sign * 3 / sources]
    else:
        # This bootstrap's variance is too small by the factor under the root.
        error = values[1:].std(ddof=1) * ((sources + 1) / (sources - 1)) ** 0.5
        half = min(stdtrit(max(sources - 1, 1), 0.975) * error / distance, _WIDEST)
        ends = [best + sign * distance * math.exp(side) for side in (-half, half)]
    low, high = np.clip(sorted(ends), lowest, highest).tolist()
    return Figure(value, (min(low, value), max(high, value)))
