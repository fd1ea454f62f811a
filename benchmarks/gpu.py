"""One table for a GPU in about eight minutes or, with --long, one data set's accuracy at eight minutes.

`--device cpu --scale 0.1` only checks the command itself.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from random import Random

import torch
from bench_trials import open_engine
from fitting import run_avidity
from results import this_machine
from table import print_markdown

from avidity.budget import Allowance
from avidity.inference import answer
from avidity.models.chain.founders import Size, founder
from avidity.settings import Settings
from avidity.training import step
from avidity.training.job import Job
from avidity.training.recipe import Recipe

STRATEGIES = ("auto", "immunes", "random", "ga", "si-enas")


def candidates_per_second(data: str, device: str, steps: int) -> tuple[float, float]:
    """As avidity trains them, and with every kernel launched on its own. Set-up and scoring count."""
    with open_engine(data, Settings(pretrained=False), device) as (problem, _, trainer):
        task, rng, rates = problem.data.task, Random(0), []
        genomes = [founder(Size(32, 32), task, rng, shift=0.08).mutated(0.2, rng) for _ in range(6)]
        designs, split = [genome.decode(task) for genome in genomes], problem.data.split(0, 1000)
        jobs = [Job(one.architecture, Recipe(128, one.augmentation), split, Allowance(steps)) for one in designs]
        for job in jobs:
            trainer.run(replace(job, allowance=Allowance(3)))
        # A step that never gets as far as its capture stays eager.
        for eager_steps in (step.EAGER_STEPS, steps + 1):
            step.EAGER_STEPS, started = eager_steps, time.monotonic()
            for job in jobs:
                trainer.run(job)
            rates.append(len(jobs) / (time.monotonic() - started))
    return rates[0], rates[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="with a test part: Fashion-MNIST or, for --long, CIFAR")
    parser.add_argument("--long", action="store_true")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--scale", type=float, default=1, help="multiplies all times")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    rows = []
    runs = [("auto", 480)] if args.long else [*((strategy, 30) for strategy in STRATEGIES), ("auto", 120)]
    with tempfile.TemporaryDirectory() as scratch:
        for index, (strategy, seconds) in enumerate(runs):
            options, seconds = ("--no-pretrained", "--strategy", strategy), max(round(seconds * args.scale), 6)
            result = run_avidity(args.data, Path(scratch, str(index)), seconds, args.seed, args.device, *options)
            figure = f"{result['accuracy']:.2%}, {result['candidates']} candidates, {result['wall_seconds']:.0f} s"
            rows.append([f"{strategy}, {seconds} s, from scratch", figure])
        if not args.long:
            torch.backends.cudnn.allow_tf32 = False
            ours, cpu = (answer(Path(scratch, "1"), str(args.data), one).predictions for one in (args.device, "cpu"))
            rows.insert(0, [f"Largest difference between {args.device} and cpu", f"{abs(ours - cpu).max():.1e}"])
            fast, eager = candidates_per_second(str(args.data), args.device, max(round(500 * args.scale), 5))
            rows.append(["Candidates a second", f"{fast:.2f}, against {eager:.2f} eager: {fast / eager:.1f} times"])
    print(f"{this_machine(args.device)}; {args.data.name}; seed {args.seed}\n")
    print_markdown(["Check", "Result"], *rows)


if __name__ == "__main__":
    main()
