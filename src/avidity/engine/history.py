"""The finished trials of a run, with their held-out predictions. Only the engine adds to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from avidity.engine.trial import Trial
from avidity.models.registry import adapter_for
from avidity.runs.folder import RunFolder, held_out_file, weights_file
from avidity.task import Indices, Predictions, View
from avidity.training.patience import Patience
from avidity.training.snapshots import unnest


@dataclass(frozen=True)
class Round:
    """One budget, spent by one plan. `fit` is a run's first round, and each `resume` with more time adds one."""

    number: int = 1
    first_candidate: int = 0
    """The id of the round's first trial."""
    carried: tuple[int, ...] = ()
    """The ids of earlier rounds' members and survivors, whose weights are still there."""
    budget_left: float | None = None
    """The seconds that were left after planning. None for a budget in steps."""
    earlier_steps: int = 0
    is_from_genomes: bool = False
    """Whether the user gave the run's first genomes."""


@dataclass(frozen=True)
class SearchState:
    """Where a search stands after a generation."""

    generation: int
    population: tuple[int, ...]
    """The survivors' ids, best first."""
    inner: Patience | None = None
    outer: Patience | None = None
    """With `inner`, the stopping rules of ImmuNES's two loops."""


class HeldOut(NamedTuple):
    """Predictions for images that the predicting networks never trained on."""

    rows: Indices
    predictions: Predictions


def read_journal(run: RunFolder) -> list[Trial]:
    return adapter_for(list[Trial]).validate_python(run.journal())


def read_held_out(run: RunFolder, trial: int, views: Sequence[View]) -> HeldOut:
    """Return a trial's held-out predictions, averaged over those views."""
    saved = run.read_tensors(held_out_file(trial))
    return HeldOut(saved["rows"].numpy(), np.mean([saved[view].numpy() for view in views if view in saved], axis=0))


class History(Sequence[Trial]):
    """A read-only view of all rounds' trials, indexed by id."""

    def __init__(self, trials: Sequence[Trial], run: RunFolder, current: Round, seed: int) -> None:
        self._trials, self._run, self.round, self._seed = trials, run, current, seed

    def __len__(self) -> int:
        return len(self._trials)

    def __getitem__(self, index: Any) -> Any:
        return self._trials[index]

    @property
    def this_round(self) -> Sequence[Trial]:
        return self._trials[self.round.first_candidate :]

    @property
    def carried(self) -> list[Trial]:
        """The earlier rounds' trials that still have weights."""
        return [self._trials[number] for number in self.round.carried]

    def rng(self, purpose: str, next_id: int | None = None) -> Random:
        """Return a generator that depends only on the seed, the purpose and the next trial's id, so none is saved."""
        return Random(f"{self._seed} {len(self) if next_id is None else next_id} {purpose}")

    def weights(self, trial: Trial) -> dict[str, Tensor]:
        return self._run.read_tensors(weights_file(trial.id))

    def held_out(self, trial: Trial) -> HeldOut:
        return read_held_out(self._run, trial.id, trial.views)

    def held_out_variants(self, trial: Trial) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return a trial's held-out predictions by view, and by distortion. Each has its images under "rows"."""
        saved = {name: tensor.numpy() for name, tensor in self._run.read_tensors(held_out_file(trial.id)).items()}
        return {name: array for name, array in saved.items() if ":" not in name}, unnest(saved, "distorted")

    def scored_ancestor(self, trial: Trial) -> Trial:
        """Return the trial whose held-out predictions are used for this one. Unless it is a refit, that is itself."""
        has_none = trial.role == "refit" and trial.parent is not None
        return self.scored_ancestor(self[trial.parent]) if has_none else trial


def weight_ancestry(trials: Sequence[Trial], trial: Trial) -> list[Trial]:
    """Return the trial, and the ancestors whose weights it continued to train."""
    if not trial.inherited or trial.parent is None:
        return [trial]
    return [trial, *weight_ancestry(trials, trials[trial.parent])]
