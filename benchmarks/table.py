"""Stored results as Markdown tables."""

from collections.abc import Sequence

import numpy as np
from results import Result, unpack
from scipy.stats import bootstrap

Pairs = Sequence[tuple[Result, Result]]
"""Avidity's and the baseline's run, for each seed."""


def paired_interval(pairs: Pairs) -> tuple[float, float]:
    """The 95% bootstrap interval of the gain in accuracy, each image's correctness averaged over the seeds."""
    gains = np.mean([unpack(ours["correct"]).astype(float) - unpack(theirs["correct"]) for ours, theirs in pairs], 0)
    interval = bootstrap([gains], np.mean, method="percentile", n_resamples=4000, batch=200, rng=0).confidence_interval
    return float(interval.low), float(interval.high)


def print_markdown(header: Sequence[str], *rows: Sequence[str]) -> None:
    print(markdown(header, *rows), end="\n\n")


def markdown(header: Sequence[str], *rows: Sequence[str]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def spread(runs: Sequence[Result], key: str, scale: float, decimals: int) -> str:
    """The mean, and the range where the seeds differ."""
    values = [scale * run[key] for run in runs]
    mean, low, high = (f"{value:.{decimals}f}" for value in (np.mean(values), min(values), max(values)))
    return mean if low == high else f"{mean} ({low}-{high})"
