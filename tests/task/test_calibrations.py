import numpy as np
import pytest
import torch

from avidity.settings import resolve_settings
from avidity.task import Scored
from avidity.task.kinds import fitted_target
from avidity.task.regression.scale import Scale


def target_for(kind, labels, names="a", **settings):
    return fitted_target(kind, names, labels, resolve_settings(**settings))


def noisy_values(count, seed):
    """Predictions that are biased and far too sure, but know which images are hard."""
    rng = np.random.default_rng(seed)
    values, spreads = rng.normal(size=count), rng.choice([0.1, 0.6], count)
    labels = 100 + 10 * (values + spreads * rng.normal(size=count))
    predictions = 95 + 8 * values[:, None] + spreads[:, None] * [0, -1, 1]
    return predictions.astype(np.float32), labels[:, None].astype(np.float32), spreads > 0.3


def test_calibrated_intervals_hold_nine_in_ten_of_easy_and_of_hard_images():
    (predictions, labels, _), (new, truth, is_hard) = noisy_values(1000, 0), noisy_values(4000, 1)
    values, lows, highs = target_for("regression", labels).calibrate(predictions, labels).apply(new).T
    is_inside = (lows <= truth[:, 0]) & (truth[:, 0] <= highs)
    assert [is_inside[is_hard].mean(), is_inside[~is_hard].mean()] == pytest.approx([0.9, 0.9], abs=0.04)
    assert (highs - lows)[is_hard].mean() > 4 * (highs - lows)[~is_hard].mean()
    assert abs((values - truth[:, 0]).mean()) < 0.4


def test_a_typo_of_a_million_moves_neither_the_scale_nor_the_calibration():
    predictions, labels, _ = noisy_values(500, 0)
    spoilt = np.r_[labels[:-1], [[1e6]]].astype(np.float32)
    clean, found = (
        target_for("regression", own).calibrate(predictions, own).apply(predictions) for own in (labels, spoilt)
    )
    assert np.abs(found - clean)[:, 0].max() < 0.5


@pytest.mark.parametrize("make", [np.exp, lambda x: -np.exp(2 * x), lambda x: 1e-8 * x, lambda x: (x > 2.2) * 5.0])
def test_the_scale_returns_the_values_that_it_was_given(make):
    labels = make(np.random.default_rng(0).normal(size=400))
    scale = Scale.of(labels)
    learned = scale.encode(torch.tensor(labels))
    assert np.allclose(scale.decode(learned), labels, atol=1e-6 * labels.std())
    assert float(learned.std()) == pytest.approx(1, abs=0.25)


def test_a_count_that_is_nearly_always_zero_keeps_its_range():
    scale = Scale.of(np.r_[np.zeros(975), np.ones(10), np.arange(6, 51, 3)])
    assert scale.decode(scale.encode(torch.tensor([45.0]))) == pytest.approx(45, rel=1e-3)


def test_each_label_gets_a_calibration_and_a_threshold_of_its_own():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(4000, 2)) * [3, 1] + [0, -3]
    truth = 1 / (1 + np.exp(-logits))
    labels = (rng.random(truth.shape) < truth).astype(np.float32)
    labels[::3, 0] = np.nan
    given = (1 / (1 + np.exp(-logits * [0.5, 2] - [1, 3]))).astype(np.float32)
    calibration = target_for("multilabel", labels, "ab").calibrate_with_thresholds(given, labels)
    assert np.abs(calibration.apply(given) - truth).mean() < 0.015
    assert calibration.thresholds[0] > 0.35 > 0.2 > calibration.thresholds[1]


@pytest.mark.parametrize("positive", ["ill", "well"])
def test_a_threshold_finds_the_wanted_share_of_new_positive_images(positive):
    rng = np.random.default_rng(0)
    labels = (rng.random(8000) < 0.3).astype(np.int64)
    chances = 1 / (1 + np.exp(1 - 2 * labels - rng.normal(size=8000)))
    probabilities = np.c_[1 - chances, chances].astype(np.float32)
    target = target_for("classification", labels, ["ill", "well"], sensitivity="95%", positive=positive)
    calibration = target.calibrate_with_thresholds(probabilities[:3000], labels[:3000])
    new = Scored(calibration.apply(probabilities[3000:]), labels[3000:], np.arange(5000))
    assert target.with_thresholds(calibration.thresholds).figures(new)["sensitivity"].value == pytest.approx(
        0.95, abs=0.02
    )


def test_a_far_miss_of_a_grade_costs_more_than_a_near_one():
    target, labels = target_for("ordinal", np.arange(40) % 4, "0123"), np.zeros(2, np.int64)
    near_and_far = np.array([[0.1, 0.7, 0.1, 0.1], [0.1, 0.1, 0.1, 0.7]], np.float32)
    assert np.diff(target.losses(near_and_far, labels, target.prior_calibration)) > 0
    assert target.loss(torch.tensor(near_and_far).log(), torch.tensor(labels), 0.0).diff() > 0
    assert target.decide(np.array([[0.4, 0.05, 0.3, 0.25]])) == 2


@pytest.mark.parametrize("kind", ["regression", "multilabel", "ordinal"])
def test_a_linear_head_fitted_without_a_fold_repeats_its_cross_validation(kind):
    features = torch.randn(200, 6, generator=torch.Generator().manual_seed(0))
    signal, folds = (features[:, :2] + features[:, 2:4] / 4).numpy(), torch.arange(200) % 5
    labels = {"regression": np.exp(signal), "multilabel": (signal > 0.5).astype(np.float32)}.get(kind)
    labels = np.digitize(signal[:, 0], [-1, 0, 1]) if labels is None else labels
    target = target_for(kind, labels, "0123" if kind == "ordinal" else "ab")
    heads = target.linear_heads(features, torch.from_numpy(labels), folds)
    held_out, scale = heads.cross_validate(torch.arange(6), 0.01)
    head = heads.fit(torch.arange(6), 0.01, scale, without=0)
    outputs = (features - head["centre"]) / head["spread"] @ head["classifier.weight"].T + head["classifier.bias"]
    assert torch.allclose(target.link(outputs)[folds == 0], held_out[folds == 0], atol=1e-3)
    assert target.accuracy(held_out.numpy(), labels) > 0.7
