import numpy as np
import pytest
from made import run_fit, save_npz, stripes
from scipy.stats import binomtest, t

from avidity.budget import start_clock
from avidity.progress import Observer
from avidity.resume import resume
from avidity.runs.folder import RunFolder, held_out_file
from avidity.task import Estimate
from avidity.task.estimate import regression_corrections


def estimate_of(right, groups=None, corrections=0.0):
    labels = np.arange(len(right)) % 2
    return Estimate.of(np.where(right, labels, 1 - labels), labels, groups, corrections)


def holds(estimate, truth):
    return estimate.interval[0] <= truth <= estimate.interval[1]


@pytest.mark.parametrize("right", [0, 310, 400])
def test_without_groups_the_interval_is_wilsons(right):
    wilson = binomtest(right, 400).proportion_ci(method="wilson")
    assert estimate_of(np.arange(400) < right).interval == pytest.approx(wilson, abs=5e-4)


@pytest.mark.parametrize(("count", "size"), [(5, 200), (40, 10)])
def test_with_groups_the_interval_holds_the_truth_and_is_as_wide_as_their_spread(count, size):
    rng, groups, held, ratios = np.random.default_rng(0), np.arange(count).repeat(size), [], []
    for _ in range(400):
        right = rng.random(len(groups)) < rng.beta(6, 2, count)[groups]
        estimate, by_group = estimate_of(right, groups), right.reshape(count, size).mean(1)
        held.append(holds(estimate, 0.75))
        ratios.append(np.ptp(estimate.interval) / (2 * t.ppf(0.975, count - 1) * by_group.std(ddof=1) / count**0.5))
    assert np.mean(held) > 0.92
    assert 0.9 < np.median(ratios) <= 1


def test_copies_that_are_all_right_count_once():
    assert estimate_of(np.ones(600, bool), np.arange(600) // 10).interval == estimate_of(np.ones(60, bool)).interval


def test_one_group_promises_nothing():
    assert estimate_of(np.arange(100) < 90, np.zeros(100, int)).interval == (0, 1)


def test_a_proxy_scored_on_all_images_narrows_the_interval_without_biasing_it():
    rng, sample, estimates, direct = np.random.default_rng(0), np.arange(200), [], []
    for _ in range(400):
        ease = rng.random(1000)
        proxy, own = ease < 0.7, np.where(rng.random(1000) < 0.2, rng.random(1000), ease) < 0.8
        estimates.append(estimate_of(proxy, corrections=regression_corrections(proxy, sample, own[sample])))
        direct.append(np.ptp(estimate_of(own[sample]).interval))
    assert np.mean([one.accuracy for one in estimates]) == pytest.approx(0.8, abs=0.005)
    assert np.mean([holds(one, 0.8) for one in estimates]) > 0.92
    assert np.mean([np.ptp(one.interval) for one in estimates]) < 0.9 * np.mean(direct)


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """At two sites of five the labels are random, so the best accuracy on all five is 11 in 15."""
    (images, labels), site = stripes(450, size=(8, 8), bands=1), np.arange(450) // 90
    labels[site >= 3] = np.random.default_rng(0).integers(3, size=180)
    return save_npz(tmp_path_factory.mktemp("sites") / "d.npz", x_train=images, y_train=labels, site_train=site)


@pytest.mark.parametrize("limits", [{}, {"ensemble": {"max_members": 1}}, {"ensemble": {"max_members": 3}}])
def test_hard_sites_count_however_few_members_are_delivered(sites, tmp_path, limits):
    summary = run_fit(sites, tmp_path, steps=200, data={"group": "site"}, **limits)
    assert (summary.held_out_groups, summary.held_out_images) == (5, 450)
    assert summary.expected_accuracy == pytest.approx(11 / 15, abs=0.05)
    assert np.ptp(summary.expected_accuracy_interval) > 0.4


def test_a_papers_strategy_holds_out_more_than_one_site(sites, tmp_path):
    assert run_fit(sites, tmp_path, steps=40, strategy="immunes", data={"group": "site"}).held_out_groups == 2


def test_a_resumed_paper_search_scores_on_no_image_that_it_has_trained_on(tmp_path):
    images, labels = stripes(6000, size=(8, 8), bands=1)
    data, options = save_npz(tmp_path / "d.npz", x_train=images, y_train=labels), {"partial": {"validation_share": 0.5}}
    run_fit(data, tmp_path / "run", steps=12, strategy="immunes", immunes=options)
    resume(tmp_path / "run", Observer(), start_clock(), steps=200)
    run, scored = RunFolder(tmp_path / "run"), {}
    for line in run.journal():
        if line["origin"] != "final":
            scored[line["round"]] = set(run.read_tensors(held_out_file(line["id"]))["rows"].tolist())
    assert len(scored[1]) < 0.25 * len(labels)
    assert scored[2] <= scored[1]


def test_more_training_raises_the_figure_a_little_and_never_from_chance():
    measured = estimate_of(np.arange(400) < 340)
    raised = measured.with_more_training(3, 1.0)
    assert raised.measured_accuracy == 0.85 < raised.accuracy < 0.88
    assert measured.interval[0] < raised.interval[0] < 0.85
    assert measured.with_more_training(100, 1.0) == measured.with_more_training(4, 1.0)
    same = measured.with_more_training(1, 1.0)
    assert (same.accuracy, same.interval[0]) == pytest.approx((measured.accuracy, measured.interval[0]))
    # Training on the held-out fold too may gain more than the ratio says.
    assert measured.interval[1] < same.interval[1] < measured.interval[1] + 0.01
    assert (guessing := estimate_of(np.arange(400) < 210)).with_more_training(3, 1.0) == guessing
