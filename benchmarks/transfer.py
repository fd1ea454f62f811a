"""ImmuNES's secondary response (section IV-E): do a run's members keep their order on another task?

The members are retrained twice on the new task, so that a change of order can be told from the noise of training.
"""

import argparse
import json
import tempfile
from pathlib import Path

from fitting import run_json
from scipy.stats import spearmanr
from table import print_markdown


def accuracies(run: Path, data: str, device: str) -> tuple[dict[str, float], float]:
    """Each member's test accuracy, by its genome, and the ensemble's."""
    journal = [json.loads(line) for line in (run / "journal.jsonl").read_text().splitlines()]
    result = run_json("-m", "avidity", "evaluate", run, data, "--device", device, "--json")
    members = {json.dumps(journal[one["candidate"]]["genome"]): one["accuracy"] for one in result["members"]}
    return members, result["accuracy"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a finished run of immunes, random or ga")
    parser.add_argument("data", help="what it was fitted on")
    parser.add_argument("new_data")
    parser.add_argument("--steps", type=int, default=4000, help="for all members together")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()

    columns = [accuracies(args.run, args.data, args.device)]
    with tempfile.TemporaryDirectory() as scratch:
        for seed in (0, 1):
            out = Path(scratch, str(seed))
            options = ["--from", args.run, "--steps", args.steps, "--seed", seed, "--device", args.device, "--json"]
            run_json("-m", "avidity", "fit", args.new_data, "--out", out, *options)
            columns.append(accuracies(out, args.new_data, args.device))

    genomes = sorted(columns[0][0], key=columns[0][0].get, reverse=True)
    old, first, second = ([members[genome] for genome in genomes] for members, _ in columns)
    rows = [
        [str(rank), *(f"{100 * x:.1f}" for x in row)]
        for rank, row in enumerate(zip(old, first, second, strict=True), 1)
    ]
    rows.append(["Ensemble", *(f"{100 * ensemble:.1f}" for _, ensemble in columns)])
    print_markdown(["Member", "First task %", "New task %, seed 0", "New task %, seed 1"], *rows)
    across, between = [spearmanr(old, new).statistic for new in (first, second)], spearmanr(first, second).statistic
    print(f"Rank correlation across tasks: {across[0]:.2f} and {across[1]:.2f}. Between the seeds: {between:.2f}.")


if __name__ == "__main__":
    main()
