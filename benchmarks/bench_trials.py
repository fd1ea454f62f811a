"""An engine in a throw-away run folder, for benchmarks that reach inside a search."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from avidity.allocator import keep_freed_memory
from avidity.budget import Budget, start_clock
from avidity.data.training_set import read_training_set
from avidity.engine import CostModel, Engine, Round
from avidity.engine.engine import Workspace
from avidity.engine.workers import HERE, Where, start_workers
from avidity.ensemble.limits import Limits
from avidity.progress import Observer
from avidity.runs.folder import RunFolder
from avidity.settings import Settings
from avidity.strategies.base import Problem
from avidity.training.trainer import Trainer


@contextmanager
def open_engine(
    data: str, settings: Settings, device: str, where: Where = HERE
) -> Iterator[tuple[Problem, Engine, Trainer]]:
    keep_freed_memory()
    budget = Budget(settings.steps or math.inf, start_clock())
    with (
        start_workers(where, device, settings.training.precision, budget, repeatable=False) as connect,
        tempfile.TemporaryDirectory() as scratch,
        RunFolder.create(Path(scratch), {}) as run,
    ):
        trainer, executor = connect(images := read_training_set(data, settings, lambda _: None))
        problem = Problem(images, budget, CostModel(trainer, executor, budget), Limits(images, None, None), Observer())
        yield problem, Engine(Workspace(trainer, executor, run), budget, Round(), settings.seed), trainer
