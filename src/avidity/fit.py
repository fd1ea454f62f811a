"""One job from top to bottom: read, plan, search, finish, ensemble, save."""

import math
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from avidity.data.sources import Data
from avidity.data.training_set import SavedFolds, TrainingSet, read_training_set
from avidity.ensemble.latency import seconds_for_one_image
from avidity.ensemble.model import load_ensemble
from avidity.ensemble.out_of_fold import out_of_fold
from avidity.errors import AvidityError
from avidity.report.page import write_report
from avidity.report.thumbnails import MISTAKES, save_thumbnails
from avidity.runs.folder import DATA, FOLDS, MODEL, RunFolder, check_vacant
from avidity.runs.summary import Summary
from avidity.search.candidate import AnyGenome
from avidity.search.delivery import Delivery, by_priority, choose_among, describe_choice, reduced_to, within_limits
from avidity.search.progress import Observer
from avidity.search.rescue import save_best_so_far
from avidity.search.rounds import Round
from avidity.search.strategies import STRATEGIES
from avidity.search.trials import Trials
from avidity.settings import Settings
from avidity.training.budget import Budget
from avidity.training.device import is_out_of_memory
from avidity.workers.hiring import HERE, Hire, Where, hiring
from avidity.workers.local import LocalWorker


def fit(
    data: Data,
    out: Path,
    settings: Settings,
    observer: Observer,
    started: float,
    starts: Sequence[AnyGenome] = (),
    where: Where = HERE,
) -> Summary:
    """`started` is when the time limit began to run, on time.monotonic's scale. `starts` are genomes to begin with."""
    _check_starts(settings, starts)
    check_vacant(out)
    budget = budget_of(settings, started)
    with hiring(where, settings, budget) as hire:
        worker = read_into_worker(data, settings, budget, observer, hire)
        for note in worker.data.record.notes:
            observer.note(note)
        plan, first = plan_round(worker, budget, settings, starts, Round(is_from_genomes=bool(starts)), observer)
        with RunFolder.create(out, manifest_of(data, worker, settings, plan, first)) as run:
            return carry_out(Trials(worker, run, budget, settings, first), plan, settings, observer, started)


def budget_of(settings: Settings, started: float) -> Budget:
    return Budget(settings.time or settings.steps or math.inf, "seconds" if settings.time else "steps", started)


def read_into_worker(
    data: Data, settings: Settings, budget: Budget, observer: Observer, hire: Hire, saved: SavedFolds | None = None
) -> LocalWorker:
    observer.phase("Reading the images")
    training_set = read_training_set(data, settings, partial(_require_time, budget), saved)
    worker = hire(training_set)
    if budget.unit == "seconds":
        _require_time(budget, worker.cache.seconds_to_fill())
    return worker


def plan_round(
    worker: LocalWorker, budget: Budget, settings: Settings, starts: Sequence[AnyGenome], new: Round, observer: Observer
) -> tuple[Any, Round]:
    observer.phase("Planning")
    plan = STRATEGIES[settings.strategy].make_plan(worker, budget, settings, starts)
    return plan, replace(new, budget_left=budget.left() if budget.unit == "seconds" else None)


def manifest_of(data: Data, worker: LocalWorker, settings: Settings, plan: Any, current: Round) -> dict[str, Any]:
    hardware = worker.hardware
    return {
        "versions": {"avidity": version("avidity"), "torch": str(torch.__version__)},
        "data": _place_of(data),
        "data_digest": worker.data.digest,
        "settings": settings,
        "machine": {
            "device": str(hardware.device),
            "precision": str(hardware.dtype),
            "threads": torch.get_num_threads(),
            "workers": worker.slots,
        },
        "round": current,
        "plan": plan,
    }


def _place_of(data: Data) -> str | None:
    if not isinstance(data, str):
        return None
    return os.path.abspath(data) if Path(data).exists() else data  # noqa: PTH100 - links stay as they were given


def carry_out(trials: Trials, plan: Any, settings: Settings, observer: Observer, started: float) -> Summary:
    run = trials.run
    try:
        _save_data(run, trials.data)
        delivery = STRATEGIES[settings.strategy].execute(trials, plan, settings, observer)
        delivery = within_limits(trials, _with_earlier_members(trials, delivery, settings))
    except KeyboardInterrupt:
        observer.phase("Stopping")
        saved = save_best_so_far(trials, settings.ensemble.max_members)
        state = "holds the best model so far" if saved else "has no model yet"
        observer.note(f"Stopped. The run {state}. To go on: {run.resume_command}")
        raise
    except (AvidityError, MemoryError, RuntimeError) as error:
        trials.worker.unfinished = None
        with suppress(AvidityError):  # The disk may be what failed.
            if save_best_so_far(trials, settings.ensemble.max_members):
                observer.note("The run holds the best model so far.")
        if is_out_of_memory(error):
            raise AvidityError(f"The device ran out of memory. Free some, then go on: {run.resume_command}") from None
        raise
    delivery, latency = _save_model(trials, delivery, settings.max_latency or math.inf)
    if answers := out_of_fold(run):
        save_thumbnails(run, trials.data, answers.rows[answers.surest_mistakes(MISTAKES)].tolist())
    summary = _summarise(trials, delivery, latency, started)
    run.finish(summary, [*delivery.choice.weights, *delivery.survivors])
    write_report(run)
    _require_limits(summary, settings, latency)
    return summary


def _save_model(trials: Trials, delivery: Delivery, most_seconds: float) -> tuple[Delivery, float]:
    """Times the model as it was saved, and takes members out until it is fast enough. Returns its time for an image."""
    while True:
        trials.run.write_record(MODEL, describe_choice(trials, delivery.choice))
        ensemble, canvas = load_ensemble(trials.run), trials.data.store.format.canvas
        if (seconds := seconds_for_one_image(ensemble, canvas)) > most_seconds:
            # Another program may have had the cores for a moment.
            seconds = seconds_for_one_image(ensemble, canvas)
        members = by_priority(trials, delivery.choice.weights)
        if seconds <= most_seconds or len(members) == 1:
            return delivery, seconds
        count = min(max(int(len(members) * most_seconds / seconds), 1), len(members) - 1)
        delivery = reduced_to(trials, delivery, members[:count])


def _require_limits(summary: Summary, settings: Settings, latency: float) -> None:
    saved = f"It is saved in {summary.run}, and can be used as it is."
    if settings.max_params and summary.parameters > settings.max_params:
        raise AvidityError(
            f"The model has {summary.parameters:,} parameters with one member, over --max-params "
            f"{settings.max_params:,}. {saved} To keep the limit, fit again with a lower one."
        )
    if settings.max_latency and latency > settings.max_latency:
        raise AvidityError(
            f"The model takes {1000 * latency:.3g}ms an image with one member, over --max-latency "
            f"{1000 * settings.max_latency:g}ms. {saved} To keep the limit, fit again on an idle machine, or with a "
            "lower one."
        )


def _check_starts(settings: Settings, starts: Sequence[AnyGenome]) -> None:
    if not all(isinstance(start, STRATEGIES[settings.strategy].genome) for start in starts):
        raise AvidityError(f"These genomes are not of a space that {settings.strategy} searches. Leave out --strategy.")
    if settings.search.keep_searching and not starts:
        raise AvidityError("--keep-searching needs something to go on from. Add --from RUN or --genome FILE.json.")
    if starts and not (settings.search.final_training or settings.search.keep_searching):
        raise AvidityError("With --search-only there is nothing to do with these genomes. Add --keep-searching.")


def _require_time(budget: Budget, reading_left: float) -> None:
    if budget.unit == "seconds" and reading_left > budget.left():
        needed = budget.amount - budget.left() + reading_left
        raise AvidityError(
            f"A limit of {budget.amount:g}s is too short: starting and reading these images alone takes about "
            f"{needed:.1f}s. Use --time {math.ceil(1.3 * needed + 5)}s at the least; more gives a better model."
        )


def _save_data(run: RunFolder, data: TrainingSet) -> None:
    arrays = {"labels": data.labels, "folds": data.folds, "groups": data.groups}
    # The notes on grouping are made once, when the folds are cut.
    if not run.has(DATA):
        run.write_record(DATA, data.record)
    run.write_tensors(FOLDS, {name: torch.from_numpy(array) for name, array in arrays.items()})
    save_thumbnails(run, data)


def _with_earlier_members(trials: Trials, delivery: Delivery, settings: Settings) -> Delivery:
    """They stay as long as they add something, so more time does not lose a good model."""
    earlier = [trials.candidates[one] for one in trials.round.carried if trials.candidates[one].may_vote]
    if not earlier:
        return delivery
    members = earlier + [trials.candidates[one] for one in delivery.choice.weights]
    choice, estimate = choose_among(trials, members, settings.ensemble.max_members)
    return replace(delivery, choice=choice, estimate=estimate)


def _summarise(trials: Trials, delivery: Delivery, latency: float, started: float) -> Summary:
    estimate, members, data = delivery.estimate, delivery.choice.weights, trials.data
    last_of_round = {one.round: one.generation for one in trials.candidates if one.is_from_search}
    return Summary(
        run=str(trials.run.path),
        expected_accuracy=estimate.accuracy if estimate else None,
        expected_accuracy_interval=estimate.interval if estimate else None,
        expected_balanced_accuracy=estimate.balanced_accuracy if estimate else None,
        at_chance=bool(estimate and estimate.at_chance),
        held_out_accuracy=estimate.measured_accuracy if estimate else None,
        held_out_images=estimate.images if estimate else 0,
        held_out_groups=estimate.groups if estimate else 0,
        images=len(data.labels),
        skipped_images=len(data.record.skipped),
        classes=data.classes,
        members=len(members),
        parameters=sum(trials.candidates[member].parameters for member in members),
        latency_ms=math.floor(1e5 * latency) / 100,
        candidates=len(trials.candidates),
        generations=sum(1 + generation for generation in last_of_round.values()),
        search_stopped_by=delivery.stopped_by,
        steps=trials.round.earlier_steps + trials.budget.steps,
        seconds=round(time.monotonic() - started, 2),
        device=str(trials.worker.hardware.device),
    )
