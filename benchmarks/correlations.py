"""ImmuNES's three validation experiments (sections III-B to III-D), on random networks of the simple space.

Each prints Spearman's rank correlation of validation accuracy: a parent against the mean of its clones, against an
augmented copy, and against itself after full training. No test part is read.
"""

import argparse
import sys
from dataclasses import replace
from math import exp
from statistics import fmean

from bench_trials import open_engine
from results import this_machine
from scipy.stats import spearmanr
from table import print_markdown

from avidity.budget import Allowance
from avidity.settings import resolve_settings
from avidity.strategies.immunes.partial_training import PartialTraining
from avidity.strategies.immunes.plan import make_plan
from avidity.training.loop import steps_per_epoch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--networks", type=int, default=20, help="at each depth")
    parser.add_argument("--depths", type=int, nargs="+", default=[3, 9])
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--partial-epochs", type=float, default=15)
    parser.add_argument("--full-epochs", type=int, default=50)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    # Unchanged clones would only measure how repeatable training is, so clones must differ from their parent.
    changes = {"stem_width": args.width, "hold_out": True, "novel_offspring": True, "augmented_clones": 1}
    changes |= {"partial": {"max_epochs": args.partial_epochs}, "final": {"epochs": args.full_epochs, "restarts": []}}
    settings = resolve_settings(preset="immunes-fashion-mnist", seed=args.seed, immunes=changes)
    rows = []
    with open_engine(args.data, settings, args.device) as (problem, engine, trainer):
        evaluator = PartialTraining(problem, make_plan(problem, settings, ()), engine)
        for depth in args.depths:
            parents = evaluator.random_architectures([depth] * args.networks, "founder")
            outcomes = []
            for parent in parents:
                rate = exp(-settings.immunes.rho * parent.score)
                clones = evaluator.mutated_clones([(parent, rate)] * settings.immunes.clones)
                (grown,), final = (
                    evaluator.augmented_copies([parent]),
                    evaluator.proposal(parent.genome, "final", parent),
                )
                steps = args.full_epochs * steps_per_epoch(len(final.split.training), final.recipe.batch_size)
                (full,) = engine.run([replace(final, allowance=Allowance(steps))])
                # The evaluator takes every trial of the round for one of its own.
                evaluator.evaluations += 1
                outcomes.append((fmean(clone.score for clone in clones), grown.score, full.score))
                print(
                    f"depth {depth}: {parent.score:.4f}", *(f"{score:.4f}" for score in outcomes[-1]), file=sys.stderr
                )
            results = [spearmanr([one.score for one in parents], scores) for scores in zip(*outcomes, strict=True)]
            rows.append([str(depth), *(f"{result.statistic:.2f} (p = {result.pvalue:.2g})" for result in results)])
    print(f"{this_machine(str(trainer.hardware.device))}; {vars(args)}\n")
    print_markdown(["Depth", "Parent and clones", "Before and after augmentation", "Partial and full training"], *rows)


if __name__ == "__main__":
    main()
