"""The `fit` command: check the request, read the data, and run the first round."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from avidity.budget import Budget, Clock, make_budget
from avidity.data.sources import Data
from avidity.data.training_set import SavedFolds, read_training_set
from avidity.engine import Round
from avidity.engine.workers import HERE, Where, start_workers
from avidity.errors import AvidityError
from avidity.models import Genome
from avidity.progress import Observer
from avidity.rounds import RoundRunner
from avidity.runs.folder import RunFolder, check_vacant
from avidity.runs.summary import Summary
from avidity.settings import SearchSettings, Settings
from avidity.strategies.registry import strategy_named


def fit(
    data: Data,
    out: Path,
    settings: Settings,
    observer: Observer,
    clock: Clock,
    starts: Sequence[Genome] = (),
    where: Where = HERE,
) -> Summary:
    """Train an ensemble, and save it in a new run folder. `starts` are genomes to begin from."""
    _check_starts(settings.strategy, settings.search, starts)
    check_vacant(out)
    budget = make_budget(settings.time, settings.steps, clock)
    with open_runner(data, settings, budget, observer, where) as runner:
        for note in runner.data.record.notes:
            observer.note(note)
        manifest = runner.plan(settings, budget, starts, Round(is_from_genomes=bool(starts)))
        with RunFolder.create(out, manifest) as run:
            return runner.run(run, manifest, settings, budget)


@contextmanager
def open_runner(
    data: Data, settings: Settings, budget: Budget, observer: Observer, where: Where, saved: SavedFolds | None = None
) -> Iterator[RoundRunner]:
    """Start the workers, read the images and hand them over."""
    precision, repeatable = settings.training.precision, settings.steps is not None
    with start_workers(where, settings.device, precision, budget, repeatable=repeatable) as connect:
        observer.phase("Reading the data")
        trainer, executor = connect(read_training_set(data, settings, partial(_require_time, budget), saved))
        _require_time(budget, budget.price(seconds=partial(trainer.images.seconds_to_fill, budget.clock)))
        yield RoundRunner(data, trainer, executor, observer)


def _check_starts(strategy: str, search: SearchSettings, starts: Sequence[Genome]) -> None:
    if not all(isinstance(start, strategy_named(strategy).genomes) for start in starts):
        raise AvidityError(f"These genomes are not of a space that {strategy} searches. Leave out --strategy.")
    if search.keep_searching and not starts:
        raise AvidityError("--keep-searching needs something to go on from. Add --from RUN or --genome FILE.json.")
    if starts and not (search.final_training or search.keep_searching):
        raise AvidityError("With --search-only there is nothing to do with these genomes. Add --keep-searching.")


def _require_time(budget: Budget, seconds_of_reading: float) -> None:
    if seconds_of_reading > budget.seconds_left():
        needed = budget.clock() + seconds_of_reading
        raise AvidityError(
            f"A limit of {budget.amount:g}s is too short: starting and reading this data alone takes about "
            f"{needed:.1f}s. Use --time {math.ceil(1.3 * needed + 5)}s at the least; more gives a better model."
        )
