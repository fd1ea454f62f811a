"""The functions that run inside a Dask worker. It receives the images once, and does one piece of work at a time."""

import pickle
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from distributed import get_worker

from avidity.budget import start_clock
from avidity.data.images import Pixels
from avidity.data.training_set import TrainingSet
from avidity.models import Network
from avidity.models.graph.genome import HYPER_PARAMETERS
from avidity.models.graph.operations import BUILDERS
from avidity.models.registry import FAMILIES, Family
from avidity.training.device import choose_hardware
from avidity.training.job import Outcome
from avidity.training.snapshots import Snapshot
from avidity.training.trainer import Trainer

# PyTorch's random state and thread count belong to the process.
_ONE_AT_A_TIME = threading.Lock()
_cancelled: set[str] = set()


@dataclass(frozen=True)
class WorkerSetup:
    """All that a worker needs besides the pixels."""

    data: TrainingSet
    device: str
    precision: str
    repeatable: bool
    memory_sharers: int
    """How many workers share this one's memory."""
    operations: dict[str, tuple[Any, Any]]
    """The builder and the choices of each operation that a plug-in has registered."""
    families: dict[str, Family]
    """The families that a plug-in has registered."""


@dataclass
class WorkerState:
    """What stays on a worker from one piece of work to the next."""

    trainer: Trainer
    shared: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class _CancellationCheck:
    """Takes the place of checkpoints, which only the driver could write, to end a job that is no longer wanted."""

    key: str

    def begin(self, network: Network) -> None:
        return None

    def is_due(self) -> bool:
        return self.key in _cancelled

    def save(self, snapshot: Snapshot) -> None:
        raise CancelledError


def set_up(pixels: Pixels, packed: bytes) -> WorkerState:
    setup: WorkerSetup = pickle.loads(packed)
    FAMILIES.update(setup.families)
    for name, (builder, choices) in setup.operations.items():
        BUILDERS[name], HYPER_PARAMETERS[name] = builder, choices
    hardware = choose_hardware(setup.device, setup.precision)
    allowed = get_worker().memory_manager.memory_limit if hardware.device.type == "cpu" else None
    hardware = replace(hardware, ceiling=allowed or hardware.memory // setup.memory_sharers)
    data = replace(setup.data, store=replace(setup.data.store, pixels=pixels))
    return WorkerState(Trainer(data, hardware, start_clock(), repeatable=setup.repeatable))


def add_mosaics(state: WorkerState, mosaics: Pixels) -> WorkerState:
    vars(state.trainer.data.store)["mosaics"] = mosaics
    return state


def run_job(state: WorkerState, packed: bytes, key: str) -> bytes:
    job, waited = pickle.loads(packed), start_clock()
    with _exclusively(), suppress(CancelledError):
        job = replace(job, allowance=job.allowance.after(waited()))
        return pickle.dumps(state.trainer.run(job, _CancellationCheck(key)))
    return pickle.dumps(Outcome(failure="lost"))


def call(state: WorkerState, packed: bytes, key: str) -> bytes:
    """Run one item of Executor.map. The shared value comes with the first call that needs it, and is then kept."""
    function, name, shared, item = pickle.loads(packed)
    if shared is not None:
        state.shared = {name: pickle.loads(shared)}
    with _exclusively():
        return pickle.dumps(function(state.trainer, state.shared[name], item))


def cancel(key: str) -> None:
    _cancelled.add(key)


@contextmanager
def _exclusively() -> Iterator[None]:
    with _ONE_AT_A_TIME:
        torch.set_num_threads(get_worker().state.nthreads)
        yield
