"""Times the same candidates on workers and in one process, and the driver's own cost for each."""

import argparse
import tempfile
import time
from dataclasses import replace
from math import inf
from pathlib import Path
from random import Random

import torch
from results import this_machine
from table import print_markdown

from avidity.allocator import keep_freed_memory
from avidity.data.training_set import read_training_set
from avidity.runs.folder import RunFolder
from avidity.search.order import Order
from avidity.search.rounds import Round
from avidity.search.sizing import task_of
from avidity.search.trials import Trials
from avidity.settings import Settings
from avidity.spaces.macro import decode
from avidity.spaces.operators import Size, founder
from avidity.training.budget import Allowance, Budget
from avidity.training.recipe import Recipe
from avidity.workers.hiring import HERE, Where, hiring
from avidity.workers.job import Job


def measure(data: str, where: Where, threads: int, candidates: int, steps: int) -> tuple[float, float, float]:
    """Seconds to be ready, seconds for the candidates, and the CPU seconds of this process for each."""
    torch.set_num_threads(threads)
    settings, started = Settings(device="cpu", pretrained=False), time.monotonic()
    budget = Budget(inf, "steps", started)
    with (
        hiring(where, settings, budget) as hire,
        tempfile.TemporaryDirectory() as scratch,
        RunFolder.create(Path(scratch), {}) as run,
    ):
        trials = Trials(hire(read_training_set(data, settings, lambda _: None)), run, budget, settings, Round())
        ready, task = time.monotonic() - started, task_of(trials.data)
        design = decode(genome := founder(Size(32, 24), task, Random(0), shift=0.08), task)
        job = Job(design.architecture, Recipe(64, design.augmentation), trials.data.split(0), Allowance(5, "steps"))
        order = Order(job, genome, "founder", 0, None, trials.objective.smooth_score)
        parent, *_ = trials.train_in_order([order] * trials.worker.slots)
        child = replace(order, job=replace(job, allowance=Allowance(steps, "steps")), parent=parent)
        started, cpu = time.monotonic(), time.process_time()
        list(trials.train_in_order([child] * candidates))
        return ready, time.monotonic() - started, (time.process_time() - cpu) / candidates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--candidates", type=int, default=4)
    parser.add_argument("--steps", type=int, default=200)
    args = parser.parse_args()

    keep_freed_memory()
    setups = {
        "One worker, one core": (Where(1), 1),
        "Two workers, one core each": (Where(2), 2),
        "One process, two threads": (HERE, 2),
    }
    results = {name: measure(args.data, *setup, args.candidates, args.steps) for name, setup in setups.items()}
    slowest = next(iter(results.values()))[1]
    rows = [
        [name, f"{ready:.1f}", f"{spent:.1f}", f"{slowest / spent:.2f}"] for name, (ready, spent, _) in results.items()
    ]
    print(f"{this_machine('cpu')}; {vars(args)}\n")
    print_markdown(["Set-up", "Ready after, s", "Candidates, s", "Times as fast"], *rows)
    # With one thread, so that idle ones do not spin and count.
    print(f"The driver's CPU time for a candidate: {1000 * measure(args.data, Where(2), 1, 100, 1)[2]:.0f} ms")


if __name__ == "__main__":
    main()
