"""ImmuNES's three validation experiments (sections III-B to III-D), on random networks of the simple space.

Each prints Spearman's rank correlation of validation accuracy: a parent against the mean of its clones, against an
augmented copy, and against itself after full training. No test part is read.
"""

import argparse
import sys
from math import exp, inf
from statistics import fmean

from bench_trials import open_trials
from results import this_machine
from scipy.stats import spearmanr
from table import print_markdown

from avidity.search.immunes.plan import make_plan
from avidity.search.immunes.training import TrainingArena
from avidity.search.progress import Observer
from avidity.settings import resolve_settings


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
    with open_trials(args.data, settings, args.device) as trials:
        budget = trials.budget
        arena = TrainingArena(trials, make_plan(trials.worker, budget, settings, ()), Observer())
        for depth in args.depths:
            parents = arena.random_architectures([depth] * args.networks, "founder")
            outcomes = []
            for parent in parents:
                rate = exp(-settings.immunes.rho * parent.score)
                clones = arena.mutated_clones([(parent, rate)] * settings.immunes.clones)
                (grown,), full = (
                    arena.augmented_copies([parent]),
                    next(trials.train_in_order([arena.final_order(parent.genome, parent, budget.allow(inf))])),
                )
                outcomes.append((fmean(clone.score for clone in clones), grown.score, full.score))
                print(
                    f"depth {depth}: {parent.score:.4f}", *(f"{score:.4f}" for score in outcomes[-1]), file=sys.stderr
                )
            results = [spearmanr([one.score for one in parents], scores) for scores in zip(*outcomes, strict=True)]
            rows.append([str(depth), *(f"{result.statistic:.2f} (p = {result.pvalue:.2g})" for result in results)])
    print(f"{this_machine(str(trials.worker.hardware.device))}; {vars(args)}\n")
    print_markdown(["Depth", "Parent and clones", "Before and after augmentation", "Partial and full training"], *rows)


if __name__ == "__main__":
    main()
