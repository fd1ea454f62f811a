"""One round from top to bottom: plan, search, choose the ensemble, save it and report. `fit` and `resume` share it."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter, ValidationError

from avidity.budget import Budget
from avidity.data.sources import Data
from avidity.engine import CostModel, Engine, History, Round
from avidity.engine.engine import ReplayError, Workspace
from avidity.engine.executor import Executor
from avidity.ensemble.delivery import EnsembleBuilder, Selection
from avidity.ensemble.limits import Limits, seconds_for_one_image
from avidity.ensemble.model import EnsembleRecord, load_ensemble
from avidity.ensemble.out_of_fold import OutOfFold, out_of_fold
from avidity.ensemble.rescue import save_best_so_far
from avidity.errors import AvidityError
from avidity.models import Genome
from avidity.models.registry import adapter_for
from avidity.progress import Observer
from avidity.report.page import write_report
from avidity.report.thumbnails import MISTAKES, save_thumbnails
from avidity.runs.folder import DATA, FOLDS, MODEL, RunFolder
from avidity.runs.summary import RacedKind, Summary
from avidity.settings import Settings
from avidity.strategies.base import Problem, SearchResult
from avidity.strategies.registry import strategy_named
from avidity.training.device import is_out_of_memory
from avidity.training.trainer import Trainer


class RoundRunner:
    def __init__(self, source: Data, trainer: Trainer, executor: Executor, observer: Observer) -> None:
        """`source` is the data as the user gave it, which the trainer and the executor now hold."""
        self._source, self._trainer, self._executor, self._observer = source, trainer, executor, observer
        self.data = trainer.data

    def plan(self, settings: Settings, budget: Budget, starts: Sequence[Genome], new: Round) -> dict[str, Any]:
        """Plan a round, and return the manifest that describes it."""
        self._observer.phase("Planning")
        plan = strategy_named(settings.strategy).make_plan(self._problem(settings, budget), settings, starts)
        source, hardware = self._source if isinstance(self._source, str) else None, self._trainer.hardware
        machine = {"device": str(hardware.device), "precision": str(hardware.dtype), "threads": torch.get_num_threads()}
        return {
            "versions": {"avidity": version("avidity"), "torch": str(torch.__version__)},
            "data": os.path.abspath(source) if source and Path(source).exists() else source,  # noqa: PTH100 - keeps links
            "data_digest": self.data.digest,
            "settings": settings,
            "machine": machine | {"workers": self._executor.workers},
            "round": replace(new, budget_left=budget.reading()),
            "plan": plan,
        }

    def run(self, run: RunFolder, manifest: Mapping[str, Any], settings: Settings, budget: Budget) -> Summary:
        """Carry out the round that the manifest describes, from wherever the run's journal stands."""
        kind, problem = strategy_named(settings.strategy), self._problem(settings, budget)
        try:
            plan = TypeAdapter(kind.plan_type).validate_python(manifest["plan"])
        except ValidationError:
            raise ReplayError from None
        workspace, most = Workspace(self._trainer, self._executor, run), settings.ensemble.max_members
        engine = Engine(workspace, budget, adapter_for(Round).validate_python(manifest["round"]), settings.seed)
        builder = EnsembleBuilder(engine.history, self.data, problem.limits)
        with self._saving_on_failure(builder, workspace, most):
            self._save_data(run)
            result = kind(problem, settings, plan, engine.history).search(engine)
            self._observer.phase("Choosing the ensemble")
            selection = builder.within_limits(_select(builder, result, most))
        selection, latency = _save_model(builder, selection, run)
        if held_out := out_of_fold(run):
            save_thumbnails(run, self.data, held_out.rows[held_out.surest_mistakes(MISTAKES)].tolist())
        if settings.sensitivity:
            self._observer.note(_threshold_in_words(run, settings.sensitivity, held_out))
        summary = self._summarise(run, engine.history, budget, selection, result, latency)
        run.finish(summary.as_json(), [*selection.weights, *(trial.id for trial in result.survivors)])
        write_report(run)
        problem.limits.require_of_model(summary, latency)
        return summary

    def _problem(self, settings: Settings, budget: Budget) -> Problem:
        limits = Limits(self.data, settings.max_params, settings.max_latency)
        return Problem(self.data, budget, CostModel(self._trainer, self._executor, budget), limits, self._observer)

    @contextmanager
    def _saving_on_failure(self, builder: EnsembleBuilder, workspace: Workspace, most_members: int) -> Iterator[None]:
        resume = workspace.run.resume_command
        try:
            yield
        except KeyboardInterrupt:
            self._observer.phase("Stopping")
            is_saved = save_best_so_far(builder, workspace, most_members)
            state = "holds the best model so far" if is_saved else "has no model yet"
            self._observer.note(f"Stopped. The run {state}. To go on: {resume}")
            raise
        except (AvidityError, MemoryError, RuntimeError) as error:
            workspace.unfinished = None
            with suppress(AvidityError):  # The disk may be what failed.
                if save_best_so_far(builder, workspace, most_members):
                    self._observer.note("The run holds the best model so far.")
            if is_out_of_memory(error):
                raise AvidityError(f"The device ran out of memory. Free some, then go on: {resume}") from None
            raise

    def _save_data(self, run: RunFolder) -> None:
        # The notes on grouping are made only once, when the folds are cut.
        if not run.has(DATA):
            run.write_record(DATA, self.data.record)
        arrays = {"labels": self.data.labels, "folds": self.data.folds, "groups": self.data.groups}
        run.write_tensors(FOLDS, {name: torch.from_numpy(array) for name, array in arrays.items()})
        save_thumbnails(run, self.data)

    def _summarise(
        self,
        run: RunFolder,
        history: History,
        budget: Budget,
        selection: Selection,
        result: SearchResult,
        latency: float,
    ) -> Summary:
        estimate = selection.estimate
        of_classes = estimate if self.data.target.has_classes else None
        last_generations = {trial.round: trial.generation for trial in history if trial.is_from_search}
        return Summary(
            run=str(run.path),
            expected_accuracy=of_classes.accuracy if of_classes else None,
            expected_accuracy_interval=of_classes.interval if of_classes else None,
            expected_balanced_accuracy=of_classes.balanced_accuracy if of_classes else None,
            at_chance=bool(estimate and estimate.at_chance),
            held_out_accuracy=of_classes.measured_accuracy if of_classes else None,
            held_out_images=estimate.images if estimate else 0,
            held_out_groups=estimate.groups if estimate else 0,
            input_kind=self.data.store.format.canvas.noun,
            images=len(self.data.labels),
            skipped_images=len(self.data.record.skipped),
            classes=self.data.classes,
            members=len(selection.weights),
            parameters=sum(history[member].parameters for member in selection.weights),
            latency_ms=math.floor(1e5 * latency) / 100,
            candidates=len(history),
            generations=sum(1 + generation for generation in last_generations.values()),
            search_stopped_by=result.stopped_by,
            steps=history.round.earlier_steps + budget.steps_spent,
            seconds=round(budget.clock(), 2),
            device=str(self._trainer.hardware.device),
            race=_race(history, selection),
            task=self.data.target.kind,
            expected=dict(estimate.figures) if estimate else {},
        )


def _threshold_in_words(run: RunFolder, sensitivity: float, held_out: OutOfFold | None) -> str:
    record = run.read_record(MODEL, EnsembleRecord)
    name, needed = record.classes[record.positive], math.ceil(1 / (1 - sensitivity) - 1e-6) - 1
    if not (record.thresholds and held_out):
        return f"No image of {name} was held out, so there is no threshold, and the answer is the likelier class."
    text = f"The answer is {name} from a probability of {record.thresholds[record.positive]:.3g} on."
    if (positives := int((held_out.labels == record.positive).sum())) < needed:
        text += f" That rests on {positives} of its images, but a sensitivity of {sensitivity:.0%} needs {needed}."
    return text


def _race(history: History, selection: Selection) -> tuple[RacedKind, ...]:
    """Return how each kind of network did in this round's race, best first."""
    last = {t.architecture.title: t for t in history.this_round if t.role == "race" and not t.failure}

    def weight(title: str) -> float:
        return sum(own for member, own in selection.weights.items() if history[member].architecture.title == title)

    kinds = (RacedKind(title, trial.generation + 1, trial.accuracy, weight(title)) for title, trial in last.items())
    return tuple(sorted(kinds, key=lambda kind: (-kind.heats, -kind.accuracy)))


def _select(builder: EnsembleBuilder, result: SearchResult, most: int) -> Selection:
    """Earlier rounds' members stay for as long as they add something, so that more time never loses a good model."""
    selection = builder.with_weights(result.weights) if result.weights else builder.choose(result.finalists, most)
    if earlier := [trial for trial in builder.history.carried if trial.may_be_member]:
        return builder.choose(earlier + [builder.history[member] for member in selection.weights], most)
    return selection


def _save_model(builder: EnsembleBuilder, selection: Selection, run: RunFolder) -> tuple[Selection, float]:
    """Save the model, and take members out until it keeps --max-latency. Also returns its seconds for one image."""
    while True:
        run.write_record(MODEL, builder.record(selection))
        ensemble, limit, members = load_ensemble(run), builder.limits.seconds, builder.by_priority(selection)
        if (seconds := seconds_for_one_image(ensemble)) > limit:
            # Another program may have had the cores for a moment.
            seconds = seconds_for_one_image(ensemble)
        if seconds <= limit or len(members) == 1:
            return selection, seconds
        count = min(max(int(len(members) * limit / seconds), 1), len(members) - 1)
        selection = builder.cut(selection, members[:count])
