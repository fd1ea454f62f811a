"""Goes on with a run that was stopped, or gives one more time."""

import math
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from avidity.data.folds import Indices
from avidity.data.training_set import SavedFolds, TrainingSet
from avidity.errors import AvidityError
from avidity.fit import budget_of, carry_out, manifest_of, plan_round, read_into_worker
from avidity.runs.folder import FOLDS, SEARCH_STATE, STORE, SUMMARY, RunFolder, weights_file
from avidity.runs.summary import Summary
from avidity.search.candidate import Candidate
from avidity.search.population import SearchState
from avidity.search.progress import Observer
from avidity.search.rounds import ReplayError, Round, last_checkpoint
from avidity.search.starts import without_frames
from avidity.search.strategies import STRATEGIES
from avidity.search.trials import Trials
from avidity.settings import IMMUNES_STRATEGIES, Settings, resolve_settings
from avidity.spaces.transfer import TrunkGenome
from avidity.training.budget import Budget, OutOfTime
from avidity.workers.hiring import HERE, Where, hiring
from avidity.workers.local import LocalWorker

_LONGEST_STRETCH, _SHORTEST_ROUND = 2.0, 10.0
"""A stopped round takes all the time that is given, up to this multiple of what it had left or these seconds more."""
_SECONDS_TO_STOP = 1.5


def resume(
    path: Path,
    observer: Observer,
    started: float,
    time_limit: str | float | None = None,
    steps: int | None = None,
    data: str | None = None,
    device: str | None = None,
    where: Where = HERE,
) -> Summary | None:
    """`data` is where the same images lie now. Returns None if the time ends before a budget in steps does."""
    with RunFolder.open(path).locked() as run, ExitStack() as stack:
        manifest, is_more = run.manifest(), time_limit is not None or steps is not None
        settings = resolve_settings(None, manifest["settings"], device=device)
        more = resolve_settings(None, settings.model_dump(), time=time_limit, steps=steps)
        if run.has(SUMMARY) and not is_more:
            observer.note("This run has finished. Add --time to give it more.")
            return replace(run.read_record(SUMMARY, Summary), run=str(path))

        source = data or manifest["data"]
        if source is None:
            raise AvidityError("This run's images were given in Python. Save them as an .npz, and name it with --data.")
        if not data and Path(source).is_absolute() and not Path(source).exists():
            raise AvidityError(f"The run's data is no longer at {source}. Say where it is now with --data.")
        limit = budget_of(more, started) if time_limit is not None else Budget(math.inf, "steps", started)
        hire = stack.enter_context(hiring(where, settings, limit))
        saved = {name: one.numpy() for name, one in run.read_tensors(FOLDS).items()} if run.has(FOLDS) else {}
        folds = SavedFolds(saved["folds"], saved.get("groups")) if saved else None
        worker = read_into_worker(source, settings, limit, observer, hire, folds)
        _require_same_data(worker.data, saved.get("labels"), run, source)
        resumer = _Resumer(run, worker, source, observer, started)
        if not run.has(SUMMARY):
            try:
                summary = resumer.finish_round(settings, limit)
            except OutOfTime:
                return None
            if not is_more or limit.left() < _SHORTEST_ROUND:
                return summary
        return resumer.new_round(more, budget_of(more, started))


def _require_same_data(data: TrainingSet, labels: Indices | None, run: RunFolder, source: str) -> None:
    has_same_labels = labels is None or np.array_equal(labels, data.labels)
    if not has_same_labels or run.manifest().get("data_digest", data.digest) != data.digest:
        raise AvidityError(
            f"The images, labels or groups in {source} are not those that this run began with. Put them back, or "
            "start a new run from this one's networks: avidity fit DATA --from RUN --out NEW."
        )


def _scoring_no_new_images(values: dict[str, Any], manifest: dict[str, Any]) -> dict[str, Any]:
    """A paper's search may not score on more images than in the round before: its survivors trained on the rest."""
    used = manifest["plan"].get("settings")
    if values["strategy"] == "si-enas":
        return values | {"si_enas": values["si_enas"] | {"validation_share": used["validation_share"]}}
    if values["strategy"] in IMMUNES_STRATEGIES:
        partial = values["immunes"]["partial"] | {"validation_share": used["partial"]["validation_share"]}
        return values | {"immunes": values["immunes"] | {"partial": partial}}
    return values


def _saved_plan(settings: Settings, manifest: dict[str, Any]) -> Any:
    try:
        return TypeAdapter(STRATEGIES[settings.strategy].plan).validate_python(manifest["plan"])
    except ValidationError:
        raise ReplayError from None


class _Resumer:
    def __init__(self, run: RunFolder, worker: LocalWorker, source: str, observer: Observer, started: float) -> None:
        self._run, self._worker, self._source, self._observer, self._started = run, worker, source, observer, started
        run.cut_journal()

    def finish_round(self, settings: Settings, limit: Budget) -> Summary:
        """`limit` is this command's."""
        manifest, current, journal = self._run.manifest(), self._round(), self._journal()
        # Candidates that failed at the end get another try, since the memory may be free by now.
        while len(journal) > current.first_candidate and journal[-1].failure:
            journal.pop()
        self._run.cut_journal(len(journal))
        if settings.time:
            left = self._seconds_left(current, journal, settings.time)
            takes_all = limit.left() <= max(_LONGEST_STRETCH * left, left + _SHORTEST_ROUND)
            budget = limit if takes_all else Budget(left, "seconds", time.monotonic())
        else:
            budget = replace(
                budget_of(settings, self._started), deadline=time.monotonic() + limit.left() - _SECONDS_TO_STOP
            )
        try:
            if "round" not in manifest:
                raise ReplayError
            plan = _saved_plan(settings, manifest)
            trials = Trials(self._worker, self._run, budget, settings, current, journal)
            return carry_out(trials, plan, settings, self._observer, self._started)
        except ReplayError:
            self._observer.note("Another release began this run, so the rest of its budget is planned afresh.")
            spent = sum(one.steps for one in journal[current.first_candidate :]) * (budget.unit == "steps")
            return self.new_round(settings, replace(budget, amount=budget.amount - spent, steps=0))

    def new_round(self, settings: Settings, budget: Budget) -> Summary:
        run, last, journal = self._run, self._round(), self._journal()
        carried = [one for one in journal if one.is_sound and run.has(weights_file(one.id))]
        state = run.read_record(SEARCH_STATE, SearchState) if run.has(SEARCH_STATE) else SearchState(0, ())
        genomes = [journal[one].genome for one in state.population] or [one.genome for one in carried]
        # auto sizes its networks to the new budget, and takes up those of its survivors that still suit it.
        if settings.strategy == "auto" and not last.is_from_genomes:
            genomes = []
        genomes = [genome for genome in genomes if not isinstance(genome, TrunkGenome)]
        starts = [genome for index, genome in enumerate(genomes) if genome not in genomes[:index]]
        values = without_frames(settings.model_dump()) if starts else settings.model_dump()
        values = _scoring_no_new_images(values, run.manifest()) if carried else values
        settings = resolve_settings(None, values, search={"keep_searching": bool(starts and state.population)})
        steps = run.read_record(SUMMARY, Summary).steps if run.has(SUMMARY) else sum(one.steps for one in journal)
        new = Round(last.number + 1, len(journal), tuple(one.id for one in carried), None, steps, last.is_from_genomes)
        plan, new = plan_round(self._worker, budget, settings, starts, new, self._observer)
        run.reopen(manifest_of(self._source, self._worker, settings, plan, new))
        trials = Trials(self._worker, run, budget, settings, new, journal)
        return carry_out(trials, plan, settings, self._observer, self._started)

    def _seconds_left(self, current: Round, journal: list[Candidate], whole: float) -> float:
        """By whatever was saved last. Starting up again is not taken from it."""
        readings = [whole, current.budget_left, *(one.budget_left for one in journal[current.first_candidate :])]
        if self._run.has(STORE) and (store := self._run.read_tensors(STORE))["candidates"] == len(journal):
            readings.append(float(store["left"]))
        if checkpoint := last_checkpoint(self._run, current.number, len(journal)):
            readings.append(float(checkpoint["left"]))
        return max(next(reading for reading in reversed(readings) if reading is not None), 0.0)

    def _round(self) -> Round:
        return TypeAdapter(Round).validate_python(self._run.manifest().get("round", {}))

    def _journal(self) -> list[Candidate]:
        return TypeAdapter(list[Candidate]).validate_python(self._run.journal())
