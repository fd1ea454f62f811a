"""Saves the best model so far, when a round ends before its time."""

import math
from dataclasses import replace

import numpy as np

from avidity.data.folds import stratified_order
from avidity.ensemble.estimate import Estimate
from avidity.ensemble.model import EnsembleRecord
from avidity.runs.folder import MODEL, weights_file
from avidity.search.delivery import choose_among, describe, describe_choice, describe_member, that_fit
from avidity.search.trials import Trials
from avidity.workers.local import Unfinished

UNFINISHED = -1
"""In place of a candidate's id, for a network that is not in the journal."""
_MOST_SCORED = 500


def save_best_so_far(trials: Trials, most_members: int) -> bool:
    """Returns whether the run has a model. Only a clearly better network displaces finished members."""
    run, record, bar = trials.run, None, -1.0
    at_hand = [one for one in trials.candidates if one.is_sound and run.has(weights_file(one.id))]
    at_hand = [one for one in at_hand if trials.limits.allow(one.architecture, one.views)]
    if finished := that_fit(trials, [one for one in reversed(at_hand) if one.may_vote]):
        choice, estimate = choose_among(trials, finished, most_members)
        record, bar = describe_choice(trials, choice), _merit(trials, estimate) if estimate else math.inf
        bar += 2 * math.sqrt(max(bar * (1 - bar), 0) / min(estimate.images, _MOST_SCORED)) if estimate else 0
    else:
        if run.has(MODEL):
            bar = run.read_record(MODEL, EnsembleRecord).stopped_at or bar
        if best := max((one for one in at_hand if one.scored_images), key=lambda one: one.score, default=None):
            votes, prior = trials.held_out(best), trials.objective.by_prior
            merit = _merit(trials, Estimate.of(prior.apply(votes).argmax(1), trials.data.labels[trials.scored(best)]))
            if merit > bar:
                voter = describe_member(trials.data, best.id, best.architecture, best.views)
                record, bar = replace(describe(trials.data, [voter], prior), stopped_at=merit), merit
    if trials.worker.unfinished:
        has_members = any(one.round == trials.round.number for one in finished)
        record = _if_better(trials, trials.worker.unfinished, bar, has_members=has_members) or record
    if record:
        run.write_record(MODEL, record)
    return run.has(MODEL)


def _if_better(trials: Trials, unfinished: Unfinished, bar: float, *, has_members: bool) -> EnsembleRecord | None:
    job, network = unfinished()
    data, split, objective = trials.data, job.split, trials.objective
    # Where nothing is held out, its training images show whether it has learned anything, but flatter it.
    if has_members and not len(split.scoring):
        return None
    rows = split.scoring if len(split.scoring) else split.training
    rows = rows[stratified_order(data.labels[rows])[:_MOST_SCORED]]
    outcome = trials.worker.examine(replace(job, split=replace(split, scoring=rows), views=job.voting_views), network)
    votes, labels = outcome.vote(job.voting_views).numpy(), data.labels[rows]
    if not np.isfinite(votes).all():
        return None
    calibration = objective.calibrate(votes, labels) if len(split.scoring) else objective.by_prior
    if (merit := _merit(trials, Estimate.of(calibration.apply(votes).argmax(1), labels))) <= bar:
        return None
    trials.run.write_tensors(weights_file(UNFINISHED), outcome.weights)
    return replace(
        describe(data, [describe_member(data, UNFINISHED, job.architecture, job.voting_views)], calibration),
        stopped_at=merit,
    )


def _merit(trials: Trials, estimate: Estimate) -> float:
    return estimate.balanced_accuracy if trials.objective.metric == "balanced-accuracy" else estimate.measured_accuracy
