"""Prints stored results as Markdown tables."""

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


def print_tables(cases: Sequence[tuple[float | None, Pairs]]) -> None:
    accuracy = [["Task", "Time", "avidity %", "Baseline %", "Gain, 95% interval", "Target", "Expected %", "ECE"]]
    speed = [["Task", "Time", "Wall s", "Peak GB", "Candidates", "Members", "Training GFLOP/s", "Matmul GFLOP/s"]]
    for target, pairs in cases:
        (ours, theirs), (low, high) = zip(*pairs, strict=True), paired_interval(pairs)
        name = [ours[0]["task"], f"{ours[0]['seconds']} s"]
        met = high >= 0 if target is None else np.mean([run["accuracy"] for run in ours]) >= target
        verdict = f"{'baseline' if target is None else f'{target:.1%}'}: {'met' if met else 'MISSED'}"
        bounds = 100 * np.mean([run["expected_accuracy_interval"] for run in ours], 0)
        expected = f"{100 * np.mean([run['expected_accuracy'] for run in ours]):.1f} [{bounds[0]:.1f}, {bounds[1]:.1f}]"
        scores = [spread(runs, "accuracy", 100, 1) for runs in (ours, theirs)]
        gain = f"{100 * low:+.1f} to {100 * high:+.1f}"
        accuracy.append([*name, *scores, gain, verdict, expected, f"{np.mean([run['ece'] for run in ours]):.3f}"])
        columns = [("wall_seconds", 1, 1), ("peak_bytes", 1e-9, 2), ("candidates", 1, 0), ("members", 1, 0)]
        columns += [("training_gflops", 1, 0), ("matmul_gflops", 1, 0)]
        speed.append([*name, *(spread(ours, *column) for column in columns)])
    print_markdown(*accuracy)
    print_markdown(*speed)


def print_markdown(header: Sequence[str], *rows: Sequence[str]) -> None:
    print("\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)), end="\n\n")


def spread(runs: Sequence[Result], key: str, scale: float, decimals: int) -> str:
    """The mean, and the range where the seeds differ."""
    values = [scale * run[key] for run in runs]
    mean, low, high = (f"{value:.{decimals}f}" for value in (np.mean(values), min(values), max(values)))
    return mean if low == high else f"{mean} ({low}-{high})"
