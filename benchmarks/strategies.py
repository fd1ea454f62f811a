"""Compares strategies at equal time on one task. Finished runs are stored, as by compare.py."""

import argparse
import tempfile
from pathlib import Path

from fitting import run_avidity
from results import RESULTS, ResultStore, this_code, this_machine
from table import paired_interval, print_markdown, spread

COLUMNS = {
    "Ensemble %": ("accuracy", 100, 1),
    "Best member %": ("best_member", 100, 1),
    "Disagreement %": ("disagreement", 100, 1),
    "Members": ("members", 1, 0),
    "Candidates": ("candidates", 1, 0),
    "Wall s": ("wall_seconds", 1, 1),
}


def config_text(strategy: str, space: str, settings: list[str]) -> str:
    if strategy == "random-cells":
        return "\n".join(['strategy = "si-enas"', "search.share = 0", *settings])
    return "\n".join([f'strategy = "{strategy}"', f'immunes.space = "{space}"', *settings])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="with a test part")
    parser.add_argument("--seconds", type=int, default=180)
    parser.add_argument("--strategies", nargs="+", default=["immunes", "random", "ga"], help="or random-cells")
    parser.add_argument("--space", choices=["simple", "block"], default="simple")
    parser.add_argument("--set", nargs="+", default=[], metavar="LINE", help="such as immunes.partial.flip=true")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--keep", type=Path, help="a folder to keep the runs in")
    args = parser.parse_args()

    store, machine, (commit, source) = ResultStore(args.results), this_machine(args.device), this_code()
    common = {
        "source": source,
        "machine": machine,
        "task": args.data.stem,
        "seconds": args.seconds,
        "space": args.space,
        "settings": args.set,
    }
    runs = {strategy: [] for strategy in args.strategies}
    for seed in args.seeds:
        for strategy in args.strategies:
            key = {"tool": f"avidity --strategy {strategy}", "seed": seed} | common
            if not store.find(key):
                with tempfile.TemporaryDirectory() as scratch:
                    config, run = Path(scratch, "config.toml"), Path(args.keep or scratch, f"{strategy}-{seed}")
                    config.write_text(config_text(strategy, args.space, args.set))
                    result = run_avidity(args.data, run, args.seconds, seed, args.device, "--config", config)
                store.add(key | {"commit": commit} | result)
            runs[strategy].append(store.find(key))

    first, rows = args.strategies[0], []
    for strategy, own in runs.items():
        pairs = list(zip(own, runs[first], strict=True))
        gap = "" if strategy == first else "{:+.1f} to {:+.1f}".format(*(100 * end for end in paired_interval(pairs)))
        rows.append([strategy, *(spread(own, *column) for column in COLUMNS.values()), gap])
    print(f"{machine}; {args.data.stem}, {args.seconds} s, {args.space} space; seeds {args.seeds}\n")
    print_markdown(["Strategy", *COLUMNS, f"Against {first}, 95% interval"], *rows)


if __name__ == "__main__":
    main()
