"""Spends what the search left on training the members in full, and joins them into the ensemble."""

from collections.abc import Sequence

import numpy as np

from avidity.ensemble.model import EnsembleRecord, MemberRecord
from avidity.ensemble.selection import Estimate, Panel, choose, cross_fitted_estimate
from avidity.errors import AvidityError
from avidity.search.clonal import Seedling
from avidity.search.progress import Observer
from avidity.search.trials import Candidate, Trials
from avidity.spaces.augmentation import VIEWS

_SECONDS_TO_CLOSE = 0.4
_SECONDS_TO_JUDGE_ONE_PROBABILITY = 3e-7


def train_finalists(trials: Trials, seedlings: Sequence[Seedling], observer: Observer) -> list[Candidate]:
    """Shares what is left equally among the planned members."""
    count, data = trials.plan.members, trials.data
    generation = 1 + max((candidate.generation for candidate in trials.candidates), default=-1)
    probabilities = count * len(data.held_out_rows(0)) * len(data.classes)
    closing = _SECONDS_TO_CLOSE + _SECONDS_TO_JUDGE_ONE_PROBABILITY * probabilities
    reserve = closing if trials.budget.unit == "seconds" else 0
    finalists: list[Candidate] = []
    for index, fold in enumerate(_member_folds(trials)):
        left = trials.budget.left() - reserve
        if finalists and left <= 0:
            break
        observer.phase(f"Training member {index + 1} of {count}")
        seedling = seedlings[index % len(seedlings)]
        finalists.append(
            trials.train(
                seedling.genome, "final", generation, trials.budget.allow(left / (count - index)), fold, seedling.parent
            )
        )
    return finalists


def _member_folds(trials: Trials) -> list[int]:
    """Two or more members to a fold, so that out-of-fold predictions come from an ensemble too.

    Members on the search's fold go on from its weights. They come last, as some other fold must give the estimate.
    """
    count, data = trials.plan.members, trials.data
    folds = list(range(1 if data.has_validation_part else min(max(count // 2, 1), data.search_fold + 1)))
    if trials.plan.search and len(folds) > 1:
        folds[-1] = data.search_fold
    return [folds[index * len(folds) // count] for index in range(count)]


def assemble(trials: Trials, finalists: Sequence[Candidate]) -> tuple[EnsembleRecord, Estimate]:
    """Only finalists stand. The search's survivors were picked for their luck on its fold as well as their merit."""
    data, sound = trials.data, [finalist for finalist in finalists if not finalist.diverged]
    steered = data.search_fold if trials.plan.search else None
    if all(finalist.fold == steered for finalist in sound):
        raise AvidityError("Training diverged. Lower training.learning_rate, or look for extreme values in the images.")
    panels = []
    for fold in sorted({finalist.fold for finalist in sound}):
        peers = [finalist for finalist in sound if finalist.fold == fold]
        predictions = np.stack([trials.held_out(peer) for peer in peers])
        labels = data.labels[data.held_out_rows(fold)]
        panels.append(Panel(tuple(peer.id for peer in peers), predictions, labels, steered=fold == steered))
    choice = choose(panels)
    members = tuple(
        MemberRecord(one.id, choice.weights[one.id], one.design.architecture, VIEWS[one.design.augmentation.symmetry])
        for one in sound
        if one.id in choice.weights
    )
    return EnsembleRecord(data.classes, data.store.format, members, choice.temperature), cross_fitted_estimate(panels)
