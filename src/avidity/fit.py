"""One job from top to bottom: read, plan, search, finish, ensemble, save."""

import math
import time
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

import torch

from avidity.data.images import Label
from avidity.data.training_set import TrainingSet, read_training_set
from avidity.errors import AvidityError
from avidity.runs.folder import FOLDS, MODEL, SUMMARY, RunFolder, check_vacant
from avidity.search.clonal import search
from avidity.search.finish import assemble, train_finalists
from avidity.search.plan import Plan, make_plan
from avidity.search.progress import Observer
from avidity.search.trials import Trials
from avidity.settings import Settings
from avidity.training.budget import Budget
from avidity.training.device import Hardware, choose_hardware
from avidity.workers.local import LocalWorker


@dataclass(frozen=True)
class Summary:
    run: str
    expected_accuracy: float
    expected_accuracy_interval: tuple[float, float]
    held_out_images: int
    images: int
    classes: tuple[Label, ...]
    members: int
    parameters: int
    candidates: int
    generations: int
    steps: int
    seconds: float
    device: str


def fit(data: str, out: Path, settings: Settings, observer: Observer, started: float) -> Summary:
    """`started` is when the time limit began to run, on time.monotonic's scale."""
    budget = (
        Budget(settings.time, "seconds", started) if settings.time else Budget(settings.steps or 1, "steps", started)
    )
    check_vacant(out)
    hardware = choose_hardware(settings.device, settings.training.precision)

    observer.phase("Reading the images")
    training_set = read_training_set(data, settings, partial(_require_time, budget))
    for note in training_set.notes:
        observer.note(note)

    observer.phase("Planning")
    _require_time(budget, 0)
    worker = LocalWorker(training_set, hardware)
    plan = make_plan(worker, budget, settings)
    run = _start_run(out, data, settings, hardware, training_set, plan)

    trials = Trials(worker, run, budget, plan, settings.seed)
    seedlings = search(trials, settings.search, observer)
    finalists = train_finalists(trials, seedlings, observer)

    observer.phase("Choosing the ensemble")
    ensemble, estimate = assemble(trials, finalists)
    run.write_record(MODEL, ensemble)
    trials.keep_weights_of(
        [member.candidate for member in ensemble.members] + [s.parent.id for s in seedlings if s.parent]
    )
    summary = Summary(
        run=str(out),
        expected_accuracy=estimate.accuracy,
        expected_accuracy_interval=estimate.interval,
        held_out_images=estimate.images,
        images=len(training_set.labels),
        classes=training_set.classes,
        members=len(ensemble.members),
        parameters=sum(member.architecture.cost().parameters for member in ensemble.members),
        candidates=len(trials.candidates),
        generations=finalists[0].generation if plan.search else 0,
        steps=budget.steps,
        seconds=round(time.monotonic() - started, 2),
        device=str(hardware.device),
    )
    run.write_record(SUMMARY, summary)
    return summary


def _require_time(budget: Budget, reading_left: float) -> None:
    if budget.unit == "seconds" and reading_left > budget.left():
        needed = budget.amount - budget.left() + reading_left
        raise AvidityError(
            f"A limit of {budget.amount:g}s is too short: starting and reading these images alone takes about "
            f"{needed:.1f}s. Use --time {math.ceil(1.3 * needed + 5)}s at the least; more gives a better model."
        )


def _start_run(
    out: Path, source: str, settings: Settings, hardware: Hardware, data: TrainingSet, plan: Plan
) -> RunFolder:
    machine = {"device": str(hardware.device), "precision": str(hardware.dtype), "threads": torch.get_num_threads()}
    versions = {"avidity": version("avidity"), "torch": str(torch.__version__)}
    manifest = {"versions": versions, "data": source, "settings": settings, "machine": machine, "plan": plan}
    run = RunFolder.create(out, manifest)
    run.write_tensors(FOLDS, {"labels": torch.from_numpy(data.labels), "folds": torch.from_numpy(data.folds)})
    return run
