"""A round is one budget, spent by one plan. `fit` is a run's first, and each `resume` with more time adds one."""

import time
import zlib
from dataclasses import dataclass

import torch

from avidity.runs.folder import CHECKPOINT, RunFolder
from avidity.training.budget import Budget
from avidity.training.snapshots import Snapshot

_SECONDS_BETWEEN_CHECKPOINTS = (10.0, 25.0)
_CHECKPOINT_SHARE = 0.02


@dataclass(frozen=True)
class Round:
    number: int = 1
    first_candidate: int = 0
    carried: tuple[int, ...] = ()
    """The earlier rounds' members and survivors."""
    budget_left: float | None = None
    """After planning, in seconds. None for a budget in steps, which the journal accounts for."""
    earlier_steps: int = 0
    is_from_genomes: bool = False


class ReplayError(Exception):
    """The strategy asks for another candidate than the journal holds, as it may after an upgrade."""


def last_checkpoint(run: RunFolder, round_number: int, candidate: int) -> Snapshot | None:
    saved = run.read_tensors(CHECKPOINT) if run.has(CHECKPOINT) else None
    return saved if saved and saved["owner"].tolist() == [round_number, candidate] else None


def seconds_behind(checkpoint: Snapshot | None) -> float:
    """How long its candidate had trained, over all the commands that worked on it."""
    return float((checkpoint or {}).get("seconds", 0.0))


class CandidateCheckpoints:
    """The state of the candidate in training, saved every few seconds."""

    def __init__(self, run: RunFolder, budget: Budget, round_number: int, candidate: int, design: object) -> None:
        self._design = torch.tensor(zlib.crc32(repr(design).encode()))
        self._run, self._budget, self._owner = run, budget, torch.tensor([round_number, candidate])
        self._due = time.monotonic() + _SECONDS_BETWEEN_CHECKPOINTS[0]
        self._began = time.monotonic() - seconds_behind(self.last())

    def last(self) -> Snapshot | None:
        """After a resume with another budget, another network may have taken this one's place."""
        saved = last_checkpoint(self._run, *self._owner.tolist())
        return saved if saved and saved.get("design") == self._design else None

    def is_due(self) -> bool:
        return time.monotonic() >= min(self._due, self._budget.deadline)

    def save(self, snapshot: Snapshot) -> None:
        started, (shortest, longest) = time.monotonic(), _SECONDS_BETWEEN_CHECKPOINTS
        times = {"left": torch.tensor(self._budget.left()), "seconds": torch.tensor(started - self._began)}
        self._run.write_tensors(CHECKPOINT, snapshot | {"owner": self._owner, "design": self._design} | times)
        self._due = started + min(max((time.monotonic() - started) / _CHECKPOINT_SHARE, shortest), longest)
        self._budget.mind_deadline()
