"""Fits tasks of numbers, grades and labels, and prints the test metrics beside the expected ones."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from fitting import run_json
from results import this_machine
from sklearn.metrics import cohen_kappa_score
from table import print_markdown, spread

CASES = {
    "lesions": ("lesions.csv", "regression", ["rmse", "interval_coverage"]),
    "severity": ("severity.csv", "ordinal", ["mae", "kappa"]),
    "severity-as-classes": ("severity.csv", "classification", ["mae", "kappa"]),
    "stresses": ("stresses.csv", "multilabel", ["mean_average_precision", "macro_f1"]),
    "angle": ("angle.npz", "regression", ["rmse", "interval_coverage"]),
    "count": ("count.npz", "regression", ["rmse", "interval_coverage"]),
}


def as_grades(confusion: list[list[int]]) -> dict[str, float]:
    """Return a classifier's metrics as an ordinal task would give them."""
    counts = np.array(confusion)
    labels, answers = np.indices(counts.shape).reshape(2, -1)
    kappa = cohen_kappa_score(labels, answers, weights="quadratic", sample_weight=counts.ravel())
    return {"mae": np.average(np.abs(labels - answers), weights=counts.ravel()), "kappa": kappa}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folders", type=Path, nargs="+", help="with the coffee tables, and with made_numbers.py's files"
    )
    parser.add_argument("--only", nargs="+", default=list(CASES), choices=list(CASES))
    parser.add_argument("--seconds", type=int, default=120)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--keep", type=Path, help="a folder to keep the runs in")
    args, rows = parser.parse_args(), []
    for name in args.only:
        file, task, keys = CASES[name]
        data, runs = next(folder / file for folder in args.folders if (folder / file).exists()), []
        for seed in args.seeds:
            with tempfile.TemporaryDirectory() as scratch:
                run, options = Path(args.keep or scratch, f"{name}-{seed}"), ["--time", args.seconds, "--seed", seed]
                summary = run_json("-m", "avidity", "fit", data, "--out", run, "--task", task, *options, "--json")
                result = run_json("-m", "avidity", "evaluate", run, data, "--json")
            runs.append(summary | result | (as_grades(result["confusion"]) if task == "classification" else {}))
        for key in keys:
            expected = "" if task == "classification" else spread(runs, f"expected_{key}", 1, 3)
            rows.append([name, key, spread(runs, key, 1, 3), expected, spread(runs, "seconds", 1, 0)])
    print(f"{this_machine('cpu')}; seeds {args.seeds}\n")
    print_markdown(["Task", "Metric", "Test", "Expected", "Seconds"], *rows)


if __name__ == "__main__":
    main()
