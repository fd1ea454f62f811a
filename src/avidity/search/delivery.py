"""What every strategy does at the end: share the time that is left among its members, and describe the ensemble."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from avidity.data.training_set import TrainingSet
from avidity.ensemble.calibration import Calibration
from avidity.ensemble.estimate import Estimate
from avidity.ensemble.model import EnsembleRecord, MemberRecord
from avidity.ensemble.selection import Choice, Panel, choose, cross_fitted_estimate
from avidity.errors import AvidityError
from avidity.nets.build import Architecture
from avidity.search.candidate import Candidate
from avidity.search.progress import Observer
from avidity.search.trials import Trials
from avidity.spaces.augmentation import View
from avidity.training.budget import Allowance
from avidity.workers.local import TOO_LARGE

_SECONDS_TO_CLOSE = 0.4
_SECONDS_TO_JUDGE_ONE_PROBABILITY = 3e-7

Voter = tuple[int, float, Architecture, tuple[View, ...]]
"""A candidate's id, and its weight in the vote."""


@dataclass(frozen=True)
class Delivery:
    choice: Choice
    estimate: Estimate | None
    """None where no image was kept from both training and the search."""
    survivors: tuple[int, ...]
    """The search's last population."""
    stopped_by: str | None
    """What ended the search: budget, plateau, evaluations or generations. None if there was none."""


def member_allowances(trials: Trials, count: int, observer: Observer) -> Iterator[Allowance]:
    """Equal shares of what is left when each member starts. There is always a first."""
    voters = count + len(trials.round.carried)
    probabilities = voters * len(trials.data.split(0).scoring) * len(trials.data.classes)
    by_clock = trials.budget.unit == "seconds"
    closing = _SECONDS_TO_CLOSE + _SECONDS_TO_JUDGE_ONE_PROBABILITY * probabilities if by_clock else 0.0
    for index in range(count):
        if index and trials.left <= closing:
            return
        observer.phase(f"Training member {index + 1} of {count}")
        done = trials.head_start if by_clock else 0.0
        yield trials.budget.allow((trials.budget.left() - closing) * (1 - done) / (count - index - done))


def sound(finalists: Sequence[Candidate]) -> list[Candidate]:
    if any(finalist.is_sound for finalist in finalists):
        return [finalist for finalist in finalists if finalist.is_sound]
    if any(finalist.diverged for finalist in finalists):
        raise AvidityError("Training diverged. Lower the learning rate, or look for extreme values in the images.")
    raise AvidityError(TOO_LARGE)


def choose_among(trials: Trials, finalists: Sequence[Candidate], most: int) -> tuple[Choice, Estimate | None]:
    """By their held-out predictions or, where nothing was held out, by how long each trained."""
    if finalists[0].fold is None:
        longest = sorted(finalists, key=lambda one: one.images_seen)[-most:]
        total = sum(one.images_seen for one in longest)
        return Choice({one.id: one.images_seen / total for one in longest}, trials.objective.by_prior), None
    panels = _panels(trials, finalists)
    choice = choose(panels, trials.objective)
    if len(choice.weights) > most:
        heaviest = sorted(choice.weights, key=lambda one: (choice.weights[one], trials.candidates[one].score))[-most:]
        return choose_among(trials, [one for one in finalists if one.id in heaviest], most)
    return choice, cross_fitted_estimate(panels, trials.objective)


def not_clearly_worse(trials: Trials, members: Sequence[Candidate]) -> list[Candidate]:
    """Compares across folds, which `choose` does not: there a network alone in its fold always keeps its vote."""
    fair = [one for one in members if one.scored_images and one.fold != trials.data.search_fold]
    if not (best := max(fair, key=lambda one: one.accuracy, default=None)):
        return list(members)

    def variance(one: Candidate) -> float:
        return one.accuracy * (1 - one.accuracy) / one.scored_images

    return [one for one in members if best.accuracy - one.accuracy <= 2 * (variance(best) + variance(one)) ** 0.5]


def describe_choice(trials: Trials, choice: Choice) -> EnsembleRecord:
    chosen = ((trials.candidates[member], weight) for member, weight in choice.weights.items())
    return describe(
        trials.data, [(one.id, share, one.architecture, one.views) for one, share in chosen], choice.calibration
    )


def describe(data: TrainingSet, voters: Sequence[Voter], calibration: Calibration) -> EnsembleRecord:
    pixels = data.store.format
    members = (
        MemberRecord(one, share, network, pixels.mean, pixels.std, views) for one, share, network, views in voters
    )
    return EnsembleRecord(
        data.classes, pixels.canvas, pixels.peak, tuple(members), calibration.temperature, calibration.offsets
    )


def _panels(trials: Trials, finalists: Sequence[Candidate]) -> list[Panel]:
    has_steered = any(one.is_from_search and one.fold == trials.data.search_fold for one in trials.candidates)
    panels = []
    for fold in dict.fromkeys(finalist.fold for finalist in finalists):
        peers = [finalist for finalist in finalists if finalist.fold == fold]
        predictions, rows = np.stack([trials.held_out(peer) for peer in peers]), trials.data.split(fold).scoring
        steered = has_steered and fold == trials.data.search_fold
        panels.append(Panel(tuple(peer.id for peer in peers), predictions, trials.data.labels[rows], steered))
    return panels
