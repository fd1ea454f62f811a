"""The driver's side of a Dask cluster. It is imported only where one is asked for.

Each task is pinned to a worker that has the images. Dask would retry a lost task with its whole allowance, and so
overrun --time; here the driver sees the loss and decides.
"""

from __future__ import annotations

import math
import pickle
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import torch
from distributed import Client, Future, KilledWorker

from avidity.data.training_set import TrainingSet
from avidity.errors import AvidityError
from avidity.nets.build import Architecture
from avidity.nets.operations import BUILDERS, BUILT_IN
from avidity.settings import Settings
from avidity.spaces.graph import HYPER_PARAMETERS
from avidity.training.budget import Budget
from avidity.training.device import Hardware
from avidity.training.loop import Checkpoints
from avidity.training.recipe import Recipe
from avidity.workers import remote
from avidity.workers.job import Job, Outcome
from avidity.workers.local import Item, LocalWorker, Shared
from avidity.workers.task import Result, Task

_SECONDS_BETWEEN_ROLL_CALLS, _SECONDS_WITHOUT_WORKERS = 0.25, 60.0
_LOSSES = (CancelledError, KilledWorker, OSError, TimeoutError)
_MOST_TRIES, _SECONDS_OF_GRACE = 3, 15.0


@dataclass
class _Seat:
    address: str
    host: Future[Any]
    has_mosaics: bool = False
    shared: str | None = None


class _Errand(Task[Any]):
    """`send` puts it on a worker, and is called again if that one is lost."""

    def __init__(self, client: Client, send: Callable[[_Seat, str], Future[Any]], job: Job | None = None) -> None:
        self._client, self.send, self.job, self.is_done = client, send, job, False
        self.started, self.tries, self.key = time.monotonic(), 0, ""
        self.seat: _Seat | None = None
        self.future: Future[Any] | None = None

    @property
    def is_overdue(self) -> bool:
        if not self.job or self.job.allowance.unit != "seconds":
            return False
        return time.monotonic() - self.started > 1.1 * self.job.allowance.amount + _SECONDS_OF_GRACE

    def end_with(self, result: object) -> None:
        self._result, self.is_done, self.future = result, True, None

    def cancel(self) -> None:
        if self.seat and not self.is_done:
            with suppress(*_LOSSES):
                self._client.run(remote.cancel, self.key, workers=[self.seat.address], on_error="ignore")
        self.end_with(None)


class Cluster(LocalWorker):
    """What cannot be handed on, such as SI-ENAS's sampled training, still runs in this process."""

    def __init__(
        self, data: TrainingSet, hardware: Hardware, settings: Settings, client: Client, own: int, budget: Budget
    ) -> None:
        """`own` is how many workers avidity has started on this machine; 0 for someone else's cluster."""
        super().__init__(data, hardware, repeatable=settings.steps is not None)
        self._client, self._news, self._roll_called = client, threading.Event(), 0.0
        self._seats: dict[str, _Seat] = {}
        self._errands: list[_Errand] = []
        self._silent: set[str] = set()
        self._budget, self._patience = budget, 0 if own else _SECONDS_WITHOUT_WORKERS
        self._shared: tuple[object, str, bytes] = (self, "", b"")
        operations = {name: (BUILDERS[name], HYPER_PARAMETERS[name]) for name in BUILDERS.keys() - BUILT_IN}
        store = replace(data.store, pixels=data.store.pixels[:0].copy(), large_originals=())
        # An own worker sees only its own GPU.
        devices = torch.cuda.device_count() if hardware.device.type == "cuda" and ":" not in settings.device else 1
        device, sharers = (hardware.device.type, math.ceil(own / devices)) if own else (settings.device, 1)
        luggage = remote.Luggage(
            replace(data, store=store), device, settings.training.precision, self._repeatable, sharers, operations
        )
        self._luggage = cloudpickle.dumps(luggage)

    @property
    def slots(self) -> int:
        return max(len(self._ready()), 1)

    def await_workers(self, count: int, seconds: float) -> None:
        """Until that many have the images, and so have all others that are there."""
        deadline = time.monotonic() + seconds
        while self._call_roll() < max(count, len(self._seats)) and time.monotonic() < deadline:
            self._pause()
        if not self._ready():
            raise AvidityError(
                f"No worker was ready within {seconds:.0f}s. Start the workers first, or give more time."
            )

    def start(self, job: Job, checkpoints: Checkpoints | None) -> Task[Outcome]:
        def send(seat: _Seat, key: str) -> Future[Any]:
            if job.architecture.input.tiles and not seat.has_mosaics:
                seat.host = self._submit(seat.address, remote.take_mosaics, seat.host, self.data.store.mosaics)
                seat.has_mosaics = True
            spent = (time.monotonic() - errand.started) * (job.allowance.unit == "seconds")
            rest = replace(job, allowance=replace(job.allowance, amount=job.allowance.amount - spent))
            return self._submit(seat.address, remote.run_job, seat.host, pickle.dumps(rest), key=key)

        errand = _Errand(self._client, send, job)
        self._errands.append(errand)
        self._dispatch()
        return errand

    def wait(self, tasks: Sequence[Task[Any]]) -> None:
        """Also returns when a worker has joined."""
        slots, last_seen = self.slots, time.monotonic()
        while True:
            self._collect()
            self._dispatch()
            if any(task.is_done for task in tasks) or self.slots > slots:
                return
            last_seen = time.monotonic() if self._seats else last_seen
            is_overtime = self._budget.unit == "seconds" and self._budget.left() < 0
            if not self._seats and (is_overtime or time.monotonic() - last_seen > self._patience):
                raise AvidityError("Every worker has gone. Start some again, and resume the run.")
            self._pause()

    def spread(
        self, function: Callable[[LocalWorker, Shared, Item], Result], shared: Shared, items: Sequence[Item]
    ) -> list[Result]:
        if shared is not self._shared[0]:
            self._shared = shared, uuid.uuid4().hex, cloudpickle.dumps(shared)
        _, name, packed = self._shared

        def errand_for(item: Item) -> _Errand:
            def send(seat: _Seat, key: str) -> Future[Any]:
                request, seat.shared = (function, name, None if seat.shared == name else packed, item), name
                return self._submit(seat.address, remote.call, seat.host, cloudpickle.dumps(request), key=key)

            return _Errand(self._client, send)

        self._errands += (errands := list(map(errand_for, items)))
        while waiting := [errand for errand in errands if not errand.is_done]:
            self.wait(waiting)
        return [errand.result() for errand in errands]

    def has_room_for(self, architecture: Architecture, batch_size: int) -> bool:
        return self.spread(lambda worker, *_: worker.has_room_for(architecture, batch_size), 0, [0])[0]

    def seconds_per_step(self, architecture: Architecture, recipe: Recipe, *, eager: bool = False) -> float:
        if eager:
            return super().seconds_per_step(architecture, recipe, eager=True)
        return self.spread(lambda worker, *_: worker.seconds_per_step(architecture, recipe), 0, [0])[0]

    def close(self) -> None:
        """Stops what is running, and frees the workers' copies of the images."""
        for errand in self._errands:
            errand.cancel()
        self._seats.clear()

    def _ready(self) -> list[_Seat]:
        return [seat for seat in self._seats.values() if seat.host.status == "finished" or seat.has_mosaics]

    def _call_roll(self) -> int:
        """Forgets workers that have gone, and sends the images to new ones. Returns how many are ready."""
        if time.monotonic() - self._roll_called > _SECONDS_BETWEEN_ROLL_CALLS:
            try:
                present, self._roll_called = self._client.nthreads(), time.monotonic()
            except Exception:  # A closed client raises errors of several kinds.
                raise AvidityError("The Dask scheduler has gone. Start it again, and resume the run.") from None
            self._seats = {address: seat for address, seat in self._seats.items() if address in present}
            for address in sorted(present.keys() - self._seats.keys() - self._silent):
                with suppress(*_LOSSES):
                    host = self._submit(address, remote.move_in, self.data.store.pixels, self._luggage)
                    self._seats[address] = _Seat(address, host)
        for seat in self._seats.values():
            if seat.host.status == "error" and not isinstance(cause := seat.host.exception(), _LOSSES):
                raise AvidityError(
                    f"The worker {seat.address} cannot run avidity ({cause}). Install the same release there."
                )
        return len(self._ready())

    def _collect(self) -> None:
        self._call_roll()
        for errand in (errand for errand in self._errands if errand.future):
            assert errand.future and errand.seat
            if errand.seat.address not in self._seats:
                errand.future = None
            elif errand.future.done():
                try:
                    errand.end_with(pickle.loads(errand.future.result(timeout=_SECONDS_WITHOUT_WORKERS)))
                except _LOSSES as error:
                    if errand.future.status == "error" and not isinstance(error, KilledWorker):
                        raise
                    errand.future = None
                    del self._seats[errand.seat.address]
            elif errand.is_overdue:
                # Dask takes five minutes to give up on a node that has frozen.
                self._silent.add(self._seats.pop(errand.seat.address).address)
                errand.future = None
        self._errands = [errand for errand in self._errands if not errand.is_done]

    def _dispatch(self) -> None:
        for errand in (errand for errand in self._errands if not (errand.future or errand.is_done)):
            busy = {other.seat.address for other in self._errands if other.future and other.seat}
            seat = next((seat for seat in self._ready() if seat.address not in busy), None)
            # Time that was meant for a lost candidate cannot be had again later. Steps can.
            is_late = errand.tries and errand.job and errand.job.allowance.unit == "seconds"
            if is_late or errand.tries >= _MOST_TRIES:
                if not errand.job:
                    raise AvidityError("Workers keep dying at the same task. Look in their logs, and at their memory.")
                errand.end_with(Outcome(steps=1, failure="lost"))
            elif seat:
                errand.seat, errand.key, errand.tries = seat, f"avidity-{uuid.uuid4().hex}", errand.tries + 1
                try:
                    errand.future = errand.send(seat, errand.key)
                except _LOSSES:
                    del self._seats[seat.address]

    def _submit(
        self, address: str, function: Callable[..., Any], *arguments: Any, key: str | None = None
    ) -> Future[Any]:
        """Data goes to that worker alone, and not into the scheduler's graph."""
        sent = [
            one if isinstance(one, Future) else self._client.scatter([one], workers=[address], hash=False, timeout=2)[0]
            for one in arguments
        ]
        future = self._client.submit(function, *sent, *[key] * bool(key), workers=[address], pure=False)
        future.add_done_callback(lambda _: self._news.set())
        return future

    def _pause(self) -> None:
        self._news.wait(_SECONDS_BETWEEN_ROLL_CALLS)
        self._news.clear()
