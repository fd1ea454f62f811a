"""Makes docs/benchmarks.md and its curves from page.md and the stored results."""

import json
from collections.abc import Collection
from pathlib import Path

import jinja2
import numpy as np
from cases import (
    ARRAY_TASKS,
    CASES,
    GRADED_TASKS,
    MADE_ARRAY_TASKS,
    RIVALS,
    SMALL_TASKS,
    UNSEEN_ARRAY_TASKS,
    Case,
)
from intervals import coverage_table
from results import RESULTS, ROOT, Result, ResultStore
from table import markdown, paired_interval, spread

PAGE, CURVES = ROOT / "docs" / "benchmarks.md", ROOT / "docs" / "curves.svg"
INTERVALS = ROOT / "benchmarks" / "intervals.jsonl"
MISSING = "not measured"
AUTOKERAS = {"letters": (124, 83.3)}
"""Seconds and accuracy of one trial of AutoKeras 3.0, on two slower cores."""
ABLATIONS = {
    "scratch": "The default",
    "random": "Random sampling",
    "fixed": "No search: fixed founders, mirrored",
    "fixed-unflipped": "No search: fixed founders, never flipped",
    "no-search": "Probes, but no clones",
    "no-inheritance": "No inheritance",
    "no-ensemble": "No ensemble",
}


class Figures:
    """Of the first machine with bfloat16, or the first without. The latest run of each case and seed counts."""

    def __init__(self, *, has_bf16: bool) -> None:
        self.all = [json.loads(line) for line in RESULTS.read_text().splitlines()]
        machines = (one["machine"] for one in self.all if ("with bf16" in one["machine"]) == has_bf16)
        self._store, self.machine = ResultStore(RESULTS), next(machines, MISSING)

    def runs(self, task: str, seconds: int, **key: str) -> list[Result]:
        key = key | {"machine": self.machine, "task": task, "seconds": seconds}
        return list(self._store.latest_by_seed(key).values())

    def ours(self, task: str, seconds: int, variant: str = "scratch") -> list[Result]:
        return self.runs(task, seconds, tool="avidity", variant=variant)

    def theirs(self, case: Case) -> list[Result]:
        return self.runs(
            case.task, round(case.seconds * case.baseline_factor), tool="baseline", flags=case.baseline_flags
        )

    def against_baseline(self, *wanted: tuple[str, int]) -> str:
        rows, ratios = [], []
        for task, seconds in wanted:
            case = next(case for case in CASES if (case.task, case.seconds) == (task, seconds))
            ours, theirs = self.ours(task, seconds), self.theirs(case)
            rest = [gain(ours, theirs), spread(ours, "ece", 1, 3)] if ours else [""] * 2
            rows.append([task, f"{seconds} s", accuracy(ours), accuracy(theirs), *rest])
            ratios += [error(ours) / error(theirs)] if ours and theirs else []
        header = ["Task", "Time", "avidity %", "Baseline %", "Gain, 95% interval", "ECE"]
        return markdown(header, *rows) + fewer_errors(ratios, len(wanted), "the baseline")

    def ablation(self) -> str:
        rows = []
        for variant, name in ABLATIONS.items():
            runs = [self.ablated(task, variant) for task in SMALL_TASKS]
            mean = f"{100 - 100 * np.mean(list(map(error, runs))):.1f}" if all(runs) else ""
            rows.append([name, *map(accuracy, runs), mean])
        return markdown(["", *SMALL_TASKS, "Mean"], *rows)

    def ablated(self, task: str, variant: str) -> list[Result]:
        """Where the plan does not search, the variants that differ only in their search are the default."""
        default = self.ours(task, 120)
        is_same = variant in ("random", "no-search") and not any(run["generations"] for run in default)
        return default if is_same else self.ours(task, 120, variant)

    def on_arrays(self, tasks: Collection[str], seconds: int = 60) -> str:
        rows, ratios = [], []
        for task in tasks:
            ours, shaped = self.ours(task, seconds, "pretrained"), self.runs(task, 30, tool="shaped")
            released = self.runs(task, 60, tool="avidity 0.1.0", variant="pretrained")
            kinds = "; ".join(sorted({kind for run in ours for kind in run["kinds"]}))
            rows.append(
                [
                    task,
                    *map(accuracy, (ours, shaped, released)),
                    spread(ours, "expected_accuracy", 100, 1) if ours else "",
                    kinds,
                ]
            )
            ratios += [error(ours) / min(error(runs) for runs in (shaped, released) if runs)] if ours else []
        header = ["Task", "avidity %", "Shaped network %", "avidity 0.1.0 %", "Expected %", "Members"]
        return markdown(header, *rows) + fewer_errors(ratios, len(tasks), "the better rival of each task")

    def against_chain(self, *tasks: str) -> str:
        pairs = {task: (self.ours(task, 120), self.ours(task, 120, "chain")) for task in tasks}
        rows = [[task, *map(accuracy, pair), gain(*pair)] for task, pair in pairs.items()]
        ratios = [error(ours) / error(chain) for ours, chain in pairs.values() if ours and chain]
        table = markdown(["Task", "Default %", "Image network alone %", "Gain, 95% interval"], *rows)
        return table + fewer_errors(ratios, len(tasks), "the image network alone")

    def without_mutations(self, *tasks: str) -> str:
        rows = []
        for task in tasks:
            ours, *others = (self.ours(task, 300, variant) for variant in ("scratch", "no-search", "random"))
            rows.append([task, accuracy(ours), *(cell for own in others for cell in (accuracy(own), gain(ours, own)))])
        return markdown(["Task", "Default %", "Race alone %", "Gain", "Random sampling %", "Gain"], *rows)

    def against_released(self, *wanted: tuple[str, int]) -> str:
        pairs = {key[0]: (self.ours(*key), self.runs(*key, tool="avidity 0.1.0", variant="scratch")) for key in wanted}
        rows = [[task, *map(accuracy, pair), gain(*pair)] for task, pair in pairs.items()]
        return markdown(["Task", "avidity %", "avidity 0.1.0 %", "Gain, 95% interval"], *rows)

    def graded(self) -> str:
        pairs = {task: (self.ours(task, 30), self.ours(task, 30, "distorted")) for task in GRADED_TASKS}
        rows = [[task, *map(accuracy, pair), gain(*pair)] for task, pair in pairs.items()]
        return markdown(["Task", "Default %", "Every distortion required %", "Gain, 95% interval"], *rows)

    def against_rivals(self, *tasks: str) -> str:
        rows, ratios = [], []
        for task in tasks:
            ours, rivals = self.ours(task, 120, "pretrained"), [self.runs(task, 120, tool=tool) for tool in RIVALS]
            rows.append([task, accuracy(ours), *map(accuracy, rivals), *members(ours)])
            ratios += [error(ours) / min(map(error, rivals))] if ours and all(rivals) else []
        header = [
            "Task",
            "avidity %",
            "ResNet-18 probe",
            "DINOv2 probe",
            "ResNet-18 fine-tuned",
            "Members",
            "One image, ms",
        ]
        return markdown(header, *rows) + fewer_errors(ratios, len(tasks), "the best of the three")

    def where_time_goes(self, *wanted: tuple[str, int]) -> str:
        columns = {
            "Wall s": ("wall_seconds", 1, 1),
            "Peak GB": ("peak_bytes", 1e-9, 1),
            "Candidates": ("candidates", 1, 0),
            "Members": ("members", 1, 0),
            "Training GFLOP/s": ("training_gflops", 1, 0),
            "Matmul GFLOP/s": ("native_matmul_gflops", 1, 0),
        }
        measured = [(task, seconds, runs) for task, seconds in wanted if (runs := self.ours(task, seconds))]
        rows = [
            [task, f"{limit} s", *(spread(runs, *column) for column in columns.values())]
            for task, limit, runs in measured
        ]
        return markdown(["Task", "Time", *columns], *rows)

    def curve(self, task: str, **key: str) -> tuple[list[int], list[float]]:
        times = sorted({one["seconds"] for one in self.all if self.runs(task, one["seconds"], **key)})
        return times, [100 - 100 * error(self.runs(task, seconds, **key)) for seconds in times]


def error(runs: list[Result]) -> float:
    return 1 - float(np.mean([run["accuracy"] for run in runs]))


def accuracy(runs: list[Result]) -> str:
    return spread(runs, "accuracy", 100, 1) + f", {len(runs)} seeds" * (len(runs) > 1) if runs else MISSING


def gain(ours: list[Result], theirs: list[Result]) -> str:
    if not (ours and theirs):
        return ""
    return "{:+.1f} to {:+.1f}".format(*(100 * end for end in paired_interval([(a, b) for a in ours for b in theirs])))


def members(runs: list[Result]) -> tuple[str, str]:
    return ("; ".join(runs[0]["kinds"]), spread(runs, "latency_ms", 1, 0)) if runs else ("", "")


def fewer_errors(ratios: list[float], wanted: int, rival: str) -> str:
    if len(ratios) < max(wanted, 2):
        return ""
    return f"\n\nBy the geometric mean, avidity makes {np.exp(np.mean(np.log(ratios))):.0%} as many errors as {rival}."


def render() -> str:
    template = jinja2.Template(Path(__file__).with_suffix(".md").read_text(), keep_trailing_newline=True)
    return template.render(
        figures=Figures(has_bf16=True),
        plain=Figures(has_bf16=False),
        accuracy=accuracy,
        spread=spread,
        array_tasks=ARRAY_TASKS,
        made_array_tasks=MADE_ARRAY_TASKS,
        unseen_array_tasks=UNSEEN_ARRAY_TASKS,
        intervals=coverage_table([json.loads(line) for line in INTERVALS.read_text().splitlines()]),
        on_small_tasks=lambda seconds: [(task, seconds) for task in SMALL_TASKS],
    )


def draw_curves(figures: Figures) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "avidity"})
    picture, tasks = Figure((11, 2.8), layout="constrained"), SMALL_TASKS
    *panels, spare = picture.subplots(1, 5).flat
    for axes, task in zip(panels, tasks, strict=True):
        lines = axes.plot(*figures.curve(task, tool="avidity", variant="scratch"), "o-", color="#c2410c")
        lines += axes.plot(*figures.curve(task, tool="baseline"), "s-", color="#4a6d96")
        lines += axes.plot(*AUTOKERAS.get(task, ([], [])), "^", color="#444")
        axes.set(title=task, xscale="log", xlim=(20, 400), xlabel="seconds", ylabel="test accuracy, %")
        axes.set_xticks([30, 60, 120, 300], ["30", "60", "120", "300"])
        axes.minorticks_off()
    spare.set_axis_off()
    spare.legend(lines, ["avidity, from scratch", "Fixed CNN", "AutoKeras, slower cores"], loc="center", frameon=False)
    picture.savefig(CURVES, metadata={"Date": None})


if __name__ == "__main__":
    PAGE.write_text(render())
    draw_curves(Figures(has_bf16=True))
