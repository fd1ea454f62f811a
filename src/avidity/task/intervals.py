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
_FEWEST_RESAMPLES, _MOST_RESAMPLES = 20, 300
_MOST_WORK = 10_000_000
"""Between those bounds, the resamples times the size of the predictions stay within this."""
Z = 1.959964
"""The normal distribution's 97.5% point."""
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


def with_intervals(
    measure: Measure,
    scored: Scored,
    proxy: tuple[Scored, Indices] | None = None,
    supports: Mapping[str, float] | None = None,
) -> dict[str, Figure]:
    """Return each metric of the scored images.

    `proxy` is another model's predictions for more images, and the places of the scored images among those. It shows
    how easy the scored images were, and corrects for that as a control variate. `supports` has the number of
    images that a metric rests on, where that is fewer than all.
    """
    widest, places = proxy or (scored, np.arange(len(scored.labels)))
    groups = np.unique(widest.groups, return_inverse=True)[1]
    resamples = min(max(_MOST_WORK // widest.predictions.size, _FEWEST_RESAMPLES), _MOST_RESAMPLES)
    weights = np.random.default_rng(0).exponential(size=(groups.max() + 1, 1 + resamples))[groups]
    weights[:, 0] = 1
    found = measure(scored.predictions, scored.labels, weights[places])
    if proxy:
        on_all = measure(widest.predictions, widest.labels, weights)
        on_few = measure(widest.predictions[places], widest.labels[places], weights[places])
        found = {name: _corrected(values, on_few[name] - on_all[name]) for name, values in found.items()}
    sources = effective_groups(groups[places])
    counts = {name: min(max((supports or {}).get(name, sources), 2), sources) for name in found}
    return {name: _figure(name, values, counts[name]) for name, values in found.items()}


def wilson_interval(share: float, images: float) -> tuple[float, float]:
    pull = Z**2 / images
    centre = (share + pull / 2) / (1 + pull)
    half = (pull * share * (1 - share) + pull**2 / 4) ** 0.5 / (1 + pull)
    return float(np.clip(centre - half, 0, share)), float(np.clip(centre + half, share, 1))


def flattened(figures: Mapping[str, Figure], prefix: str = "") -> dict[str, Any]:
    """Return the figures as they are printed in JSON: a number under KEY, and a pair under KEY_interval."""
    pairs = (((name, own.value), (f"{name}_interval", own.interval)) for name, own in figures.items())
    return {prefix + key: value for pair in pairs for key, value in pair}


def _corrected(values: Numbers, luck: Numbers) -> Numbers:
    if not (np.isfinite(values + luck).all() and luck.var()):
        return values
    return values - np.clip(np.cov(values, luck)[0, 1] / luck.var(ddof=1), 0, 1) * luck


def _figure(name: str, values: Numbers, sources: float) -> Figure:
    """`values` are the metric itself and then its resamples. `sources` counts the independent images."""
    from scipy.special import stdtrit  # Slow to import, and `predict` does not need it.

    if not np.isfinite(values).all():
        return Figure(None, None)
    lowest, highest = (0.0, math.inf) if name in ERRORS else (_LOWEST.get(name, 0.0), 1.0)
    value = min(max(float(values[0]), lowest), highest)
    if sources < 1.5:
        return Figure(value, None)
    # This bootstrap's variance is too small by the factor under the root.
    error = float(values[1:].std(ddof=1)) * ((sources + 1) / (sources - 1)) ** 0.5
    half = float(stdtrit(max(sources - 1, 1), 0.975)) * error
    if name not in (*ERRORS, *_LOWEST):
        # Resampling shows nothing where there is no mistake, so then the images are counted.
        spread = value * (1 - value)
        return Figure(value, wilson_interval(value, spread * (Z / half) ** 2 if min(spread, half) > 1e-9 else sources))
    # The interval is symmetric in the logarithm of the distance from the best value, so it never passes that.
    best, sign = (0.0, 1) if name in ERRORS else (1.0, -1)
    if not (distance := abs(value - best)):
        return Figure(value, wilson_interval(1.0, sources) if name == "kappa" else (value, value))
    ends = [best + sign * distance * math.exp(side * min(half / distance, _WIDEST)) for side in (-1, 1)]
    low, high = np.clip(sorted(ends), lowest, highest).tolist()
    return Figure(value, (min(low, value), max(high, value)))
