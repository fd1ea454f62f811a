"""The interface through which work reaches workers, and its implementation in this process."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, Protocol, TypeVar
from weakref import WeakKeyDictionary

from avidity.training.job import Job, Outcome
from avidity.training.loop import Checkpoints
from avidity.training.trainer import Trainer

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")


class Executor(Protocol):
    """Runs work on trainers that hold the images. cluster.py has the implementation for Dask."""

    @property
    def workers(self) -> int:
        """How many jobs can run at once. It can change during a run."""

    def start(self, job: Job, checkpoints: Checkpoints | None = None) -> Future[Outcome]:
        """Queue a job. Cancelling the future stops it. Only a job in this process uses the checkpoints."""

    def wait(self, futures: Sequence[Future[Any]]) -> None:
        """Return when one of the futures is done, or when a new worker has joined."""

    def map(
        self, function: Callable[[Trainer, Shared, Item], Result], shared: Shared, items: Sequence[Item]
    ) -> list[Result]:
        """Call the function for each item, on any worker. `shared` is sent to each only once, so it must not change."""


class LocalExecutor:
    """Runs each job in the calling thread, when it is waited for."""

    workers = 1

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._queued = WeakKeyDictionary[Future[Outcome], Callable[[], Outcome]]()

    def start(self, job: Job, checkpoints: Checkpoints | None = None) -> Future[Outcome]:
        self._queued[future := Future[Outcome]()] = partial(self._trainer.run, job, checkpoints)
        return future

    def wait(self, futures: Sequence[Future[Any]]) -> None:
        if not any(future.done() for future in futures):
            futures[0].set_result(self._queued.pop(futures[0])())

    def map(
        self, function: Callable[[Trainer, Shared, Item], Result], shared: Shared, items: Sequence[Item]
    ) -> list[Result]:
        return [function(self._trainer, shared, item) for item in items]
