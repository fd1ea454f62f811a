"""The executor for a Dask cluster. It is imported only where one is asked for.

Each piece of work is pinned to a worker that has the images. Dask would retry a lost job with its whole allowance, and
so overrun --time; here the driver sees the loss and decides.
"""

from __future__ import annotations

import math
import pickle
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import cloudpickle
import distributed
import torch

from avidity.budget import Budget
from avidity.engine import remote
from avidity.engine.executor import Item, Result, Shared
from avidity.errors import AvidityError
from avidity.models.graph.genome import HYPER_PARAMETERS
from avidity.models.graph.operations import BUILDERS, BUILT_IN
from avidity.models.registry import BUILT_IN_FAMILIES, FAMILIES
from avidity.training.job import Job, Outcome
from avidity.training.loop import Checkpoints
from avidity.training.trainer import Trainer

_POLL_SECONDS = 0.25
"""The interval at which the scheduler is asked which workers there are."""
_SECONDS_WITHOUT_WORKERS = 60.0
"""How long to wait for new workers, when all of someone else's cluster have gone."""
_SECONDS_OF_GRACE = 15.0
"""How long a job may overrun its time before its worker is taken to have frozen."""
_MOST_TRIES = 3
_LOSSES = (CancelledError, distributed.KilledWorker, OSError, TimeoutError)
"""The errors that mean that a worker has gone."""


@dataclass
class _Worker:
    """The driver's record of one Dask worker."""

    address: str
    state: distributed.Future[Any]
    has_mosaics: bool = False
    shared: str | None = None
    """The name of the shared value that the worker holds."""


@dataclass
class _Request:
    """A job, or one item of a map, that is waiting for a worker or running on one."""

    send: Callable[[_Worker, str], distributed.Future[Any]]
    """Submits the work to a worker under a key. It is called again if that worker is lost."""
    started: float
    job: Job | None = None
    result: Future[Any] = field(default_factory=Future)
    tries: int = 0
    key: str = ""
    address: str = ""
    running: distributed.Future[Any] | None = None

    @property
    def seconds(self) -> float:
        return self.job.allowance.seconds if self.job else math.inf


class ClusterExecutor:
    """An Executor whose workers are those of a Dask cluster."""

    def __init__(
        self, trainer: Trainer, client: distributed.Client, own: int, device: str, precision: str, budget: Budget
    ) -> None:
        """`own` is how many workers avidity has started on this machine, and 0 for someone else's cluster."""
        self._client, self._store, self._budget, self._clock = client, trainer.data.store, budget, budget.clock
        self._news, self._next_poll, self._patience = threading.Event(), 0.0, 0 if own else _SECONDS_WITHOUT_WORKERS
        self._workers: dict[str, _Worker] = {}
        self._requests: list[_Request] = []
        self._frozen: set[str] = set()
        self._shared: tuple[object, str, bytes] = (self, "", b"")
        operations = {name: (BUILDERS[name], HYPER_PARAMETERS[name]) for name in BUILDERS.keys() - BUILT_IN}
        families = {name: FAMILIES[name] for name in FAMILIES.keys() - BUILT_IN_FAMILIES}
        without_pixels = replace(self._store, pixels=self._store.pixels[:0].copy(), large_originals=())
        data = replace(trainer.data, store=without_pixels)
        # A worker that avidity has started sees only its own GPU.
        kind = trainer.hardware.device.type
        devices = torch.cuda.device_count() if kind == "cuda" and ":" not in device else 1
        device, sharers = (kind, math.ceil(own / devices)) if own else (device, 1)
        setup = remote.WorkerSetup(data, device, precision, trainer.repeatable, sharers, operations, families)
        self._setup = cloudpickle.dumps(setup)

    @property
    def workers(self) -> int:
        return max(len(self._ready()), 1)

    def start(self, job: Job, checkpoints: Checkpoints | None = None) -> Future[Outcome]:
        def send(worker: _Worker, key: str) -> distributed.Future[Any]:
            if job.architecture.input.tiles and not worker.has_mosaics:
                worker.state = self._submit(worker.address, remote.add_mosaics, worker.state, self._store.mosaics)
                worker.has_mosaics = True
            rest = replace(job, allowance=job.allowance.after(self._clock() - request.started))
            return self._submit(worker.address, remote.run_job, worker.state, cloudpickle.dumps(rest), key=key)

        self._requests.append(request := _Request(send, self._clock(), job))
        request.result.add_done_callback(lambda _: self._stop(request))
        self._dispatch()
        return request.result

    def wait(self, futures: Sequence[Future[Any]]) -> None:
        workers, last_seen = self.workers, self._clock()
        while True:
            self._collect()
            self._dispatch()
            if any(future.done() for future in futures) or self.workers > workers:
                return
            if self._workers:
                last_seen = self._clock()
            elif self._budget.seconds_left() < 0 or self._clock() - last_seen >= self._patience:
                raise AvidityError("Every worker has gone. Start some again, and resume the run.")
            self._pause()

    def map(
        self, function: Callable[[Trainer, Shared, Item], Result], shared: Shared, items: Sequence[Item]
    ) -> list[Result]:
        if shared is not self._shared[0]:
            self._shared = shared, uuid.uuid4().hex, cloudpickle.dumps(shared)
        _, name, packed = self._shared

        def send(item: Item, worker: _Worker, key: str) -> distributed.Future[Any]:
            arguments, worker.shared = (function, name, None if worker.shared == name else packed, item), name
            return self._submit(worker.address, remote.call, worker.state, cloudpickle.dumps(arguments), key=key)

        self._requests += (requests := [_Request(partial(send, item), self._clock()) for item in items])
        while waiting := [request.result for request in requests if not request.result.done()]:
            self.wait(waiting)
        return [request.result.result() for request in requests]

    def await_workers(self, count: int, seconds: float) -> None:
        """Wait until that many workers have the images, and so have all others that have connected."""
        deadline = self._clock() + seconds
        while self._poll_workers() < max(count, len(self._workers)) and self._clock() < deadline:
            self._pause()
        if not self._ready():
            raise AvidityError(
                f"No worker was ready within {seconds:.0f}s. Start the workers first, or give more time."
            )

    def close(self) -> None:
        """Stop what is running, and free the workers' copies of the images."""
        for request in self._requests:
            request.result.cancel()
        self._workers.clear()

    def _stop(self, request: _Request) -> None:
        if request.result.cancelled() and request.running:
            with suppress(*_LOSSES):
                self._client.run(remote.cancel, request.key, workers=[request.address], on_error="ignore")
        request.running = None

    def _ready(self) -> list[_Worker]:
        return [worker for worker in self._workers.values() if worker.state.status == "finished" or worker.has_mosaics]

    def _poll_workers(self) -> int:
        """Forget workers that have gone, and send the images to new ones. Returns how many are ready."""
        if time.monotonic() >= self._next_poll:
            try:
                present, self._next_poll = self._client.nthreads(), time.monotonic() + _POLL_SECONDS
            except Exception:  # A closed client raises errors of several kinds.
                raise AvidityError("The Dask scheduler has gone. Start it again, and resume the run.") from None
            self._workers = {address: worker for address, worker in self._workers.items() if address in present}
            for address in sorted(present.keys() - self._workers.keys() - self._frozen):
                with suppress(*_LOSSES):
                    state = self._submit(address, remote.set_up, self._store.pixels, self._setup)
                    self._workers[address] = _Worker(address, state)
        for address, worker in self._workers.items():
            if worker.state.status == "error" and not isinstance(cause := worker.state.exception(), _LOSSES):
                raise AvidityError(
                    f"The worker {address} cannot run avidity ({cause}). Install the same release there."
                )
        return len(self._ready())

    def _collect(self) -> None:
        """Take in the results that have arrived, and free the requests whose workers have gone."""
        self._poll_workers()
        self._requests = [request for request in self._requests if not request.result.done()]
        for request in self._requests:
            if not (running := request.running) or request.address not in self._workers:
                request.running = None
            elif running.done():
                request.running = None
                if running.status == "error" and not isinstance(error := running.exception(), distributed.KilledWorker):
                    request.result.set_exception(error)
                    continue
                try:
                    request.result.set_result(pickle.loads(running.result(timeout=_SECONDS_WITHOUT_WORKERS)))
                except _LOSSES:
                    del self._workers[request.address]
            elif self._clock() - request.started > 1.1 * request.seconds + _SECONDS_OF_GRACE:
                # Dask takes five minutes to give up on a node that has frozen.
                self._frozen.add(self._workers.pop(request.address).address)
                request.running = None

    def _dispatch(self) -> None:
        """Send waiting requests to free workers."""
        for request in (request for request in self._requests if not (request.running or request.result.done())):
            busy = {other.address for other in self._requests if other.running}
            # The time that was meant for a lost job is gone, whereas its steps can be taken again.
            if request.tries >= (1 if math.isfinite(request.seconds) else _MOST_TRIES):
                if not request.job:
                    raise AvidityError("Workers keep dying at the same task. Look in their logs, and at their memory.")
                request.result.set_result(Outcome(steps=1, failure="lost"))
            elif worker := next((worker for worker in self._ready() if worker.address not in busy), None):
                request.address, request.key, request.tries = worker.address, uuid.uuid4().hex, request.tries + 1
                try:
                    request.running = request.send(worker, request.key)
                except _LOSSES:
                    del self._workers[worker.address]

    def _submit(
        self, address: str, function: Callable[..., Any], *arguments: Any, key: str = ""
    ) -> distributed.Future[Any]:
        """Send the arguments to that worker alone, so that they do not enter the scheduler's graph."""
        scatter = partial(self._client.scatter, workers=[address], hash=False, timeout=2)
        sent = [value if isinstance(value, distributed.Future) else scatter([value])[0] for value in arguments]
        future = self._client.submit(function, *sent, *[key] * bool(key), workers=[address], pure=False)
        future.add_done_callback(lambda _: self._news.set())
        return future

    def _pause(self) -> None:
        self._news.wait(_POLL_SECONDS)
        self._news.clear()
