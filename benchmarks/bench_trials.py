"""Trials in a throw-away run folder, for benchmarks that reach inside a search."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from pathlib import Path

from avidity.allocator import keep_freed_memory
from avidity.data.training_set import read_training_set
from avidity.runs.folder import RunFolder
from avidity.search.rounds import Round
from avidity.search.trials import Trials
from avidity.settings import Settings
from avidity.training.budget import Budget
from avidity.training.device import choose_hardware
from avidity.workers.local import LocalWorker


@contextmanager
def open_trials(data: str, settings: Settings, device: str) -> Iterator[Trials]:
    keep_freed_memory()
    hardware = choose_hardware(device, settings.training.precision)
    worker = LocalWorker(read_training_set(data, settings, lambda _: None), hardware, repeatable=False)
    budget = Budget(settings.steps or inf, "steps", time.monotonic())
    with tempfile.TemporaryDirectory() as scratch, RunFolder.create(Path(scratch), {}) as run:
        yield Trials(worker, run, budget, settings, Round())
