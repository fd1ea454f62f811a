"""Kills fit and resume with SIGKILL at random moments, and compares the finished run with one that was left alone."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from random import Random

from table import print_markdown

STRATEGIES = {
    "auto": "steps = 1500\nsearch.share = 0.5\ntraining.batch_size = 16\n",
    "immunes": 'steps = 1500\nstrategy = "immunes"\nimmunes.stem_width = 8\n',
    "si-enas": 'steps = 500\nstrategy = "si-enas"\nsearch.share = 0.7\nsi_enas = {width = 8, nodes = 3}\n',
}


def start(config: Path, run: Path) -> subprocess.Popen:
    """Returns once it has read the data. Until then it has written nothing."""
    arguments = ["resume", run] if (run / "run.json").exists() else ["fit", "digits", "--config", config, "--out", run]
    command = [sys.executable, "-m", "avidity", *map(str, arguments), "--device", "cpu"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    process.stderr.readline()
    return process


def finish(process: subprocess.Popen) -> None:
    if (said := process.communicate()[1]) and process.returncode > 0:
        sys.exit(said.decode())


def content(run: Path) -> tuple[dict[str, bytes], list[dict]]:
    lines = [json.loads(line) for line in (run / "journal.jsonl").read_text().splitlines()]
    files = {path.name: path.read_bytes() for path in [run / "model.json", *run.glob("weights/*")]}
    return files, [line | {"seconds": 0, "training_seconds": 0} for line in lines]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=17, help="for each strategy")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    rng, rows = Random(args.seed), []
    for strategy, settings in STRATEGIES.items():
        with tempfile.TemporaryDirectory() as scratch:
            (config := Path(scratch, "config.toml")).write_text(settings)
            finish(start(config, Path(scratch, "whole")))
            kills, runs = 0, []
            while kills < args.kills:
                runs.append(run := Path(scratch, str(len(runs))))
                while kills < args.kills and not (run / "summary.json").exists():
                    process = start(config, run)
                    time.sleep(rng.uniform(0.3, 3.5))
                    kills += process.poll() is None
                    process.kill()
                    finish(process)
                finish(start(config, run))
            equal = sum(content(run) == content(Path(scratch, "whole")) for run in runs)
        rows.append([strategy, str(kills), str(len(runs)), str(equal)])
    print_markdown(["Strategy", "Kills", "Runs", "Equal to the undisturbed run"], *rows)


if __name__ == "__main__":
    main()
