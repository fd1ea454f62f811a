"""Runs avidity and its rivals in turn on the same files, and stores the results for page.py.

It can be stopped and started again: a rival's run is reused on the same machine, and avidity's on the same machine and
source code. docs/benchmarks.md has the method.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from cases import CASES, RIVALS, SHAPED_FLAGS, VARIANTS, Case
from fitting import run_avidity, run_json
from made_arrays import FROM_FASHION_MNIST, FROM_NOTHING
from made_tasks import save_cells, save_focus, save_texture, save_with_fewer_tests
from results import RESULTS, Result, ResultStore, pack, this_code, this_machine


def run_baseline(shared: Path, data: Path, key: Result, device: str, scratch: Path) -> Result:
    saved = scratch / "correct.npy"
    options = ["--seconds", key["seconds"], "--seed", key["seed"], "--device", device, "--save", saved]
    result = run_json(shared / "baselines" / "fixed_cnn.py", data, *options, *key["flags"].split())
    return {"accuracy": result["accuracy"], "epochs": result["epochs"], "correct": pack(np.load(saved))}


def run_rival(shared: Path, data: Path, key: Result) -> Result:
    script, *options = RIVALS[key["tool"]].split()
    if (own := Path(__file__).with_name(script)).exists():
        result = run_json(own, shared, data, "--seconds", key["seconds"], "--seed", key["seed"])
    else:
        result = run_json(shared / "baselines" / script, data, *options)
    return {"accuracy": result["accuracy"], "used_seconds": result["seconds"]}


def run_shaped(shared: Path, data: Path, key: Result) -> Result:
    options = "--seconds", key["seconds"], "--seed", key["seed"], *key["flags"].split()
    result = run_json(shared / "baselines" / "shaped_net.py", data, *options)
    return {name: result[name] for name in ("accuracy", "epochs", "auc") if name in result}


def key_of(tool: str, case: Case, source: str, released: Path | None) -> Result | None:
    if tool in VARIANTS and released:
        return {"tool": "avidity 0.1.0", "variant": tool, "seconds": case.seconds}
    if tool in VARIANTS:
        return {"tool": "avidity", "variant": tool, "source": source, "seconds": case.seconds}
    if tool == "shaped":
        flags = SHAPED_FLAGS.get(case.task)
        return {"tool": tool, "flags": flags, "seconds": 30} if flags else None
    if tool in RIVALS:
        return {"tool": tool, "seconds": case.seconds}
    if case.baseline_flags is None:
        return None
    return {"tool": tool, "flags": case.baseline_flags, "seconds": round(case.seconds * case.baseline_factor)}


def find_data(task: str, args: argparse.Namespace, scratch: Path) -> Path:
    if task == "texture":
        return save_texture(scratch / "texture")
    if task.startswith("cell-"):
        return save_cells(scratch / "cells.npz", task.removeprefix("cell-"))
    if task in ("sums", "grid"):
        maker, letters = args.shared / "baselines" / "make_compound.py", args.shared / "data" / "letters.npz"
        subprocess.run([sys.executable, maker, letters, scratch], check=True)
        return scratch / f"{task}.npz"
    if save := FROM_FASHION_MNIST.get(task):
        return save(args.fashion_mnist, scratch / f"{task}.npz")
    if save := FROM_NOTHING.get(task):
        return save(scratch / f"{task}.npz")
    if task == "focus":
        return save_focus(args.cifar / "cifar10.npz", scratch / "focus.npz")
    if task == "cifar100-50-fifth":
        return save_with_fewer_tests(args.cifar / "cifar100-50.npz", scratch / "fifth.npz")
    files = {path.stem: path for path in [*args.shared.glob("data/*"), *args.cifar.glob("cifar*.npz")]}
    if not (path := (files | {"fashion-mnist": args.fashion_mnist}).get(task)) or not path.exists():
        raise SystemExit(f"There is no data for {task}.")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds baselines/ and data/")
    parser.add_argument("--fashion-mnist", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--cifar", type=Path, default=Path(), help="the folder of cifar10.npz and cifar100-50.npz")
    tools = "baseline", "shaped", *VARIANTS, *RIVALS
    parser.add_argument("--tools", nargs="+", choices=tools, default=["scratch", "baseline"])
    parser.add_argument("--released", type=Path, help="the src/ of avidity 0.1.0, to fit with in place of this one")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--only", nargs="+", metavar="TASK:SECONDS", help="such as flowers, 30 or fashion-mnist:15")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--results", type=Path, default=RESULTS)
    args = parser.parse_args()

    cases = [c for c in CASES if not args.only or {c.task, str(c.seconds), f"{c.task}:{c.seconds}"} & set(args.only)]
    store, machine, (commit, source) = ResultStore(args.results), this_machine(args.device), this_code()
    for seed, case, tool in ((seed, case, tool) for seed in args.seeds for case in cases for tool in args.tools):
        if not (key := key_of(tool, case, source, args.released)):
            continue
        if not store.find(key := key | {"machine": machine, "task": case.task, "seed": seed}):
            with tempfile.TemporaryDirectory() as folder:
                data = find_data(case.task, args, scratch := Path(folder))
                if tool in VARIANTS:
                    (config := scratch / "config.toml").write_text(VARIANTS[tool])
                    options = "--config", config, *["--group", "speaker"] * (case.task == "spoken")
                    run = scratch / "run"
                    result = run_avidity(data, run, case.seconds, seed, args.device, *options, source=args.released)
                elif tool == "shaped":
                    result = run_shaped(args.shared, data, key)
                elif tool in RIVALS:
                    result = run_rival(args.shared, data, key)
                else:
                    result = run_baseline(args.shared, data, key, args.device, scratch)
            store.add(key | {"commit": commit} | result)
        print(f"{case.task}, {key['seconds']} s, seed {seed}, {tool}: {store.find(key)['accuracy']:.2%}", flush=True)


if __name__ == "__main__":
    main()
