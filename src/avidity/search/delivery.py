"""What every strategy does at the end: share the time that is left among its members, and describe the ensemble."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from avidity.ensemble.model import EnsembleRecord, MemberRecord
from avidity.ensemble.selection import Choice, Estimate
from avidity.errors import AvidityError
from avidity.search.progress import Observer
from avidity.search.trials import Candidate, Trials
from avidity.training.budget import Allowance

_SECONDS_TO_CLOSE = 0.4
_SECONDS_TO_JUDGE_ONE_PROBABILITY = 3e-7


@dataclass(frozen=True)
class Delivery:
    ensemble: EnsembleRecord
    estimate: Estimate | None
    """None where no image was kept from both training and the search."""
    survivors: tuple[int, ...]
    """The search's last population."""
    stopped_by: str | None
    """What ended the search: budget, plateau or evaluations. None if there was none."""


def member_allowances(trials: Trials, count: int, observer: Observer) -> Iterator[Allowance]:
    """Equal shares of what is left when each member starts. There is always a first."""
    probabilities = count * len(trials.data.split(0).scoring) * len(trials.data.classes)
    closing = _SECONDS_TO_CLOSE + _SECONDS_TO_JUDGE_ONE_PROBABILITY * probabilities
    for index in range(count):
        left = trials.budget.left() - (closing if trials.budget.unit == "seconds" else 0)
        if index and left <= 0:
            return
        observer.phase(f"Training member {index + 1} of {count}")
        yield trials.budget.allow(left / (count - index))


def sound(finalists: Sequence[Candidate]) -> list[Candidate]:
    if all(finalist.diverged for finalist in finalists):
        raise AvidityError("Training diverged. Lower the learning rate, or look for extreme values in the images.")
    return [finalist for finalist in finalists if not finalist.diverged]


def describe(trials: Trials, choice: Choice) -> EnsembleRecord:
    chosen = [(trials.candidates[member], weight) for member, weight in choice.weights.items()]
    pixels = trials.data.store.format
    members = (
        MemberRecord(one.id, share, one.architecture, pixels.mean, pixels.std, one.views) for one, share in chosen
    )
    return EnsembleRecord(trials.data.classes, pixels.canvas, pixels.peak, tuple(members), choice.temperature)
