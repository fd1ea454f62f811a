"""Work that has been handed to a worker."""

from collections.abc import Callable
from typing import Generic, TypeVar

Result = TypeVar("Result")


class Task(Generic[Result]):
    """Here it is done by whoever waits for it."""

    def __init__(self, work: Callable[[], Result]) -> None:
        self._work, self.is_done = work, False

    def finish(self) -> None:
        self._result, self.is_done = self._work(), True

    def result(self) -> Result:
        return self._result

    def cancel(self) -> None:
        """Nothing has begun, so there is nothing to stop."""
