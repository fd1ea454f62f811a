"""What may be spent, in seconds or in training steps."""

import time
from dataclasses import dataclass
from typing import Literal

Unit = Literal["seconds", "steps"]


@dataclass(frozen=True)
class Allowance:
    """What one spell of training may spend."""

    amount: float
    unit: Unit


@dataclass
class Budget:
    """What a whole run may spend. In steps it never looks at the clock."""

    amount: float
    unit: Unit
    started: float
    """On time.monotonic's scale."""
    steps: int = 0

    def allow(self, amount: float) -> Allowance:
        return Allowance(int(amount) if self.unit == "steps" else amount, self.unit)

    def left(self) -> float:
        return self.amount - (self.steps if self.unit == "steps" else time.monotonic() - self.started)
