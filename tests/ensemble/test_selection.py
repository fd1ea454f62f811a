import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss

from avidity.ensemble.calibration import expected_calibration_error, fit_temperature, losses
from avidity.ensemble.selection import Panel, choose, cross_fitted_estimate, greedy_counts


def noisy_judges(skills, images=400, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(4, size=images)
    logits = np.multiply.outer(skills, np.eye(4)[labels]) + rng.normal(size=(len(skills), images, 4))
    return Panel(tuple(range(len(skills))), softmax(logits, axis=2).astype(np.float32), labels)


def test_good_members_share_the_vote_and_a_useless_one_gets_none():
    choice = choose([noisy_judges([1.5, 0, 1.5, 1.5])])
    assert choice.weights.keys() == {0, 2, 3}
    assert sum(choice.weights.values()) == pytest.approx(1)


def test_a_member_that_errs_differently_outweighs_a_copy():
    panel = noisy_judges([1.5, 1.5])
    counts = greedy_counts(Panel((0, 1, 2, 3), panel.predictions[[0, 0, 0, 1]], panel.labels))
    assert counts[3] > counts[:3].max()


def test_picking_lucky_guessers_does_not_inflate_the_estimate():
    panels = [noisy_judges([0] * 30, images=60, seed=seed) for seed in range(10)]
    naive = np.mean([panel.vote(greedy_counts(panel)).argmax(1) == panel.labels for panel in panels])
    estimate = cross_fitted_estimate(panels)
    assert estimate.interval[0] < 0.25 < estimate.interval[1] < naive


@pytest.mark.parametrize("temperature", [0.4, 2.5])
def test_calibration_recovers_a_known_temperature(temperature):
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(20_000, 5))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    distorted = softmax(logits * temperature, axis=1)
    assert fit_temperature(distorted, labels) == pytest.approx(temperature, rel=0.05)
    assert expected_calibration_error(softmax(logits, axis=1), labels) < 0.02
    assert expected_calibration_error(distorted, labels) > 0.1


def test_a_few_right_answers_do_not_give_certainty():
    probabilities, labels = np.tile([0.8, 0.2], (10, 1)), np.zeros(10, np.int64)
    assert 0.9 < np.exp(-losses(probabilities, labels, fit_temperature(probabilities, labels))).max() < 0.99


def test_losses_agree_with_scikit_learn():
    panel = noisy_judges([1.0])
    assert losses(panel.predictions[0], panel.labels).mean() == pytest.approx(
        log_loss(panel.labels, panel.predictions[0])
    )
