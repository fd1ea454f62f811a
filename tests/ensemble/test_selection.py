from typing import NamedTuple

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import accuracy_score, balanced_accuracy_score, log_loss

from avidity.engine import HeldOut
from avidity.ensemble.selection import Candidate, Selector
from avidity.task import Estimate
from avidity.task.classification.calibration import Calibration, log_losses
from avidity.task.classification.metrics import expected_calibration_error
from avidity.task.classification.target import Classification


def even(classes=4, metric="accuracy"):
    return Classification(range(classes), metric=metric)


class Fold(NamedTuple):
    predictions: np.ndarray
    labels: np.ndarray


def choose(candidates, labels, target):
    blends, _, estimate = Selector(target, labels, np.arange(len(labels))).choose(candidates)
    return blends, estimate


def noisy_judges(skills, images=400, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(4, size=images)
    logits = np.multiply.outer(skills, np.eye(4)[labels]) + rng.normal(size=(len(skills), images, 4))
    return Fold(softmax(logits, axis=2).astype(np.float32), labels)


def verdict_of(panels, objective, families=None):
    """Each panel on images of its own."""
    starts = np.cumsum([0, *(len(panel.labels) for panel in panels)])
    ballots = [
        Candidate(
            100 * fold + one, families[one] if families else "", HeldOut(np.arange(*starts[fold : fold + 2]), votes)
        )
        for fold, panel in enumerate(panels)
        for one, votes in enumerate(panel.predictions)
    ]
    return choose(ballots, np.concatenate([panel.labels for panel in panels]), objective)


def weights_of(panels, objective):
    return verdict_of(panels, objective)[0][0].weights


def test_a_fold_whose_only_network_is_useless_gets_no_vote():
    assert weights_of([noisy_judges([1.5]), noisy_judges([0], seed=1), noisy_judges([1.5], seed=2)], even()).keys() == {
        0,
        200,
    }


def test_a_fold_that_loses_its_vote_still_counts_in_the_estimate():
    panels = [noisy_judges([1.5]), noisy_judges([0], seed=1)]
    right = [panel.predictions[0].argmax(1) == panel.labels for panel in panels]
    estimate = verdict_of(panels, even())[1]
    assert (estimate.images, estimate.accuracy) == (800, pytest.approx(np.mean(right)))


def test_families_are_brought_to_one_temperature_and_a_useless_one_is_left_out():
    panel = noisy_judges([1.5, 1.5, 0])
    panel.predictions[1] = softmax(4 * np.log(panel.predictions[1]), axis=1)
    timid, bold = verdict_of([panel], even(), families="abc")[0]
    assert (timid.share, bold.share) == (0.5, 0.5)
    assert bold.temperature / timid.temperature == pytest.approx(4, rel=0.2)


def test_a_family_that_held_out_few_images_does_not_shrink_the_estimate():
    panel = noisy_judges([1.5, 1.5])
    ballots = [
        Candidate(0, "a", HeldOut(np.arange(400), panel.predictions[0])),
        Candidate(1, "b", HeldOut(np.arange(80), panel.predictions[1, :80])),
    ]
    verdict, estimate = choose(ballots, panel.labels, even())
    assert (len(verdict), estimate.images) == (2, 400)


def test_good_members_share_the_vote_and_a_useless_one_gets_none():
    assert weights_of([noisy_judges([1.5, 0, 1.5, 1.5])], even()) == {0: 1, 2: 1, 3: 1}


def test_a_member_that_errs_differently_outweighs_a_copy():
    panel = noisy_judges([1.5, 1.5])
    counts = Selector(even(), panel.labels, np.arange(400)).greedy_counts(panel.predictions[[0, 0, 0, 1]], panel.labels)
    assert counts[3] > counts[:3].max()


def test_picking_lucky_guessers_does_not_inflate_the_estimate():
    panels = [noisy_judges([0] * 30, images=60, seed=seed) for seed in range(10)]
    luckiest = np.mean([(panel.predictions.argmax(2) == panel.labels).mean(1).max() for panel in panels])
    estimate = verdict_of(panels, even())[1]
    assert estimate.at_chance and estimate.interval[1] < 0.3 < luckiest


@pytest.mark.parametrize("temperature", [0.4, 2.5])
def test_calibration_recovers_a_known_temperature(temperature):
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(20_000, 5))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    distorted = softmax(logits * temperature, axis=1)
    assert even(5).calibrate(distorted, labels).temperature == pytest.approx(temperature, rel=0.05)
    assert expected_calibration_error(softmax(logits, axis=1).max(1), logits.argmax(1) == labels) < 0.02
    assert expected_calibration_error(distorted.max(1), logits.argmax(1) == labels) > 0.1


def test_a_few_right_answers_do_not_give_certainty():
    probabilities, labels = np.tile([0.8, 0.2], (10, 1)), np.zeros(10, np.int64)
    assert 0.9 < np.exp(-log_losses(probabilities, labels, even(2).calibrate(probabilities, labels))).max() < 0.99


def test_losses_agree_with_scikit_learn():
    panel = noisy_judges([1.0])
    assert log_losses(panel.predictions[0], panel.labels, Calibration()).mean() == pytest.approx(
        log_loss(panel.labels, panel.predictions[0])
    )


@pytest.mark.parametrize(("metric", "odds"), [("accuracy", 20), ("nll", 20), ("balanced-accuracy", 1)])
def test_calibration_finds_the_class_shares_that_the_metric_assumes(metric, odds):
    rng = np.random.default_rng(0)
    labels = (rng.random(40_000) < 1 / 21).astype(int)
    log_likelihood_ratio = 2 * rng.normal(2 * labels - 1)
    # A network that was shown odds of 5 to 1, and took them for 2 to 1.
    given = softmax(np.stack([np.full(len(labels), np.log(2)), log_likelihood_ratio], 1) / 2, axis=1)
    calibration = Classification(range(2), np.bincount(labels), metric).calibrate(given, labels)
    without_evidence = calibration.apply(softmax(np.array([[np.log(2), 0]]) / 2, axis=1))[0]
    assert without_evidence[0] / without_evidence[1] == pytest.approx(odds, rel=0.1)


def test_the_scores_are_scikit_learns():
    panel = noisy_judges([1.0], images=50)
    votes, labels = panel.predictions[0], panel.labels
    scores = [even(4, metric).score(votes, labels) for metric in ("accuracy", "balanced-accuracy", "nll")]
    expected = accuracy_score(labels, votes.argmax(1)), balanced_accuracy_score(labels, votes.argmax(1))
    assert scores == pytest.approx([*expected, np.exp(-log_loss(labels, votes))])


@pytest.mark.parametrize(("metric", "favourite"), [("accuracy", 0), ("balanced-accuracy", 1)])
def test_the_metric_decides_between_members(metric, favourite):
    labels = np.repeat([0, 1, 2], [900, 900, 40])
    blind_to_rare = np.eye(3)[np.where(labels == 2, np.arange(1840) % 2, labels)]
    sloppy = np.eye(3)[np.where((labels < 2) & (np.arange(1840) % 8 == 0), 1 - labels, labels)]
    objective, panel = even(3, metric), Fold(0.1 + 0.7 * np.stack([blind_to_rare, sloppy]), labels)
    assert np.argmax([objective.smooth_score(votes, labels) for votes in panel.predictions]) == favourite
    weights = weights_of([panel], objective)
    assert max(weights, key=weights.get) == favourite


def test_always_naming_the_common_class_is_chance_level_however_accurate():
    labels = np.repeat([0, 1], [950, 50])
    assert Estimate.of(labels * 0, labels).at_chance
    assert not Estimate.of(labels * (np.arange(1000) % 4 == 0), labels).at_chance


def test_a_cross_validated_figure_needs_a_wider_margin_over_chance():
    labels = np.arange(100) % 2
    predicted = np.where(np.arange(100) < 62, labels, 1 - labels)
    assert not Estimate.of(predicted, labels).at_chance
    assert Estimate.of(predicted, labels, is_cross_validated=True).at_chance
