"""How often the expected accuracy's 95% interval holds the test accuracy, over many short fits on fresh splits.

Each run is appended to RESULTS as a line of JSON, and runs that are there already are not repeated.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from interval_tasks import DEVELOPMENT, KEPT_ASIDE, Case, write_split
from table import markdown

from avidity.inference import answer


def run(case: Case, seed: int, arguments: argparse.Namespace, folder: Path) -> dict:
    data, out = folder / f"{case.name}-{seed}.npz", folder / f"{case.name}-{seed}"
    groups = write_split(case, seed, arguments.shared, arguments.fashion, arguments.cifar100, data)
    options = ["--no-pretrained"] * (not case.pretrained) + ["--group", "source"] * (case.kind == "groups")
    command = ["-m", "avidity", "fit", data, "--out", out, "--time", case.seconds, "--seed", seed, "--json", *options]
    environment = os.environ | ({"PYTHONPATH": str(arguments.source)} if arguments.source else {})
    fit = subprocess.run([sys.executable, *map(str, command)], env=environment, capture_output=True, text=True)
    if fit.returncode:
        sys.exit(fit.stderr)
    summary, answers = json.loads(fit.stdout), answer(out, str(data), precision="auto")
    right = answers.predictions.argmax(1) == answers.labels
    count = len(np.unique(groups))
    variance = np.square(np.bincount(groups, right - right.mean())).sum() / len(right) ** 2 * count / (count - 1)
    return {
        "case": case.name,
        "seed": seed,
        "kind": case.kind,
        "pretrained": case.pretrained,
        "kept_aside": case in KEPT_ASIDE,
        "expected": round(summary["expected_accuracy"], 4),
        "interval": [round(end, 4) for end in summary["expected_accuracy_interval"]],
        "held_out_images": summary["held_out_images"],
        "test": round(float(right.mean()), 4),
        "test_error": round(float(variance**0.5), 4),
        "seconds": summary["seconds"],
    }


def holds(result: dict) -> bool:
    """The interval's half on the test figure's side, and the test figure's own 95% margin, add in quadrature."""
    gap = result["test"] - result["expected"]
    half = abs(result["interval"][gap > 0] - result["expected"])
    return abs(gap) <= np.hypot(half, 1.96 * result["test_error"])


def coverage_table(results: list[dict]) -> str:
    subsets = {"All": results}
    subsets |= {
        kind.capitalize(): [r for r in results if r["kind"] == kind]
        for kind in ("clean", "validation", "copies", "groups")
    }
    subsets["With pretrained networks"] = [one for one in results if one["pretrained"]]
    subsets["Tasks kept aside"] = [one for one in results if one["kept_aside"]]
    rows = []
    for name, subset in subsets.items():
        if subset:
            errors = 100 * np.array([one["expected"] - one["test"] for one in subset])
            width = 100 * np.median([np.ptp(one["interval"]) for one in subset])
            mean = f"{errors.mean():+.1f} ± {errors.std() / len(errors) ** 0.5:.1f}"
            counts = str(len(subset)), str(sum(map(holds, subset)))
            rows.append([name, *counts, mean, f"{abs(errors).mean():.1f}", f"{width:.1f}"])
    return markdown(["Runs", "Number", "Interval holds", "Mean error", "Mean absolute error", "Median width"], *rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--shared", type=Path, required=True, help="The folder that holds data/.")
    parser.add_argument("--fashion", type=Path, required=True, help="A folder of Fashion-MNIST's IDX files.")
    parser.add_argument("--cifar100", type=Path, required=True, help="An .npz of CIFAR-100's training images.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[5, 6])
    parser.add_argument("--only", nargs="+", default=[""], help="Parts of cases' names.")
    parser.add_argument("--development", action="store_true", help="Leave out the tasks that are kept aside.")
    parser.add_argument("--source", type=Path, help="Fit with the avidity in this folder, to compare.")
    parser.add_argument("--keep", type=Path, help="Keep the data and the runs in this folder.")
    arguments = parser.parse_args()

    arguments.results.touch()
    results = [json.loads(line) for line in arguments.results.read_text().splitlines()]
    for seed in arguments.seeds:
        for case in DEVELOPMENT if arguments.development else DEVELOPMENT + KEPT_ASIDE:
            is_done = any((one["case"], one["seed"]) == (case.name, seed) for one in results)
            if not is_done and any(part in case.name for part in arguments.only):
                with tempfile.TemporaryDirectory() as folder:
                    results.append(run(case, seed, arguments, arguments.keep or Path(folder)))
                with arguments.results.open("a") as file:
                    print(json.dumps(results[-1]), file=file)
    print(coverage_table(results))


if __name__ == "__main__":
    main()
