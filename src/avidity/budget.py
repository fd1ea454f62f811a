"""Budgets, in seconds or in training steps. No other module needs to know which unit a run has."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

Clock = Callable[[], float]
"""Returns the seconds since the command began. Tests pass a clock of their own."""


def start_clock() -> Clock:
    started = time.monotonic()
    return lambda: time.monotonic() - started


class OutOfTime(KeyboardInterrupt):
    """The command's time limit ended before its budget in steps did."""


@dataclass(frozen=True)
class Allowance:
    """The limit on one network's training: a number of steps, or of seconds. The other one is infinite."""

    steps: float = math.inf
    seconds: float = math.inf
    reserved_steps: float = 0.0
    """A limit in seconds ends early by the duration of this many steps, to leave time for scoring."""

    def after(self, seconds: float) -> "Allowance":
        """Return what is left when that many seconds have passed."""
        return replace(self, seconds=self.seconds - seconds)

    def progress(self, steps: int, seconds: float, step_seconds: float = 0.0, resumed_at: float = 0.0) -> float:
        """Return the share of the training that is done. `seconds` count from when the share was `resumed_at`."""
        usable = max(self.seconds - self.reserved_steps * step_seconds, self.seconds / 2, 1e-9)
        return max(steps / self.steps, resumed_at + (1 - resumed_at) * seconds / usable)


@dataclass
class Budget:
    """What a round may spend. This class counts training steps, and TimeBudget counts seconds.

    With steps no decision depends on the clock, so a seed repeats a run exactly.
    """

    amount: float
    """Infinite where a paper's own stopping rule ends the run."""
    clock: Clock
    steps_spent: int = 0
    deadline: float = math.inf
    """The clock reading at which to stop as if interrupted."""
    started: float = 0.0
    """The clock reading from which a budget in seconds runs."""
    credit: float = 0.0
    """The seconds that an interrupted trial had trained. They are added back, so that it is proposed as before."""
    is_repeatable: ClassVar[bool] = True

    def left(self) -> float:
        return self.amount - self.steps_spent

    def seconds_left(self) -> float:
        return math.inf

    def reading(self) -> float | None:
        """Return the seconds that are left, for the journal. It is None if the budget counts steps."""
        return None

    def price(self, steps: float = 0.0, seconds: float | Callable[[], float] = 0.0) -> float:
        """Return the cost of some work in this budget's unit. A function is called only if seconds are needed."""
        return steps

    def seconds_in(self, amount: float) -> float:
        """Return the time limit that an amount of this budget sets."""
        return math.inf

    def allow(self, amount: float) -> Allowance:
        return Allowance(steps=max(1, int(amount)) if math.isfinite(amount) else amount)

    def speed_up(self, workers: int) -> int:
        """Return how many times as much training the budget buys with that many workers as with one."""
        return 1

    def for_one_worker(self, workers: int, running: Sequence[Allowance] = ()) -> float:
        """Return what a free worker can still spend, while trials with these allowances are running."""
        return min(self.left() / workers, self.left() - sum(allowance.steps for allowance in running))

    def check_deadline(self) -> None:
        if self.clock() > self.deadline:
            raise OutOfTime


class TimeBudget(Budget):
    """A budget in seconds of wall-clock time."""

    is_repeatable = False

    def left(self) -> float:
        return self.amount + self.credit - (self.clock() - self.started)

    def seconds_left(self) -> float:
        return self.left()

    def reading(self) -> float | None:
        return self.left() - self.credit

    def price(self, steps: float = 0.0, seconds: float | Callable[[], float] = 0.0) -> float:
        return seconds() if callable(seconds) else seconds

    def seconds_in(self, amount: float) -> float:
        return amount

    def allow(self, amount: float) -> Allowance:
        return Allowance(seconds=amount)

    def speed_up(self, workers: int) -> int:
        return workers

    def for_one_worker(self, workers: int, running: Sequence[Allowance] = ()) -> float:
        return self.left()


def make_budget(seconds: float | None, steps: int | None, clock: Clock) -> Budget:
    return TimeBudget(seconds, clock) if seconds else Budget(steps or math.inf, clock)
