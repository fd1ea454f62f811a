"""Clonal selection, the GA and random search on NAS-Bench-Macro (Su et al., 2021), at equal numbers of evaluations.

It is also an example of bringing a space and a score of one's own: it uses only avidity.research.
"""

import argparse
import json
from pathlib import Path
from random import Random

import numpy as np
from table import print_markdown

from avidity.research import choose, reflect, search

LAYERS, CHOICES = 8, "012"
CHECKPOINTS = (25, 50, 100, 200, 400)


class MacroSpace:
    """Eight layers with three choices each: one gene a layer."""

    def random(self, depth: int, rng: Random) -> tuple[float, ...]:
        return tuple(rng.random() for _ in range(LAYERS))

    def mutate(self, genome: tuple[float, ...], rate: float, rng: Random) -> tuple[float, ...]:
        return tuple(reflect(gene + rng.gauss(0, rate * (layer + 1) / LAYERS)) for layer, gene in enumerate(genome))

    def grow(self, genome: tuple[float, ...], rng: Random) -> None:
        return None

    def depth(self, genome: tuple[float, ...]) -> int:
        return LAYERS

    def express(self, genome: tuple[float, ...]) -> str:
        return "".join(choose(gene, CHOICES) for gene in genome)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="nas-bench-macro.json")
    parser.add_argument("--seeds", type=int, default=100)
    args = parser.parse_args()

    accuracy = {name: entry["mean_acc"] / 100 for name, entry in json.loads(args.table.read_bytes()).items()}
    space, rows = MacroSpace(), []
    contenders = {
        "immunes": ("immunes", {}),
        "immunes, rho = 2": ("immunes", {"rho": 2}),
        "immunes, repeats allowed as in the paper": (
            "immunes",
            {"novel_offspring": False, "distinct_survivors": False},
        ),
        "ga": ("ga", {}),
        "random": ("random", {}),
    }
    for name, (strategy, settings) in contenders.items():
        found = []
        for seed in range(args.seeds):
            history = search(space, lambda g: accuracy[space.express(g)], CHECKPOINTS[-1], strategy, seed, **settings)
            found.append([100 * max(one.score for one in history[:count]) for count in CHECKPOINTS])
        means, errors = np.mean(found, 0), np.std(found, 0, ddof=1) / args.seeds**0.5
        rows.append([name, *(f"{mean:.2f} ± {error:.2f}" for mean, error in zip(means, errors, strict=True))])
    print(f"Best accuracy found in %, mean ± standard error of {args.seeds} seeds.")
    print(f"The best in the table is {max(accuracy.values()):.2%}.\n")
    print_markdown(["Evaluations", *map(str, CHECKPOINTS)], *rows)


if __name__ == "__main__":
    main()
