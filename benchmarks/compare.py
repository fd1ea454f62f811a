"""Runs avidity and the fixed-CNN baseline in turn on the same files, and prints the table.

Finished runs are stored, so the command can be stopped and started again. A baseline run is reused on the same
machine, and an avidity run on the same machine and source code. docs/benchmarks.md has the method.
"""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from fitting import run_avidity, run_json
from results import RESULTS, ResultStore, pack, this_code, this_machine
from table import print_tables


@dataclass(frozen=True)
class Case:
    task: str
    seconds: int
    baseline_flags: str = ""
    target: float | None = None
    """The least test accuracy. None: the baseline's, within noise."""
    baseline_factor: int = 1
    """How many times as long the baseline trains."""


CASES = (
    Case("fashion-mnist", 15, "--widths 16,32,64 --shift 0", 0.900),
    *(Case(task, 30, baseline_factor=2) for task in ("letters", "eurosat", "flowers", "cifar100-50")),
    *(Case(task, 60) for task in ("letters", "eurosat", "flowers", "breastmnist")),
    Case("fashion-mnist", 300, "--widths 24,48,96", 0.935),
)


def run_baseline(script: Path, data: Path, case: Case, seed: int, device: str, scratch: Path) -> dict[str, Any]:
    saved = scratch / "correct.npy"
    options = ["--seconds", case.seconds * case.baseline_factor, "--seed", seed, "--device", device, "--save", saved]
    result = run_json(script, data, *options, *case.baseline_flags.split())
    return {"accuracy": result["accuracy"], "epochs": result["epochs"], "correct": pack(np.load(saved))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds baselines/ and data/")
    parser.add_argument("--fashion-mnist", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--cifar100-50", type=Path, default=Path("cifar100-50.npz"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--only", nargs="+", metavar="TASK[:SECONDS]", help="such as flowers or fashion-mnist:15")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--results", type=Path, default=RESULTS)
    args = parser.parse_args()

    cases = [case for case in CASES if not args.only or {case.task, f"{case.task}:{case.seconds}"} & set(args.only)]
    files = {path.stem: path for path in args.shared.glob("data/*")} | {"fashion-mnist": args.fashion_mnist}
    files["cifar100-50"] = args.cifar100_50
    script = args.shared / "baselines" / "fixed_cnn.py"
    if missing := [case.task for case in cases if case.task not in files or not files[case.task].exists()]:
        parser.error(f"no data for {', '.join(missing)}")
    store, machine, (commit, source) = ResultStore(args.results), this_machine(args.device), this_code()

    def keys(case: Case, seed: int) -> tuple[dict[str, Any], dict[str, Any]]:
        common = {"machine": machine, "task": case.task, "seed": seed}
        theirs = {"tool": "baseline", "flags": case.baseline_flags, "seconds": case.seconds * case.baseline_factor}
        return {"tool": "avidity", "source": source, "seconds": case.seconds} | common, theirs | common

    for seed in args.seeds:
        for case in cases:
            (ours, theirs), data = keys(case, seed), files[case.task]
            with tempfile.TemporaryDirectory() as scratch:
                if not store.find(ours):
                    store.add(
                        ours
                        | {"commit": commit}
                        | run_avidity(data, Path(scratch) / "run", case.seconds, seed, args.device)
                    )
                if not store.find(theirs):
                    store.add(
                        theirs | {"commit": commit} | run_baseline(script, data, case, seed, args.device, Path(scratch))
                    )

    print(f"{machine}; seeds {', '.join(map(str, args.seeds))}\n")
    print_tables([(case.target, [tuple(map(store.find, keys(case, seed))) for seed in args.seeds]) for case in cases])


if __name__ == "__main__":
    main()
