"""What the held-out predictions so far say of two candidates, of augmentation and of tiles."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from avidity.ensemble.calibration import Numbers, Probabilities, standard_error
from avidity.search.auto.harms import Harms, allowed_symmetry, harmful_distortions, harms_of
from avidity.search.candidate import Candidate
from avidity.search.trials import Trials
from avidity.settings import AugmentationSettings
from avidity.spaces.augmentation import VIEWS
from avidity.spaces.chain import Chain

_LEAD_TO_WIN = 1.0
"""In standard errors. Few images are noisy, and most mutations of a sound design do a little harm."""


class Evidence:
    def __init__(self, trials: Trials, augmentation: AugmentationSettings) -> None:
        self._trials, self._augmentation = trials, augmentation
        self._losses, self._harms = cache(self._find_losses), cache(self._find_harms)

    def from_scratch(self) -> list[Candidate]:
        """Those with held-out predictions, of every round."""
        chains = (one for one in self._trials.candidates if isinstance(one.architecture, Chain))
        return [one for one in chains if one.is_sound and one.scored_images]

    def losses(self, candidate: Candidate) -> Numbers:
        """For each held-out image."""
        return self._losses(candidate.id)

    def ranked(self, incumbent: Candidate, challengers: Sequence[Candidate]) -> list[Candidate]:
        """Best first. All must have held out the same images, and trained as long."""

        def handicapped(one: Candidate) -> float:
            behind = self.losses(one) - self.losses(incumbent)
            return float(behind.mean() + _LEAD_TO_WIN * standard_error(behind))

        return sorted([incumbent, *challengers], key=handicapped)

    def traits(self) -> dict[str, Any]:
        """The recipe genes that the data has decided. They can change as more candidates have their say."""
        harms = [self._harms(one.id) for one in self.from_scratch()]
        dropped: dict[str, Any] = dict.fromkeys(harmful_distortions(harms, self._augmentation), 0.0)
        return {"symmetry": allowed_symmetry(harms, self._augmentation), **dropped}

    def _find_losses(self, number: int) -> Numbers:
        trials, candidate = self._trials, self._trials.candidates[number]
        votes, labels = trials.held_out(candidate), trials.data.labels[trials.scored(candidate)]
        return trials.objective.losses(votes, labels, trials.objective.calibrate(votes, labels))

    def _find_harms(self, number: int) -> Harms:
        trials, candidate = self._trials, self._trials.candidates[number]
        # A network that trained on a flip has learned to ignore it, whether or not it keeps the label.
        unseen: dict[str, Probabilities] = {
            view: votes
            for view, votes in trials.held_out_by_view(candidate).items()
            if view == "plain" or view not in VIEWS[candidate.recipe.augmentation.symmetry]
        }
        labels, distorted = trials.data.labels, trials.distorted(candidate)
        of_flips = harms_of(unseen, trials.scored(candidate), labels) if len(unseen) > 1 else {}
        if not distorted:
            return of_flips
        rows = distorted.pop("rows")
        return {**harms_of(distorted, rows, labels), **of_flips}
