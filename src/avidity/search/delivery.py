"""What every strategy does at the end: share the time that is left among its members, and describe the ensemble."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from avidity.data.training_set import TrainingSet
from avidity.ensemble.calibration import Calibration
from avidity.ensemble.estimate import Estimate
from avidity.ensemble.model import EnsembleRecord, MemberRecord
from avidity.ensemble.selection import Ballot, Choice, choose
from avidity.errors import AvidityError
from avidity.nets.build import Architecture
from avidity.search.candidate import Candidate
from avidity.search.progress import Observer
from avidity.search.trials import Trials
from avidity.spaces.augmentation import View
from avidity.training.budget import Allowance
from avidity.workers.local import TOO_LARGE

_SECONDS_TO_CLOSE, _SECONDS_TO_LOAD_ONE_PARAMETER = 0.7, 2e-8
_SECONDS_TO_JUDGE_ONE_PROBABILITY = 3e-7
_BONUS_FOR_A_FOLD_MORE, _BONUS_FOR_GOING_ON = 1.6, 2.5
"""For a network on all images, over the one that speaks for it."""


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
    """Equal shares of the steps, or of the time that is left when each member starts. There is always a first."""
    budget, closing, steps = trials.budget, seconds_to_close(trials, count), trials.left
    for index in range(count):
        if index and (trials.left <= closing if budget.unit == "seconds" else steps <= 0):
            return
        observer.phase(f"Training member {index + 1} of {count}")
        if budget.unit == "steps":
            yield (allowance := budget.allow(steps / (count - index)))
            steps -= allowance.amount if math.isfinite(steps) else 0
        else:
            slots, done = trials.worker.slots, trials.head_start
            waves = math.ceil(count / slots) - index // slots
            yield budget.allow((budget.left() - closing) * (1 - done) / (max(waves, 1) - done))


def seconds_to_close(trials: Trials, members: int, images: int = 0) -> float:
    """For choosing the ensemble, saving it, timing it and writing the report.

    Yet to come are `members` that hold out a fold each, and predictions for `images` more.
    """
    # A frozen trunk is scored on all images, and judged again at each level.
    images += sum(one.scored_images for one in trials.candidates if one.may_vote and one.fold is None)
    folds = (members + len(trials.round.carried)) * len(trials.data.split(0).scoring)
    probabilities = (folds + 2 * images) * len(trials.data.classes)
    loading = _SECONDS_TO_LOAD_ONE_PARAMETER * sum(one.parameters for one in trials.candidates if one.may_vote)
    return _SECONDS_TO_CLOSE + loading + _SECONDS_TO_JUDGE_ONE_PROBABILITY * probabilities


def sound(finalists: Sequence[Candidate]) -> list[Candidate]:
    if any(finalist.is_sound for finalist in finalists):
        return [finalist for finalist in finalists if finalist.is_sound]
    if any(finalist.diverged for finalist in finalists):
        raise AvidityError("Training diverged. Lower the learning rate, or look for extreme values in the images.")
    if any(finalist.failure == "lost" for finalist in finalists):
        raise AvidityError("Workers were lost with the networks that they held. Resume the run with more --time.")
    raise AvidityError(TOO_LARGE)


def choose_among(trials: Trials, finalists: Sequence[Candidate], most: int) -> tuple[Choice, Estimate | None]:
    """By held-out predictions: their own or, if they trained on all images, their nearest forebears'.

    Where there are none, by how long each trained.
    """
    witnesses = {one.id: witness for one in finalists if (witness := witness_of(trials, one))}
    if not witnesses:
        longest = sorted(finalists, key=lambda one: one.images_seen)[-most:]
        total = sum(one.images_seen for one in longest)
        return Choice({one.id: one.images_seen / total for one in longest}, trials.objective.by_prior), None
    speakers = {witness.id: witness for witness in witnesses.values()}
    ballots = [
        Ballot(one.id, family_of(one), trials.scored(one), trials.held_out(one), may_vote=one.id in speakers)
        for one in (*speakers.values(), *_for_other_folds(trials, list(speakers.values())))
    ]
    verdict, estimate = choose(ballots, trials.data.labels, trials.objective, trials.data.groups)

    weights: dict[int, float] = {}
    temperatures: dict[int, float] = {}
    for family in verdict.families:
        own = {one: family.weights.get(witness.id, 0.0) for one, witness in witnesses.items()}
        own = {one: share * _bonus(trials.candidates[one], witnesses[one]) for one, share in own.items() if share}
        weights |= {one: family.share * weight / sum(own.values()) for one, weight in own.items()}
        temperatures |= dict.fromkeys(own, family.temperature)
    if len(weights) > most:
        kept = by_priority(trials, weights)[:most]
        choice, of_kept = choose_among(trials, kept, most)
        return choice, _after_cut(estimate, of_kept)
    from_scratch = {one: weight for one, weight in weights.items() if trials.candidates[one].lineage is not None}
    if from_scratch:
        ratio = _training_beyond_scored(trials, {one: witnesses[one] for one in from_scratch})
        estimate = estimate.with_more_training(ratio, sum(from_scratch.values()))
    return Choice(weights, verdict.calibration, temperatures), estimate


def _training_beyond_scored(trials: Trials, witnesses: Mapping[int, Candidate]) -> float:
    """The training that went into all these members, over that of the networks that were scored on any one image."""

    def training(members: Iterable[Candidate]) -> int:
        sources = {source.id: source.images_seen for member in members for source in _with_ancestors(trials, member)}
        return sum(sources.values())

    folds = {one.fold for one in witnesses.values()}
    scored = fmean(training(one for one in witnesses.values() if one.fold == fold) for fold in folds)
    return training(trials.candidates[one] for one in witnesses) / max(scored, 1)


def _with_ancestors(trials: Trials, candidate: Candidate) -> Iterator[Candidate]:
    """The candidate, and those whose weights it went on from."""
    yield candidate
    if candidate.inherited and candidate.parent is not None:
        yield from _with_ancestors(trials, trials.candidates[candidate.parent])


def _for_other_folds(trials: Trials, speakers: Sequence[Candidate]) -> list[Candidate]:
    """The last network of each fold that has no member left. Without them the estimate would rest on the easy folds."""
    families, covered = {family_of(one) for one in speakers}, {(family_of(one), one.fold) for one in speakers}
    scored = (one for one in trials.of_this_round if one.may_vote and one.is_sound and one.scored_images)
    last = {(family_of(one), one.fold): one for one in scored if family_of(one) in families}
    return [one for key, one in last.items() if key not in covered]


def _bonus(member: Candidate, witness: Candidate) -> float:
    if member.id == witness.id:
        return 1
    return member.turns * _BONUS_FOR_A_FOLD_MORE * (_BONUS_FOR_GOING_ON if member.inherited else 1)


def within_limits(trials: Trials, delivery: Delivery) -> Delivery:
    """Keeps as many members as should fit, the most needed first. If none does, it keeps the smallest."""
    members = by_priority(trials, delivery.choice.weights)
    kept = that_fit(trials, members) or [min(members, key=lambda one: one.multiply_adds * len(one.views))]
    return delivery if len(kept) == len(members) else reduced_to(trials, delivery, kept)


def reduced_to(trials: Trials, delivery: Delivery, kept: Sequence[Candidate]) -> Delivery:
    choice, estimate = choose_among(trials, kept, len(kept))
    return replace(delivery, choice=choice, estimate=_after_cut(delivery.estimate, estimate))


def _after_cut(before: Estimate | None, after: Estimate | None) -> Estimate | None:
    """The members that stay were picked by their held-out scores, so a rise from losing the others is luck."""
    if before and after and after.measured_accuracy > before.measured_accuracy:
        return min(before, after, key=lambda estimate: estimate.accuracy)
    return before and after


def that_fit(trials: Trials, candidates: Sequence[Candidate]) -> list[Candidate]:
    kept: list[Candidate] = []
    for candidate in candidates:
        if trials.limits.allow_together([(one.architecture, one.views) for one in (*kept, candidate)]):
            kept.append(candidate)
    return kept


def by_priority(trials: Trials, weights: Mapping[int, float]) -> list[Candidate]:
    """For where not all can stay: each family's heaviest, the best first, and then the others by weight."""

    def score(one: Candidate) -> float:
        return (witness_of(trials, one) or one).score

    members = sorted((trials.candidates[one] for one in weights), key=lambda one: (weights[one.id], score(one), one.id))
    leaders = sorted({family_of(one): one for one in members}.values(), key=score, reverse=True)
    return leaders + [one for one in reversed(members) if one not in leaders]


def witness_of(trials: Trials, candidate: Candidate) -> Candidate | None:
    """The candidate whose held-out predictions speak for it."""
    if candidate.scored_images:
        return candidate
    parent = None if candidate.parent is None or candidate.lineage is None else trials.candidates[candidate.parent]
    return parent and witness_of(trials, parent)


def family_of(candidate: Candidate) -> str:
    """Networks of one family are about as sure of themselves, so their votes can be averaged as they are."""
    return f"trunk {candidate.id}" if candidate.architecture.kind == "trunk" else candidate.architecture.kind


def describe_choice(trials: Trials, choice: Choice) -> EnsembleRecord:
    members = []
    for number, weight in choice.weights.items():
        one = trials.candidates[number]
        witness, temperature = witness_of(trials, one) or one, choice.temperatures.get(number, 1.0)
        member = describe_member(trials.data, number, one.architecture, one.views)
        members.append(
            replace(member, weight=weight, temperature=temperature, witness=None if witness is one else witness.id)
        )
    return describe(trials.data, members, choice.calibration)


def describe_member(
    data: TrainingSet, number: int, architecture: Architecture, views: tuple[View, ...]
) -> MemberRecord:
    return MemberRecord(number, 1.0, architecture, data.store.format.mean, data.store.format.std, views)


def describe(data: TrainingSet, members: Sequence[MemberRecord], calibration: Calibration) -> EnsembleRecord:
    pixels = data.store.format
    return EnsembleRecord(
        data.classes, pixels.canvas, pixels.peak, tuple(members), calibration.temperature, calibration.offsets
    )
