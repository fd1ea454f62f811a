"""Times the same candidates on workers and in one process, and the driver's own cost for each."""

import argparse
import time
from dataclasses import replace
from random import Random

import torch
from bench_trials import open_engine
from results import this_machine
from table import print_markdown

from avidity.allocator import keep_freed_memory
from avidity.budget import Allowance
from avidity.engine import Proposal
from avidity.engine.workers import HERE, Where
from avidity.models.chain.founders import Size, founder
from avidity.settings import Settings
from avidity.training.recipe import Recipe


def measure(data: str, where: Where, threads: int, candidates: int, steps: int) -> tuple[float, float, float]:
    """Seconds to be ready, seconds for the candidates, and the CPU seconds of this process for each."""
    torch.set_num_threads(threads)
    settings, started = Settings(device="cpu", pretrained=False), time.monotonic()
    with open_engine(data, settings, "cpu", where) as (problem, engine, _):
        ready, task = time.monotonic() - started, problem.data.task
        design = (genome := founder(Size(32, 24), task, Random(0), shift=0.08)).decode(task)
        first = Proposal(
            genome, design.architecture, Recipe(64, design.augmentation), problem.data.split(0), Allowance(5)
        )
        parent, *_ = engine.run([first] * problem.costs.workers)
        child = replace(first, allowance=Allowance(steps), parent=parent, smooth_score=True)
        started, cpu = time.monotonic(), time.process_time()
        list(engine.run([child] * candidates))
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
