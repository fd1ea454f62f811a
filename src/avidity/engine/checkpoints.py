"""Saves the training in progress, so that a resumed run loses only the last few seconds of it."""

from collections.abc import Sequence

import torch

from avidity.budget import Budget
from avidity.engine.history import Round
from avidity.engine.trial import Trial
from avidity.models import Network
from avidity.runs.folder import CHECKPOINT, STORE, RunFolder
from avidity.runs.migrations import design_checksums
from avidity.training.job import Job
from avidity.training.snapshots import Snapshot

_SECONDS_BETWEEN_CHECKPOINTS = (10.0, 25.0)
"""The shortest and the longest interval."""
_CHECKPOINT_SHARE = 0.02
"""Within those bounds, the share of the time that saving may take."""


def last_checkpoint(run: RunFolder, round_number: int, trial: int) -> Snapshot | None:
    """Return the saved state of that trial's training, if it was interrupted."""
    saved = run.read_tensors(CHECKPOINT) if run.has(CHECKPOINT) else None
    return saved if saved and saved["owner"].tolist() == [round_number, trial] else None


def seconds_left_at_stop(run: RunFolder, current: Round, trials: Sequence[Trial], whole: float) -> float:
    """Return the seconds that a stopped round had left, according to whatever it saved last."""
    readings = [whole, current.budget_left, *(trial.budget_left for trial in trials[current.first_candidate :])]
    if run.has(STORE) and (store := run.read_tensors(STORE))["candidates"] == len(trials):
        readings.append(float(store["left"]))
    if checkpoint := last_checkpoint(run, current.number, len(trials)):
        readings.append(float(checkpoint["left"]))
    return max(next(reading for reading in reversed(readings) if reading is not None), 0.0)


class TrialCheckpoints:
    """The training loop's checkpoints for one trial, in the run folder."""

    def __init__(
        self, run: RunFolder, budget: Budget, owner: tuple[int, int], job: Job, saved: Snapshot | None
    ) -> None:
        """`owner` is the round's number and the trial's id. `saved` is the last checkpoint with that owner."""
        designs = design_checksums(repr((job.architecture, job.split.fold)))
        # A checkpoint would not hold the best epoch's weights, which early stopping needs.
        self._run, self._budget, self._can_resume = run, budget, not job.early_stopping
        self._identity = {"owner": torch.tensor(owner), "design": torch.tensor(designs[0])}
        # After a resume with another budget, another network may have got this trial's id.
        self._saved = saved if saved and int(saved["design"]) in designs else None
        self._due = budget.clock() + _SECONDS_BETWEEN_CHECKPOINTS[0]
        self._began = budget.clock() - float(self._saved["seconds"] if self._saved else 0)
        self.network: Network | None = None
        """The network in training, once it has been built in this process."""

    def begin(self, network: Network) -> Snapshot | None:
        self.network = network
        return self._saved

    def is_due(self) -> bool:
        return self._can_resume and self._budget.clock() >= min(self._due, self._budget.deadline)

    def save(self, snapshot: Snapshot) -> None:
        started, (shortest, longest) = self._budget.clock(), _SECONDS_BETWEEN_CHECKPOINTS
        times = {"left": torch.tensor(self._budget.left()), "seconds": torch.tensor(started - self._began)}
        self._run.write_tensors(CHECKPOINT, snapshot | self._identity | times)
        self._due = started + min(max((self._budget.clock() - started) / _CHECKPOINT_SHARE, shortest), longest)
        self._budget.check_deadline()
