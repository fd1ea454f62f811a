"""Turns a search's finished trials into the ensemble that is delivered."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from avidity.data.training_set import TrainingSet
from avidity.engine import HeldOut, History, Trial
from avidity.engine.history import weight_ancestry
from avidity.ensemble.limits import Limits
from avidity.ensemble.model import EnsembleRecord, MemberRecord
from avidity.ensemble.out_of_fold import out_of_fold_average
from avidity.ensemble.selection import Candidate, Selector
from avidity.errors import AvidityError
from avidity.task import BaseCalibration, Estimate
from avidity.training.device import TOO_LARGE

_BONUS_FOR_ALL_IMAGES = 1.6
"""A refit's weight for each cycle, relative to that of its last scored ancestor, which lacked a fold of the images."""
_BONUS_FOR_INHERITING = 2.5
"""A further factor for a refit that continued from its parent's weights."""
_SECONDS_TO_CLOSE = 0.7
_SECONDS_TO_LOAD_A_PARAMETER = 2e-8
_SECONDS_TO_WEIGH_A_PREDICTION = 3e-7


@dataclass(frozen=True)
class Selection:
    """The chosen members, and what to expect of them."""

    weights: dict[int, float]
    """By trial id. They sum to 1."""
    calibration: BaseCalibration
    estimate: Estimate | None = None
    """None where no image was kept from both training and the search."""
    temperatures: dict[int, float] = field(default_factory=dict)


def seconds_to_close(history: History, data: TrainingSet, members: int, images: int = 0) -> float:
    """Return the time to keep back for choosing the ensemble, saving it, timing it and writing the report.

    Still to come are `members` that hold out a fold each, and cross-validated predictions for `images` more.
    """
    finished = [trial for trial in history if trial.may_be_member]
    # A frozen backbone is scored on all images, and is weighed twice: alone, and against the other kinds.
    images += sum(trial.scored_images for trial in finished if trial.fold is None)
    predictions = ((members + len(history.carried)) * len(data.split(0).scoring) + 2 * images) * data.target.outputs
    loading = _SECONDS_TO_LOAD_A_PARAMETER * sum(trial.parameters for trial in finished)
    return _SECONDS_TO_CLOSE + loading + _SECONDS_TO_WEIGH_A_PREDICTION * predictions


def without_failures(trials: Sequence[Trial]) -> list[Trial]:
    """Return the trials that did not fail. If all did, raise an error that says why."""
    if None in (failures := {trial.failure for trial in trials}):
        return [trial for trial in trials if not trial.failure]
    if "diverged" in failures:
        raise AvidityError("Training diverged. Lower the learning rate, or look for extreme values in the images.")
    if "lost" in failures:
        raise AvidityError("Workers were lost with the networks that they held. Resume the run with more --time.")
    raise AvidityError(TOO_LARGE if trials else "The strategy finished no network that could be delivered.")


class EnsembleBuilder:
    """Chooses members among the history's trials, and describes the resulting model."""

    def __init__(self, history: History, data: TrainingSet, limits: Limits) -> None:
        self.history, self.data, self.limits = history, data, limits
        self._selector = Selector(data.target, data.labels, data.groups)

    def choose(self, finalists: Sequence[Trial], most: int) -> Selection:
        """Choose members by their held-out predictions or, if they have none, by their length of training."""
        history = self.history
        scored = {t.id: ancestor for t in finalists if (ancestor := history.scored_ancestor(t)).scored_images}
        if not scored:
            longest = sorted(finalists, key=lambda trial: trial.images_seen)[-most:]
            return self.with_weights({trial.id: trial.images_seen for trial in longest})
        competing = {trial.id: trial for trial in scored.values()}
        everyone = (*competing.values(), *self._for_other_folds(competing.values()))
        candidates = [Candidate(t.id, _kind_of(t), history.held_out(t), t.id in competing) for t in everyone]
        blends, calibration, estimate = self._selector.choose(candidates)

        weights: dict[int, float] = {}
        temperatures: dict[int, float] = {}
        for blend in blends:
            own = {n: blend.weights[t.id] * _bonus(history[n]) for n, t in scored.items() if t.id in blend.weights}
            weights |= {number: blend.share * weight / sum(own.values()) for number, weight in own.items()}
            temperatures |= dict.fromkeys(own, blend.temperature)
        selection = Selection(weights, calibration, estimate, temperatures)
        if len(weights) > most:
            return self.cut(selection, self.by_priority(selection)[:most])
        # Refits, and heads that were cross-validated, have trained on more than the networks that were scored.
        if any(history[number].fold is None or history[number].lineage is not None for number in weights):
            share, ratio = self._training_beyond_scored(weights)
            estimate = estimate.with_more_training(ratio, share)
        return replace(selection, estimate=estimate)

    def with_weights(self, weights: Mapping[int, float]) -> Selection:
        """Use weights that were chosen without the held-out images, and then calibrate and score on those images."""
        weights, target = {n: weight / sum(weights.values()) for n, weight in weights.items()}, self.data.target
        members = [self.history[number] for number in weights]
        # A search's own validation images have steered it, and would flatter its survivors.
        if not all(member.may_be_member and member.scored_images for member in members):
            return Selection(weights, target.prior_calibration)
        rows, predictions = out_of_fold_average([(self.history.held_out(m), weights[m.id]) for m in members])
        estimate = self._selector.estimate(HeldOut(rows, self._selector.cross_calibrated(predictions, rows)))
        return Selection(weights, target.calibrate_with_thresholds(predictions, self.data.labels[rows]), estimate)

    def within_limits(self, selection: Selection) -> Selection:
        """Keep as many members as the limits allow, by priority. If they allow none, keep the smallest."""
        members = self.by_priority(selection)
        kept = self.limits.first_that_fit(members) or [min(members, key=lambda t: t.multiply_adds * len(t.views))]
        return selection if len(kept) == len(members) else self.cut(selection, kept)

    def cut(self, selection: Selection, kept: Sequence[Trial]) -> Selection:
        """Choose again among fewer members. They were picked by their held-out scores, so the estimate may not rise."""
        smaller = self.choose(kept, len(kept))
        before, after = selection.estimate, smaller.estimate
        if before and after and after.measured_accuracy > before.measured_accuracy:
            after = min(before, after, key=lambda estimate: estimate.accuracy)
        return replace(smaller, estimate=before and after)

    def by_priority(self, selection: Selection) -> list[Trial]:
        """Order the members for when not all can stay: each kind's heaviest, best first, then the rest by weight."""

        def score(trial: Trial) -> float:
            return self.history.scored_ancestor(trial).score

        members = [self.history[number] for number in selection.weights]
        members.sort(key=lambda member: (selection.weights[member.id], score(member), member.id))
        leaders = sorted({_kind_of(member): member for member in members}.values(), key=score, reverse=True)
        return leaders + [member for member in reversed(members) if member not in leaders]

    def record(self, selection: Selection) -> EnsembleRecord:
        """Return the contents of model.json for a selection."""
        members = []
        for number, weight in selection.weights.items():
            trial, scored = self.history[number], self.history.scored_ancestor(self.history[number]).id
            extras = selection.temperatures.get(number, 1.0), None if scored == number else scored
            members.append(MemberRecord.of(self.data, number, weight, trial.architecture, trial.views, *extras))
        return EnsembleRecord.of(self.data, members, selection.calibration)

    def _training_beyond_scored(self, weights: Mapping[int, float]) -> tuple[float, float]:
        """Return the total weight of `auto`'s members from scratch, and their training relative to a scored fold's."""
        if not (members := [self.history[number] for number in weights if self.history[number].lineage is not None]):
            return 0.0, 1.0

        def images_seen(trials: Iterable[Trial]) -> int:
            sources = {source.id: source for trial in trials for source in weight_ancestry(self.history, trial)}
            return sum(source.images_seen for source in sources.values())

        scored = list(map(self.history.scored_ancestor, members))
        for_an_image = fmean(images_seen(t for t in scored if t.fold == fold) for fold in {t.fold for t in scored})
        return sum(weights[member.id] for member in members), images_seen(members) / max(for_an_image, 1)

    def _for_other_folds(self, competing: Collection[Trial]) -> list[Trial]:
        """Return the last network of each fold that has no finalist, so that the estimate covers hard folds too."""
        kinds, covered = set(map(_kind_of, competing)), {(_kind_of(trial), trial.fold) for trial in competing}
        scored = (trial for trial in self.history.this_round if trial.may_be_member and trial.scored_images)
        last = {(_kind_of(trial), trial.fold): trial for trial in scored if _kind_of(trial) in kinds}
        return [trial for key, trial in last.items() if key not in covered]


def _bonus(member: Trial) -> float:
    """Return a member's weight relative to that of the trial whose held-out predictions are used for it."""
    if member.role != "refit":
        return 1
    return member.turns * _BONUS_FOR_ALL_IMAGES * (_BONUS_FOR_INHERITING if member.inherited else 1)


def _kind_of(trial: Trial) -> str:
    """Each pretrained member has a temperature of its own. Other networks share one with their kind."""
    return f"trunk {trial.id}" if trial.architecture.kind == "trunk" else trial.architecture.title
