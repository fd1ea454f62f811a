"""Saves the best model so far, when a fit is told to stop."""

from dataclasses import replace

from avidity.data.folds import stratified_order
from avidity.ensemble.model import EnsembleRecord
from avidity.runs.folder import MODEL, weights_file
from avidity.search.delivery import choose_among, describe, describe_choice
from avidity.search.trials import Trials
from avidity.workers.local import Unfinished

UNFINISHED = -1
"""In place of a candidate's id, for a network that is not in the journal."""
_MOST_SCORED = 500


def save_best_so_far(trials: Trials, most_members: int) -> bool:
    """The finished members, the search's best or the network in training, whichever is right most often."""
    run, data = trials.run, trials.data
    at_hand = [one for one in trials.candidates if one.is_sound and run.has(weights_file(one.id))]
    finished = [one for one in at_hand if one.origin == "final"] or sorted(at_hand, key=lambda one: one.score)[-1:]
    record, accuracy = None, -1.0
    if finished:
        if finished[0].origin == "final":
            choice, estimate = choose_among(trials, finished, most_members)
            record = describe_choice(trials, choice)
            accuracy = (
                estimate.accuracy if estimate else max(one.accuracy if one.scored_images else 1 for one in finished)
            )
        else:
            (best,) = finished
            voter = best.id, 1.0, best.architecture, best.views
            record, accuracy = describe(data, [voter], trials.objective.by_prior), best.accuracy
    if trials.worker.unfinished and (better := _if_better(trials, trials.worker.unfinished, accuracy)):
        record = better
    if record:
        run.write_record(MODEL, record)
    return run.has(MODEL)


def _if_better(trials: Trials, unfinished: Unfinished, accuracy: float) -> EnsembleRecord | None:
    job, network = unfinished()
    data, split = trials.data, job.split
    # Where nothing is held out, its training images at least show whether it has learned anything yet.
    rows = split.scoring if len(split.scoring) else split.training
    rows = rows[stratified_order(data.labels[rows], data.groups[rows])[:_MOST_SCORED]]
    outcome = trials.worker.examine(replace(job, split=replace(split, scoring=rows), views=job.voting_views), network)
    votes, labels = outcome.vote(job.voting_views), data.labels[rows]
    if not votes.isfinite().all() or (votes.argmax(1).numpy() == labels).mean() <= accuracy:
        return None
    calibration = trials.objective.calibrate(votes.numpy(), labels) if len(split.scoring) else trials.objective.by_prior
    trials.run.write_tensors(weights_file(UNFINISHED), outcome.weights)
    return describe(data, [(UNFINISHED, 1.0, job.architecture, job.voting_views)], calibration)
