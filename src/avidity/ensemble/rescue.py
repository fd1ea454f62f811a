"""Saves the best model so far, when a round is interrupted or fails."""

import math
from dataclasses import replace

import numpy as np

from avidity.data.training_set import TrainingSet
from avidity.engine import HeldOut
from avidity.engine.engine import Workspace
from avidity.ensemble.delivery import EnsembleBuilder
from avidity.ensemble.model import EnsembleRecord, MemberRecord
from avidity.runs.folder import MODEL, weights_file
from avidity.task import BaseCalibration, Scored

_UNFINISHED = -1
"""Takes the place of a trial's id, for a network that is not in the journal."""
_MOST_SCORED = 500
"""The most images on which the network in training is scored, since the user is waiting."""


def save_best_so_far(builder: EnsembleBuilder, workspace: Workspace, most_members: int) -> bool:
    """Return whether the run has a model. Only a clearly better network displaces finished members."""
    run, history, data, limits = workspace.run, builder.history, builder.data, builder.limits
    record, to_beat = None, -1.0
    usable = [trial for trial in history if not trial.failure and run.has(weights_file(trial.id))]
    usable = [trial for trial in usable if limits.allow(trial.architecture, trial.views)]
    if finished := limits.first_that_fit([trial for trial in reversed(usable) if trial.may_be_member]):
        selection = builder.choose(finished, most_members)
        record, to_beat = builder.record(selection), math.inf
        if estimate := selection.estimate:
            score = data.target.metric_of(estimate)
            to_beat = score + 2 * math.sqrt(score * (1 - score) / min(estimate.images, _MOST_SCORED))
    else:
        to_beat = (run.has(MODEL) and run.read_record(MODEL, EnsembleRecord).stopped_at) or to_beat
        if best := max((trial for trial in usable if trial.scored_images), key=lambda trial: trial.score, default=None):
            member = MemberRecord.of(data, best.id, 1.0, best.architecture, best.views)
            held_out = history.held_out(best)
            calibration = data.target.calibrate_with_thresholds(held_out.predictions, data.labels[held_out.rows])
            alone, score = _alone(data, member, held_out, calibration)
            record, to_beat = (alone, score) if score > to_beat else (record, to_beat)
    has_members = any(trial.round == history.round.number for trial in finished)
    if record := _unfinished_if_better(workspace, to_beat, has_members=has_members) or record:
        run.write_record(MODEL, record)
    return run.has(MODEL)


def _unfinished_if_better(workspace: Workspace, to_beat: float, *, has_members: bool) -> EnsembleRecord | None:
    proposal, find_network = workspace.unfinished or (None, lambda: None)
    # Where nothing is held out, the training images show whether it has learned anything, but they flatter it.
    if not proposal or (has_members and not len(proposal.split.scoring)) or (network := find_network()) is None:
        return None
    data, split, views = workspace.trainer.data, proposal.split, proposal.trained_views
    rows = data.stratified(split.scoring if len(split.scoring) else split.training)[:_MOST_SCORED]
    outcome = workspace.trainer.examine(network, rows, views, proposal.recipe.batch_size)
    if not np.isfinite(predictions := outcome.predictions(views)).all():
        return None
    target, labels = data.target, data.labels[rows]
    calibration = (
        target.calibrate_with_thresholds(predictions, labels) if len(split.scoring) else target.prior_calibration
    )
    member = MemberRecord.of(data, _UNFINISHED, 1.0, proposal.architecture, views)
    record, score = _alone(data, member, HeldOut(rows, predictions), calibration)
    if score <= to_beat:
        return None
    workspace.run.write_tensors(weights_file(_UNFINISHED), outcome.weights)
    return record


def _alone(
    data: TrainingSet, member: MemberRecord, scored: HeldOut, calibration: BaseCalibration
) -> tuple[EnsembleRecord, float]:
    """Return the record of an ensemble of that one network, and its score."""
    calibrated = Scored(calibration.apply(scored.predictions), data.labels[scored.rows], data.groups[scored.rows])
    score = data.target.metric_of(data.target.estimate(calibrated, is_cross_validated=False))
    return replace(EnsembleRecord.of(data, [member], calibration), stopped_at=score), score
