"""Goes on with a run that was stopped, or gives one more time."""

import math
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from avidity.data.training_set import TrainingSet
from avidity.errors import AvidityError
from avidity.fit import Summary, budget_of, carry_out, manifest_of, plan_round, read_into_worker
from avidity.runs.folder import CHECKPOINT, FOLDS, SEARCH_STATE, STORE, SUMMARY, RunFolder, weights_file
from avidity.search.candidate import Candidate
from avidity.search.population import SearchState
from avidity.search.progress import Observer
from avidity.search.rounds import ReplayError, Round
from avidity.search.strategies import STRATEGIES
from avidity.search.trials import Trials
from avidity.settings import Settings, resolve_settings
from avidity.training.budget import Budget
from avidity.workers.local import LocalWorker

_LONGEST_STRETCH, _SHORTEST_ROUND = 2.0, 10.0
"""A stopped round takes all the time that is given, up to this multiple of what it had left or these seconds more."""


def resume(
    path: Path,
    observer: Observer,
    started: float,
    time_limit: str | float | None = None,
    steps: int | None = None,
    data: str | None = None,
    device: str | None = None,
) -> Summary:
    """`data` is where the same images lie now, if they were moved."""
    with RunFolder.open(path).locked() as run:
        manifest, is_more = run.manifest(), time_limit is not None or steps is not None
        settings = resolve_settings(None, manifest["settings"], device=device)
        more = resolve_settings(None, settings.model_dump(), time=time_limit, steps=steps)
        if run.has(SUMMARY) and not is_more:
            observer.note("This run has finished. Add --time to give it more.")
            return replace(run.read_record(SUMMARY, Summary), run=str(path))
        if not run.has(SUMMARY) and time_limit is not None and not settings.time:
            raise AvidityError(f"{path} stopped in a budget of steps or epochs. Finish it first: {run.resume_command}")

        source = data or manifest["data"]
        if not data and Path(source).is_absolute() and not Path(source).exists():
            raise AvidityError(f"The run's data is no longer at {source}. Say where it is now with --data.")
        limit = budget_of(more, started) if time_limit is not None else Budget(math.inf, "steps", started)
        worker = read_into_worker(source, settings, limit, observer)
        resumer = _Resumer(run, _with_saved_folds(worker, run, source), source, observer, started)
        if not run.has(SUMMARY):
            left = resumer.seconds_left(settings)
            is_stretched = left is not None and limit.left() <= max(_LONGEST_STRETCH * left, left + _SHORTEST_ROUND)
            summary = resumer.finish_round(settings, limit if is_stretched else resumer.rest_of_budget(settings, left))
            if is_stretched or not is_more:
                return summary
        return resumer.new_round(more, budget_of(more, started))


def _with_saved_folds(worker: LocalWorker, run: RunFolder, source: str) -> LocalWorker:
    """The folds decide who has seen which labels, so they are never cut again."""
    data: TrainingSet = worker.data
    saved = {name: one.numpy() for name, one in run.read_tensors(FOLDS).items()} if run.has(FOLDS) else {}
    has_same_labels = np.array_equal(saved.get("labels", data.labels), data.labels)
    if not has_same_labels or run.manifest().get("data_digest", data.digest) != data.digest:
        raise AvidityError(
            f"The images, labels or groups in {source} are not those that this run began with. Put them back, or "
            "start a new run from this one's networks: avidity fit DATA --from RUN --out NEW."
        )
    worker.data = replace(data, folds=saved.get("folds", data.folds))
    return worker


class _Resumer:
    def __init__(self, run: RunFolder, worker: LocalWorker, source: str, observer: Observer, started: float) -> None:
        self._run, self._worker, self._source, self._observer, self._started = run, worker, source, observer, started
        run.cut_journal()

    def seconds_left(self, settings: Settings) -> float | None:
        """As last saved. None for a budget that is not in seconds."""
        if not settings.time:
            return None
        current, journal = self._round(), self._journal()
        readings = [
            settings.time,
            current.budget_left,
            *(one.budget_left for one in journal[current.first_candidate :]),
        ]
        left = next(reading for reading in reversed(readings) if reading is not None)
        saved = [float(self._run.read_tensors(name)["left"]) for name in (CHECKPOINT, STORE) if self._run.has(name)]
        return max(min([left, *saved]), 0.0)

    def rest_of_budget(self, settings: Settings, left: float | None) -> Budget:
        """Starting up again is not taken from it."""
        return budget_of(settings, self._started) if left is None else Budget(left, "seconds", time.monotonic())

    def finish_round(self, settings: Settings, budget: Budget) -> Summary:
        manifest = self._run.manifest()
        try:
            if "round" not in manifest:
                raise ReplayError
            plan: Any = TypeAdapter(STRATEGIES[settings.strategy].plan).validate_python(manifest["plan"])
            trials = Trials(self._worker, self._run, budget, settings, self._round(), self._journal())
            return carry_out(trials, plan, settings, self._observer, self._started)
        except ReplayError:
            self._observer.note("Another release began this run, so the rest of its budget is planned afresh.")
            return self.new_round(
                settings, replace(budget, amount=budget.amount - budget.steps * (budget.unit == "steps"), steps=0)
            )

    def new_round(self, settings: Settings, budget: Budget) -> Summary:
        run, last, journal = self._run, self._round(), self._journal()
        carried = [one for one in journal if one.is_sound and run.has(weights_file(one.id))]
        state = run.read_record(SEARCH_STATE, SearchState) if run.has(SEARCH_STATE) else SearchState(0, ())
        sources = [journal[one] for one in state.population] or [one for one in carried if one.origin == "final"]
        # auto sizes its networks to the new budget, and takes up those of its survivors that still suit it.
        if settings.strategy == "auto" and not last.is_from_genomes:
            sources = []
        starts = [
            one.genome for index, one in enumerate(sources) if one.genome not in (s.genome for s in sources[:index])
        ]
        settings = settings.changed(search=settings.search.changed(keep_searching=bool(starts and state.population)))
        new = replace(
            last,
            number=last.number + 1,
            first_candidate=len(journal),
            carried=tuple(one.id for one in carried),
            earlier_steps=run.read_record(SUMMARY, Summary).steps
            if run.has(SUMMARY)
            else sum(one.steps for one in journal),
        )
        plan, new = plan_round(self._worker, budget, settings, starts, new, self._observer)
        run.reopen(manifest_of(self._source, self._worker, settings, plan, new))
        trials = Trials(self._worker, run, budget, settings, new, journal)
        return carry_out(trials, plan, settings, self._observer, self._started)

    def _round(self) -> Round:
        return TypeAdapter(Round).validate_python(self._run.manifest().get("round", {}))

    def _journal(self) -> list[Candidate]:
        return TypeAdapter(list[Candidate]).validate_python(self._run.journal())
