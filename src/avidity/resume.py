"""The `resume` command: finish a round that was stopped, and start another one if the run is given more time."""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from avidity.budget import Budget, Clock, OutOfTime, TimeBudget, make_budget
from avidity.data.training_set import SavedFolds
from avidity.engine import Round, SearchState
from avidity.engine.checkpoints import seconds_left_at_stop
from avidity.engine.engine import ReplayError
from avidity.engine.history import read_journal
from avidity.engine.workers import HERE, Where
from avidity.errors import AvidityError
from avidity.fit import open_runner
from avidity.models.registry import adapter_for
from avidity.progress import Observer
from avidity.rounds import RoundRunner
from avidity.runs.folder import FOLDS, SEARCH_STATE, SUMMARY, RunFolder, weights_file
from avidity.runs.summary import Summary
from avidity.settings import Settings, resolve_settings
from avidity.starts import without_sizes
from avidity.strategies.registry import strategy_named

_LONGEST_STRETCH = 2.0
"""A stopped round takes all the time that is given, up to this multiple of what it had left."""
_SHORTEST_ROUND = 10.0
"""Fewer seconds than these are not worth a new round, and go to the stopped one."""
_SECONDS_TO_STOP = 1.5


def resume(
    path: Path,
    observer: Observer,
    clock: Clock,
    time_limit: str | float | None = None,
    steps: int | None = None,
    data: str | None = None,
    device: str | None = None,
    where: Where = HERE,
) -> Summary | None:
    """`data` is where the same images lie now. Returns None if the time ends before a budget in steps does."""
    with RunFolder.open(path).locked() as run:
        manifest, is_more = run.manifest(), time_limit is not None or steps is not None
        settings = resolve_settings(None, manifest["settings"], device=device)
        more = resolve_settings(None, settings.model_dump(), time=time_limit, steps=steps)
        if run.has(SUMMARY) and not is_more:
            observer.note("This run has finished. Add --time to give it more.")
            return replace(run.read_record(SUMMARY, Summary), run=str(path))

        if (source := data or manifest["data"]) is None:
            raise AvidityError("This run's images were given in Python. Save them as an .npz, and name it with --data.")
        if not data and Path(source).is_absolute() and not Path(source).exists():
            raise AvidityError(f"The run's data is no longer at {source}. Say where it is now with --data.")
        limit = make_budget(None if time_limit is None else more.time, None, clock)
        saved = {name: tensor.numpy() for name, tensor in run.read_tensors(FOLDS).items()} if run.has(FOLDS) else {}
        folds = SavedFolds(saved["folds"], saved.get("groups")) if saved else None
        with open_runner(source, settings, limit, observer, where, folds) as runner:
            has_same_labels = np.array_equal(
                saved.get("labels", runner.data.labels), runner.data.labels, equal_nan=True
            )
            if not has_same_labels or manifest["data_digest"] not in (None, runner.data.digest):
                raise AvidityError(
                    f"The images, labels or groups in {source} are not those that this run began with. Put them back, "
                    "or start a new run from this one's networks: avidity fit DATA --from RUN --out NEW."
                )
            run.cut_journal()
            if not run.has(SUMMARY):
                summary = _finish_round(runner, run, settings, limit, observer)
                if not (summary and is_more) or limit.left() < _SHORTEST_ROUND:
                    return summary
            return _new_round(runner, run, more, make_budget(more.time, more.steps, clock))


def _finish_round(
    runner: RoundRunner, run: RunFolder, settings: Settings, limit: Budget, observer: Observer
) -> Summary | None:
    """`limit` is this command's time limit. Returns None if that ends first."""
    current, trials, clock = _round_of(run), read_journal(run), limit.clock
    # Trials that failed at the end get another try, since the memory may be free by now.
    while len(trials) > current.first_candidate and trials[-1].failure:
        trials.pop()
    run.cut_journal(len(trials))
    budget = Budget(settings.steps or math.inf, clock, deadline=clock() + limit.left() - _SECONDS_TO_STOP)
    if settings.time:
        left = seconds_left_at_stop(run, current, trials, settings.time)
        takes_all = limit.left() <= max(_LONGEST_STRETCH * left, left + _SHORTEST_ROUND)
        budget = limit if takes_all else TimeBudget(left, clock, started=clock())
    with suppress(OutOfTime):
        try:
            return runner.run(run, run.manifest(), settings, replace(budget))
        except ReplayError:
            observer.note("Another release began this run, so the rest of its budget is planned afresh.")
            spent = budget.price(steps=sum(trial.steps for trial in trials[current.first_candidate :]))
            return _new_round(runner, run, settings, replace(budget, amount=budget.amount - spent))
    return None


def _new_round(runner: RoundRunner, run: RunFolder, settings: Settings, budget: Budget) -> Summary:
    last, trials, strategy = _round_of(run), read_journal(run), strategy_named(settings.strategy)
    carried = [trial for trial in trials if not trial.failure and run.has(weights_file(trial.id))]
    population = run.read_record(SEARCH_STATE, SearchState).population if run.has(SEARCH_STATE) else ()
    genomes = [trial.genome for trial in [trials[number] for number in population] or carried]
    keeps_genomes = strategy.keeps_genomes or last.is_from_genomes
    genomes = [genome for genome in genomes if keeps_genomes and genome.kind != "trunk"]
    starts = [genome for index, genome in enumerate(genomes) if genome not in genomes[:index]]
    values = without_sizes(settings.model_dump()) if starts else settings.model_dump()
    kept = strategy.settings_to_keep(run.manifest()["plan"]) if carried else {}
    settings = resolve_settings(kept, values, search={"keep_searching": bool(starts and population)})
    steps = run.read_record(SUMMARY, Summary).steps if run.has(SUMMARY) else sum(trial.steps for trial in trials)
    new = Round(last.number + 1, len(trials), tuple(trial.id for trial in carried), None, steps, last.is_from_genomes)
    run.reopen(manifest := runner.plan(settings, budget, starts, new))
    return runner.run(run, manifest, settings, budget)


def _round_of(run: RunFolder) -> Round:
    return adapter_for(Round).validate_python(run.manifest()["round"])
