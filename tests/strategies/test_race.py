"""The race between kinds of network, in real fits."""

import json
import re
from itertools import count

import numpy as np
import pytest
from made import avidity, blobs, evaluate, fit_with_notes, read, run_fit, save_npz, words

from avidity import ImageClassifier
from avidity.budget import start_clock
from avidity.engine import checkpoints
from avidity.engine.history import read_held_out, read_journal
from avidity.ensemble.model import load_ensemble
from avidity.errors import AvidityError
from avidity.export import export
from avidity.progress import Observer
from avidity.resume import resume
from avidity.runs.folder import FOLDS, REPORT, SUMMARY, RunFolder
from avidity.runs.summary import Summary
from avidity.starts import starts_from_run
from avidity.strategies.auto import race
from avidity.strategies.auto.tuning import Tuning
from avidity.task import Shape
from avidity.training.optimiser import Optimiser

COLUMNS = "1-D convolutions along the columns"
SETTINGS = {"steps": 400, "training": {"batch_size": 32, "precision": "float32"}}


@pytest.fixture(scope="module", autouse=True)
def short_race():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Tuning, "least_for_heat", (1, 0))
        patch.setattr(Tuning, "heat_share", 0.1)
        patch.setattr(Tuning, "race_share", 0.7)
        yield


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    (x, y), (x_test, y_test) = words(600), words(200, seed=1)
    return save_npz(tmp_path_factory.mktemp("words") / "data.npz", x_train=x, y_train=y, x_test=x_test, y_test=y_test)


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    run_fit(data, out := tmp_path_factory.mktemp("race") / "run", **SETTINGS)
    return RunFolder.open(out)


def test_symbols_get_another_kind_than_an_image_network(run, data):
    summary = run.read_record(SUMMARY, Summary)
    assert len(summary.race) == 7 and {kind.heats for kind in summary.race} == {1, 2}
    assert not any(kind.weight for kind in summary.race if kind.title in ("an image network", "a linear model"))
    # Guessing gets 38%, and the race leaves its winner only about 100 steps.
    assert evaluate(run.path, data).accuracy > 0.7
    assert re.search("The ensemble uses [^.]*convolutions", (run.path / REPORT).read_text())
    assert summary.steps <= SETTINGS["steps"]


def test_the_better_half_go_on_from_their_weights_and_the_winner_from_its_own(run):
    journal = read_journal(run)
    first, second = ([t for t in journal if (t.role, t.generation) == ("race", heat)] for heat in (0, 1))
    assert len({trial.steps for trial in first}) == 1
    best = sorted(first, key=lambda trial: -trial.score)[:3]
    assert [trial.parent for trial in second[:3]] == [trial.id for trial in best]
    assert all(trial.inherited == 1 and trial.steps > 1.9 * first[0].steps for trial in second)
    founder = next(trial for trial in journal if trial.lineage is not None)
    assert journal[founder.parent] in second and founder.inherited > 0


def test_the_race_chooses_on_no_image_of_the_fold_that_scores_its_winner(run):
    folds = run.read_tensors(FOLDS)["folds"].numpy()
    for trial in (trial for trial in read_journal(run) if trial.scored_images):
        rows = read_held_out(run, trial.id, ["plain"]).rows
        assert set(folds[rows] == 0) == {trial.role != "race"}


def test_symbols_are_never_blended(run):
    for augmentation in (trial.recipe.augmentation for trial in read_journal(run)):
        assert not (augmentation.rotation or augmentation.zoom or augmentation.warp or augmentation.colour)


@pytest.mark.parametrize("stop", [60, 330], ids=["in the race", "after it"])
def test_a_stopped_run_resumes_to_the_same_weights(run, data, tmp_path, monkeypatch, stop):
    taken = count(1)

    def descend(*arguments, real=Optimiser.descend):
        # Saving at every step would be slow.
        monkeypatch.setattr(checkpoints.TrialCheckpoints, "is_due", lambda _: step == stop - 1)
        if (step := next(taken)) == stop:
            raise KeyboardInterrupt
        real(*arguments)

    monkeypatch.setattr(Optimiser, "descend", descend)
    with pytest.raises(KeyboardInterrupt):
        run_fit(data, out := tmp_path / "run", **SETTINGS)
    assert evaluate(out, data).images == 200
    resume(out, Observer(), start_clock())
    whole, resumed = ({file.name: file.read_bytes() for file in own.glob("weights/*")} for own in (run.path, out))
    assert whole == resumed != {}


def test_its_genomes_train_on_other_data_without_a_race(run, tmp_path):
    x, y = words(200, seed=2, length=14)
    other = save_npz(tmp_path / "other.npz", x_train=x, y_train=y)
    summary, new, _ = fit_with_notes(other, tmp_path / "run", starts_from_run(run.path), steps=60)
    used = {kind.title for kind in run.read_record(SUMMARY, Summary).race if kind.weight}
    assert not summary.race and {trial.architecture.title for trial in read_journal(new)} == used


def test_the_settings_can_name_the_families(data, tmp_path):
    summary = run_fit(data, tmp_path / "run", steps=40, search={"families": ["dense"]})
    assert {kind.title for kind in summary.race} == {"a dense network", "a linear model"}
    assert not run_fit(data, tmp_path / "chain", steps=40, search={"families": ["chain"]}).race
    with pytest.raises(AvidityError, match="no choice 'graph'"):
        run_fit(data, tmp_path / "typo", steps=40, search={"families": ["graph"]})


@pytest.mark.parametrize(
    ("inputs", "title"),
    [
        (blobs(90, (8, 8, 8)), "3-D convolutions"),
        (np.stack([blobs(90, (8, 8), seed) for seed in range(2)], -1), "one network shared over the bands"),
    ],
    ids=["volumes", "bands"],
)
def test_kinds_that_tie_share_the_ensemble_which_exports(inputs, title, tmp_path, monkeypatch, device):
    monkeypatch.setattr(Tuning, "clearly_worse", (np.inf, 0))
    labels = np.arange(90) % 2
    inputs = inputs + inputs.std() * labels.reshape(-1, *[1] * (inputs.ndim - 1)).astype(np.float32)
    settings = {"search": {"families": ["chain", "residual" if "3-D" in title else "shared"]}}
    model = ImageClassifier(steps=120, pretrained=False, device=device, out=tmp_path / "run", settings=settings)
    assert model.fit(inputs, labels).score(inputs, labels) > 0.8
    members = [trial for trial in read_journal(RunFolder.open(tmp_path / "run")) if trial.may_be_member]
    assert {trial.architecture.title for trial in members} == {"an image network", title}
    assert {trial.role for trial in members} == {"refit"}
    assert export(load_ensemble(RunFolder.open(tmp_path / "run")), tmp_path / "model.onnx") < 1e-3


@pytest.mark.parametrize(
    ("inputs", "family"),
    [
        (blobs(40, (30,)), "attention"),
        (blobs(40, (8, 8, 8)), "shared"),
        (np.concatenate([blobs(40, (8, 8), seed) for seed in range(2)], 2), "shared"),
    ],
    ids=["attention", "slabs", "panels"],
)
def test_each_further_kind_learns_and_exports(inputs, family, tmp_path, device):
    labels = np.arange(40) % 2
    inputs = inputs + inputs.std() * labels.reshape(-1, *[1] * (inputs.ndim - 1)).astype(np.float32) / 2
    settings = {"search": {"families": [family]}, "training": {"batch_size": 16}}
    model = ImageClassifier(steps=40, pretrained=False, device=device, out=tmp_path / "run", settings=settings)
    assert model.fit(inputs, labels).score(inputs, labels) > 0.7
    assert export(load_ensemble(RunFolder.open(tmp_path / "run")), tmp_path / "model.onnx") < 1e-3


def test_a_kind_that_tied_in_the_race_stops_if_its_first_network_is_clearly_worse(data, tmp_path, monkeypatch):
    monkeypatch.setattr(race, "_is_clearly_worse", lambda *_: False)
    monkeypatch.setattr(Tuning, "heat_share", 0.02)
    monkeypatch.setattr(Tuning, "cycle_steps", 40)
    monkeypatch.setattr(Tuning, "cycle_epochs", (1, 0))
    summary = run_fit(data, tmp_path / "run", **SETTINGS, search={"families": ["chain", "dense"], "share": 0})
    trained = [trial for trial in read_journal(RunFolder.open(tmp_path / "run")) if trial.lineage is not None]
    loser, winner = sorted(trained[:2], key=lambda trial: trial.score)
    assert loser.architecture.title != winner.architecture.title
    assert {trial.architecture.title for trial in trained[2:]} == {winner.architecture.title}
    assert [kind.title for kind in summary.race if kind.weight] == [winner.architecture.title]
    assert 0.95 * SETTINGS["steps"] < summary.steps <= SETTINGS["steps"]


def test_leaders_that_have_learned_nothing_get_a_third_heat(tmp_path):
    labels = np.random.default_rng(0).integers(2, size=200)
    noise = save_npz(tmp_path / "noise.npz", x_train=blobs(200, (10,)), y_train=labels)
    summary = run_fit(noise, tmp_path / "run", steps=100, search={"families": ["dense"]})
    assert [kind.heats for kind in summary.race] == [3, 3]


def test_a_limit_that_no_chain_keeps_goes_to_a_kind_that_does(data, tmp_path):
    summary = run_fit(data, tmp_path / "run", steps=20, max_params=500)
    assert summary.parameters == (160 + 1) * 3


def test_the_command_says_what_won_also_with_workers(tmp_path):
    x, y = words(300)
    (config := tmp_path / "small.toml").write_text('training.batch_size = 8\nsearch.families = ["dense"]')
    options = "--steps", 900, "--device", "cpu", "--config", config, "--workers", 1
    done = avidity("fit", save_npz(tmp_path / "data.npz", x_train=x, y_train=y), "--out", tmp_path / "run", *options)
    assert "After a short race, the accuracies were: " in done.stdout, done.stderr
    assert len(json.loads((tmp_path / "run" / SUMMARY).read_text())["race"]) == 2


def test_a_long_signal_keeps_its_channels_and_flattened_images_get_a_note(tmp_path):
    labels = np.arange(12) % 2
    long = save_npz(tmp_path / "long.npz", x_train=blobs(12, (12, 4000)), y_train=labels)
    assert read(long).task.image.shape == Shape(1, 12, 4000)
    shortened = read(long, data={"max_side": 120})
    assert shortened.task.image.shape == Shape(1, 12, 1200) and "resampled" in shortened.record.notes[0]
    flat = read(save_npz(tmp_path / "flat.npz", x_train=blobs(12, (64,)), y_train=labels))
    assert flat.task.image.shape == Shape(1, 1, 64) and "flattened 8x8 images" in flat.record.notes[0]
