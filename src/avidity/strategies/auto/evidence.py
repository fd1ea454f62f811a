"""Draws conclusions from the held-out predictions so far: which of two trials is better, and what harms the label."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from avidity.data.training_set import TrainingSet
from avidity.engine import History, Trial
from avidity.settings import AugmentationSettings
from avidity.strategies.auto.harms import Harm, Harms, allowed_symmetry, harmful_distortions, harms_of
from avidity.strategies.auto.tuning import Tuning
from avidity.task import VIEWS, Numbers, standard_error


class Evidence:
    """Compares trials, and finds harmful augmentation, from the held-out predictions in the history."""

    def __init__(self, history: History, data: TrainingSet, augmentation: AugmentationSettings) -> None:
        self._history, self._data, self._augmentation = history, data, augmentation
        self._losses, self._harms = cache(self._find_losses), cache(self._find_harms)

    def from_scratch(self) -> list[Trial]:
        """Return every round's networks from scratch that have held-out predictions."""
        scored = (trial for trial in self._history if not trial.failure and trial.scored_images)
        return [trial for trial in scored if trial.genome.kind == "chain"]

    def ranked(self, incumbent: Trial, challengers: Sequence[Trial]) -> list[Trial]:
        """Return the trials, best first. All must have held out the same images, and have trained equally long."""

        def with_handicap(trial: Trial) -> float:
            behind = self._losses(trial.id) - self._losses(incumbent.id)
            return float(behind.mean() + Tuning.lead_to_win * standard_error(behind))

        return sorted([incumbent, *challengers], key=with_handicap)

    def traits(self) -> dict[str, Any]:
        """Return the recipe traits that the data has decided. They can change as more trials add their evidence."""
        harms = [self._harms(trial.id) for trial in self.from_scratch()]
        dropped: dict[str, Any] = dict.fromkeys(harmful_distortions(harms, self._augmentation), 0.0)
        return {"symmetry": allowed_symmetry(harms, self._augmentation), **dropped}

    def _find_losses(self, trial_id: int) -> Numbers:
        rows, predictions = self._history.held_out(self._history[trial_id])
        return self._data.target.losses(predictions, self._data.labels[rows])

    def _find_harms(self, trial_id: int) -> Harms:
        by_view, by_distortion = self._history.held_out_variants(trial := self._history[trial_id])
        # A network that trained on a flip has learned to ignore it, whether or not the flip keeps the label.
        trained_flips = VIEWS[trial.recipe.augmentation.symmetry][1:]
        by_view = {key: value for key, value in by_view.items() if key not in trained_flips}
        harms: dict[str, Harm] = {}
        for variants in (variants for variants in (by_distortion, by_view) if len(variants) > 2):
            rows = variants.pop("rows")
            harms |= harms_of(variants, rows, self._data.labels, self._data.target)
        return harms
