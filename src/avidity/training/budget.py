"""What may be spent, in seconds or in training steps."""

import math
import time
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BeforeValidator

Unit = Literal["seconds", "steps"]
Amount = Annotated[float, BeforeValidator(lambda value: math.inf if value is None else value)]
"""It may be infinite, which JSON holds as null."""


class OutOfTime(KeyboardInterrupt):
    """A budget's deadline has passed."""


@dataclass(frozen=True)
class Allowance:
    """What one spell of training may spend."""

    amount: float
    unit: Unit
    kept_back: float = 0.0
    """An allowance in seconds stops short by the time of this many steps."""


@dataclass
class Budget:
    """What a whole run may spend. In steps it never looks at the clock."""

    amount: float
    """Infinite where a paper's own stopping rule ends the run."""
    unit: Unit
    started: float
    """On time.monotonic's scale."""
    steps: int = 0
    deadline: float = math.inf
    """When to stop as if interrupted, whatever is left."""

    def mind_deadline(self) -> None:
        if math.isfinite(self.deadline) and time.monotonic() > self.deadline:
            raise OutOfTime

    def allow(self, amount: float) -> Allowance:
        is_count = self.unit == "steps" and math.isfinite(amount)
        return Allowance(max(1, int(amount)) if is_count else amount, self.unit)

    def left(self) -> float:
        return self.amount - (self.steps if self.unit == "steps" else time.monotonic() - self.started)
