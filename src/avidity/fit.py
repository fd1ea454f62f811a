"""One job from top to bottom: read, plan, search, finish, ensemble, save."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from avidity.data.images import Label
from avidity.data.training_set import TrainingSet, read_training_set
from avidity.errors import AvidityError
from avidity.runs.folder import FOLDS, MODEL, SUMMARY, RunFolder, check_vacant
from avidity.search.auto import plan as auto_plan
from avidity.search.auto import strategy as auto
from avidity.search.delivery import Delivery
from avidity.search.immunes import plan as immunes_plan
from avidity.search.immunes import strategy as immunes
from avidity.search.progress import Observer
from avidity.search.si_enas import plan as si_enas_plan
from avidity.search.si_enas import strategy as si_enas
from avidity.search.trials import AnyGenome, Trials
from avidity.settings import IMMUNES_STRATEGIES, Settings
from avidity.spaces.cells import CellGenome
from avidity.spaces.graph import GraphGenome
from avidity.spaces.macro import Genome
from avidity.training.budget import Budget
from avidity.training.device import Hardware, choose_hardware
from avidity.workers.local import LocalWorker

_STRATEGIES: dict[str, tuple[type, Callable[..., Any], Callable[..., Delivery]]] = {
    "auto": (Genome, auto_plan.make_plan, auto.execute),
    "si-enas": (CellGenome, si_enas_plan.make_plan, si_enas.execute),
    **dict.fromkeys(IMMUNES_STRATEGIES, (GraphGenome, immunes_plan.make_plan, immunes.execute)),
}


@dataclass(frozen=True)
class Summary:
    run: str
    expected_accuracy: float | None
    expected_accuracy_interval: tuple[float, float] | None
    held_out_images: int
    images: int
    classes: tuple[Label, ...]
    members: int
    parameters: int
    candidates: int
    generations: int
    search_stopped_by: str | None
    steps: int
    seconds: float
    device: str


def fit(
    data: str, out: Path, settings: Settings, observer: Observer, started: float, starts: Sequence[AnyGenome] = ()
) -> Summary:
    """`started` is when the time limit began to run, on time.monotonic's scale. `starts` are genomes to begin with."""
    budget = Budget(settings.time or settings.steps or math.inf, "seconds" if settings.time else "steps", started)
    make_plan, execute = _strategy(settings, starts)
    check_vacant(out)
    hardware = choose_hardware(settings.device, settings.training.precision)

    observer.phase("Reading the images")
    training_set = read_training_set(data, settings, partial(_require_time, budget))
    for note in training_set.notes:
        observer.note(note)
    worker = LocalWorker(training_set, hardware, repeatable=settings.steps is not None)
    if budget.unit == "seconds":
        _require_time(budget, worker.cache.seconds_to_fill())

    observer.phase("Planning")
    plan = make_plan(worker, budget, settings, starts)
    run = _start_run(out, data, settings, hardware, training_set, plan)
    trials = Trials(worker, run, budget, settings.seed)
    delivery: Delivery = execute(trials, plan, settings, observer)

    members, estimate = delivery.ensemble.members, delivery.estimate
    run.write_record(MODEL, delivery.ensemble)
    trials.keep_weights_of([*(member.candidate for member in members), *delivery.survivors])
    searched = {candidate.generation for candidate in trials.candidates if candidate.origin not in ("probe", "final")}
    summary = Summary(
        run=str(out),
        expected_accuracy=estimate.accuracy if estimate else None,
        expected_accuracy_interval=estimate.interval if estimate else None,
        held_out_images=estimate.images if estimate else 0,
        images=len(training_set.labels),
        classes=training_set.classes,
        members=len(members),
        parameters=sum(trials.candidates[member.candidate].parameters for member in members),
        candidates=len(trials.candidates),
        generations=1 + max(searched, default=-1),
        search_stopped_by=delivery.stopped_by,
        steps=budget.steps,
        seconds=round(time.monotonic() - started, 2),
        device=str(hardware.device),
    )
    run.write_record(SUMMARY, summary)
    return summary


def _strategy(settings: Settings, starts: Sequence[AnyGenome]) -> tuple[Callable[..., Any], Callable[..., Delivery]]:
    """How it plans, and how it carries the plan out."""
    space, make_plan, execute = _STRATEGIES[settings.strategy]
    if not all(isinstance(start, space) for start in starts):
        raise AvidityError(f"These genomes are not of a space that {settings.strategy} searches. Leave out --strategy.")
    if settings.search.keep_searching and not starts:
        raise AvidityError("--keep-searching needs something to go on from. Add --from RUN or --genome FILE.json.")
    if starts and not (settings.search.final_training or settings.search.keep_searching):
        raise AvidityError("With --search-only there is nothing to do with these genomes. Add --keep-searching.")
    return make_plan, execute


def _require_time(budget: Budget, reading_left: float) -> None:
    if budget.unit == "seconds" and reading_left > budget.left():
        needed = budget.amount - budget.left() + reading_left
        raise AvidityError(
            f"A limit of {budget.amount:g}s is too short: starting and reading these images alone takes about "
            f"{needed:.1f}s. Use --time {math.ceil(1.3 * needed + 5)}s at the least; more gives a better model."
        )


def _start_run(
    out: Path, source: str, settings: Settings, hardware: Hardware, data: TrainingSet, plan: object
) -> RunFolder:
    machine = {"device": str(hardware.device), "precision": str(hardware.dtype), "threads": torch.get_num_threads()}
    versions = {"avidity": version("avidity"), "torch": str(torch.__version__)}
    manifest = {"versions": versions, "data": source, "settings": settings, "machine": machine, "plan": plan}
    run = RunFolder.create(out, manifest)
    run.write_tensors(FOLDS, {"labels": torch.from_numpy(data.labels), "folds": torch.from_numpy(data.folds)})
    return run
