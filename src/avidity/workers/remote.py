"""What runs inside a Dask worker. It holds the images once, and does one thing at a time."""

import pickle
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from distributed import get_worker

from avidity.data.images import Pixels
from avidity.data.training_set import TrainingSet
from avidity.nets.operations import BUILDERS
from avidity.spaces.graph import HYPER_PARAMETERS
from avidity.training.device import choose_hardware
from avidity.training.snapshots import Snapshot
from avidity.workers.job import Job, Outcome
from avidity.workers.local import LocalWorker

# PyTorch's random state and thread count belong to the process.
_ONE_AT_A_TIME = threading.Lock()
_cancelled: set[str] = set()


@dataclass(frozen=True)
class Luggage:
    """All that a worker needs besides the pixels."""

    data: TrainingSet
    device: str
    precision: str
    repeatable: bool
    sharers: int
    """How many workers share this one's memory."""
    operations: dict[str, tuple[Any, Any]]
    """The user's own: each one's builder and choices."""


@dataclass
class Host:
    worker: LocalWorker
    shared: dict[str, Any] = field(default_factory=dict)


class _Cancelled(Exception):
    pass


@dataclass(frozen=True)
class _Watch:
    """In the place of checkpoints, which only the driver could write. It ends training that is no longer wanted."""

    key: str

    def last(self) -> None:
        return None

    def is_due(self) -> bool:
        return self.key in _cancelled

    def save(self, snapshot: Snapshot) -> None:
        raise _Cancelled


def move_in(pixels: Pixels, packed: bytes) -> Host:
    luggage: Luggage = pickle.loads(packed)
    for name, (builder, choices) in luggage.operations.items():
        BUILDERS[name], HYPER_PARAMETERS[name] = builder, choices
    hardware = choose_hardware(luggage.device, luggage.precision)
    allowed = get_worker().memory_manager.memory_limit if hardware.device.type == "cpu" else None
    hardware = replace(hardware, ceiling=allowed or hardware.memory // luggage.sharers)
    data = replace(luggage.data, store=replace(luggage.data.store, pixels=pixels))
    return Host(LocalWorker(data, hardware, repeatable=luggage.repeatable))


def take_mosaics(host: Host, mosaics: Pixels) -> Host:
    vars(host.worker.data.store)["mosaics"] = mosaics
    return host


def run_job(host: Host, packed: bytes, key: str) -> bytes:
    job: Job = pickle.loads(packed)
    arrived = time.monotonic()

    def run() -> Outcome:
        waited = (time.monotonic() - arrived) * (job.allowance.unit == "seconds")
        try:
            shortened = replace(job, allowance=replace(job.allowance, amount=job.allowance.amount - waited))
            return host.worker.run(shortened, _Watch(key))
        except _Cancelled:
            return Outcome(failure="lost")

    return _alone(run)


def call(host: Host, packed: bytes, key: str) -> bytes:
    """The shared value comes with the first call that needs it, and stays until another does."""
    function, name, shared, item = pickle.loads(packed)
    if shared is not None:
        host.shared = {name: pickle.loads(shared)}
    return _alone(lambda: function(host.worker, host.shared[name], item))


def cancel(key: str) -> None:
    _cancelled.add(key)


def _alone(work: Callable[[], object]) -> bytes:
    with _ONE_AT_A_TIME:
        torch.set_num_threads(get_worker().state.nthreads)
        return pickle.dumps(work())
