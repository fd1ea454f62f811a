"""What the held-out predictions so far say of two candidates, of flips and of tiles."""

from collections.abc import Sequence
from functools import cache

from avidity.ensemble.calibration import Numbers, standard_error
from avidity.search.auto.symmetry import Harms, allowed_symmetry, harms_of_views
from avidity.search.candidate import Candidate
from avidity.search.trials import Trials
from avidity.settings import AugmentationSettings
from avidity.spaces.augmentation import VIEWS, Symmetry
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

    def symmetry(self) -> Symmetry:
        """Every network that never trained on a view has a say on it, so a doubtful flip is judged again."""
        return allowed_symmetry([self._harms(one.id) for one in self.from_scratch()], self._augmentation)

    def _find_losses(self, number: int) -> Numbers:
        trials, candidate = self._trials, self._trials.candidates[number]
        votes, labels = trials.held_out(candidate), trials.data.labels[trials.scored(candidate)]
        return trials.objective.losses(votes, labels, trials.objective.calibrate(votes, labels))

    def _find_harms(self, number: int) -> Harms:
        trials, candidate = self._trials, self._trials.candidates[number]
        unseen = {
            view: votes
            for view, votes in trials.held_out_by_view(candidate).items()
            if view == "plain" or view not in VIEWS[candidate.recipe.augmentation.symmetry]
        }
        rows = trials.scored(candidate)
        return harms_of_views(unseen, trials.data.labels[rows]) if len(unseen) > 1 else {}
