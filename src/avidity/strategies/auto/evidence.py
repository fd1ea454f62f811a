"""Draws conclusions from the held-out predictions so far: which of two trials is better, and what harms the label."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from avidity.data.training_set import TrainingSet
from avidity.engine import History, Trial
from avidity.models.design import EvolvableGenome
from avidity.settings import AugmentationSettings
from avidity.strategies.auto.harms import Harm, Harms, allowed_symmetry, harmful_distortions, harms_of, open_distortions
from avidity.strategies.auto.tuning import Tuning
from avidity.task import VIEWS, Numbers, standard_error


class Evidence:
    """Compares trials, and finds harmful augmentation, from the held-out predictions in the history."""

    def __init__(self, history: History, data: TrainingSet, augmentation: AugmentationSettings, title: str) -> None:
        """`title` is that of the kind of network for which the conclusions are drawn."""
        self._history, self._data, self._augmentation, self._title = history, data, augmentation, title
        self.losses, self._harms = cache(self._find_losses), cache(self._find_harms)

    def from_scratch(self) -> list[Trial]:
        """Return every round's networks from scratch that have held-out predictions."""
        scored = (trial for trial in self._history if not trial.failure and trial.scored_images)
        return [trial for trial in scored if isinstance(trial.genome, EvolvableGenome)]

    def of_own_kind(self) -> list[Trial]:
        return [trial for trial in self.from_scratch() if trial.architecture.title == self._title]

    def ranked(self, incumbent: Trial, challengers: Sequence[Trial]) -> list[Trial]:
        """Return the trials, best first. All must have held out the same images, and have trained equally long."""

        def with_handicap(trial: Trial) -> float:
            behind = self.losses(trial.id) - self.losses(incumbent.id)
            return float(behind.mean() + Tuning.lead_to_win * standard_error(behind))

        return sorted([incumbent, *challengers], key=with_handicap)

    def traits(self) -> dict[str, Any]:
        """Return the recipe traits that the data has decided. They can change as more trials add their evidence."""
        # Each kind of network distorts along its own axes, whereas a flip is the same for all.
        own, every = ([self._harms(t.id) for t in trials] for trials in (self.of_own_kind(), self.from_scratch()))
        harmful: list[str] = [*harmful_distortions(own, self._augmentation)]
        if (statistics := self._data.task.statistics).are_symbols:
            # A symbol that is blended with its neighbour, or made brighter, is no longer a symbol. Shifts are whole.
            may_shift = statistics.is_stationary and "shift" not in harmful
            harmful = [kind for kind in open_distortions(self._augmentation) if kind != "shift" or not may_shift]
            harmful.append("noise")
        unsuited = self._data.target.unsuited_traits
        return {"symmetry": allowed_symmetry(every, self._augmentation), **dict.fromkeys(harmful, 0.0), **unsuited}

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


def is_clearly_worse(losses: Numbers, others: Numbers, errors: float, margin: float) -> bool:
    """Return whether the same images' losses trail by that many standard errors, and by that share of the others."""
    gaps = losses - others
    return bool(gaps.mean() > max(errors * standard_error(gaps), margin * others.mean()))
