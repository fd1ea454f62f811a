"""Runs `avidity fit` as a user would, and measures it from outside."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from results import Result

_KEPT = (
    "expected_accuracy",
    "expected_accuracy_interval",
    "members",
    "candidates",
    "generations",
    "latency_ms",
    "race",
)


def run_json(*command: object) -> Result:
    return json.loads(subprocess.check_output([sys.executable, *map(str, command)]))


def run_avidity(
    data: Path, run: Path, seconds: int, seed: int, device: str, *options: object, source: Path | None = None
) -> Result:
    """`source` is a folder with another version of avidity to fit with. This version measures the run."""
    environment = os.environ | ({"PYTHONPATH": str(source)} if source else {})
    arguments = [data, "--out", run, "--time", seconds, "--seed", seed, "--device", device, "--json", *options]
    started = time.monotonic()
    with subprocess.Popen(
        [sys.executable, "-m", "avidity", "fit", *map(str, arguments)], stdout=subprocess.PIPE, env=environment
    ) as fit:
        _, status, usage = os.wait4(fit.pid, 0)
        wall = time.monotonic() - started
        if status:
            sys.exit(f"avidity fit failed on {data}")
        summary = json.load(fit.stdout)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    measured = run_json(Path(__file__).with_name("measure.py"), run, data, device)
    return {"wall_seconds": round(wall, 2), "peak_bytes": peak} | {key: summary.get(key) for key in _KEPT} | measured
