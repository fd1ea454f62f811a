"""The large mutations of the race's winner, on signals for which the founder has the wrong head."""

from itertools import count

import numpy as np
import pytest
from made import evaluate, fit_with_notes, save_npz

from avidity.budget import start_clock
from avidity.engine.history import read_held_out, read_journal
from avidity.models import cost_of
from avidity.models.residual.genome import ResidualGenome
from avidity.progress import Observer
from avidity.resume import resume
from avidity.runs.folder import FOLDS
from avidity.strategies.auto.tuning import Tuning
from avidity.training.optimiser import Optimiser

SETTINGS = {"steps": 400, "training": {"batch_size": 16, "precision": "float32"}}
SEARCH = {"families": ["chain", "residual"]}


@pytest.fixture(scope="module", autouse=True)
def short_trials():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"least_for_heat": (1, 0), "least_for_clone": (1, 0), "clone_share": 0.07}.items():
            patch.setattr(Tuning, name, value)
        patch.setattr(Tuning, "clones_in_budget", 10)
        # Pooling and a small view hide where a bump lies, which is what decides the class.
        patch.setattr("avidity.models.residual.genome._MAP_SIDES", {"columns": (256, 256)})
        patch.setattr("avidity.models.residual.genome._reading", lambda *_: {"head": "pooled", "standardises": False})
        patch.setattr(ResidualGenome, "LARGE_GENES", ("head", "kernel"))
        patch.setattr("avidity.strategies.auto.race.Race.winners", lambda race: [(race._first.rivals[0], 1.0)])
        yield


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    rng, labels = np.random.default_rng(0), np.arange(500) % 2
    bumps = np.exp(-(((np.arange(120) - 45 - 30 * labels[:, None]) / 3) ** 2))
    x = (3 * bumps + rng.normal(0, 0.3, bumps.shape)).astype(np.float32)
    file = tmp_path_factory.mktemp("bumps") / "data.npz"
    return save_npz(file, x_train=x[:400], y_train=labels[:400], x_test=x[400:], y_test=labels[400:])


def fit(data, out, **search):
    return fit_with_notes(data, out, search=SEARCH | search, augmentation={"shift": False}, **SETTINGS)


@pytest.fixture(scope="module")
def fitted(data, tmp_path_factory):
    return fit(data, tmp_path_factory.mktemp("evolution") / "run")


def test_evolution_finds_the_head_that_the_race_alone_lacks(fitted, data, tmp_path):
    summary, run, notes = fitted
    journal = read_journal(run)
    assert "is used: head = positions" in notes and summary.steps <= SETTINGS["steps"]
    assert {trial.architecture.head for trial in journal if trial.may_be_member} == {"positions"}
    founder = next(trial for trial in journal if trial.lineage is not None)
    assert journal[founder.parent].origin == "clone" and founder.inherited > 0
    _, alone, _ = fit(data, tmp_path / "run", share=0)
    assert not any(trial.role == "search" for trial in read_journal(alone))
    assert evaluate(run.path, data).accuracy > 0.95 > 0.8 > evaluate(alone.path, data).accuracy


def test_clones_are_compared_on_equal_terms_and_outside_the_fold_that_scores_them(fitted):
    run = fitted[1]
    clones, folds = [t for t in read_journal(run) if t.role == "search"], run.read_tensors(FOLDS)["folds"].numpy()
    first = [trial for trial in clones if not trial.generation]
    assert [trial.origin for trial in first] == ["founder", "sibling", "clone", "clone"]
    assert len({(trial.steps, trial.inherited) for trial in first}) == 1
    works = [cost_of(trial.architecture).work for trial in first]
    assert max(works) < 1.6 * min(works)
    (rows,) = {tuple(read_held_out(run, trial.id, ["plain"]).rows) for trial in clones}
    assert folds[list(rows)].all()


def test_a_run_that_is_stopped_among_the_clones_resumes_to_the_same_weights(fitted, data, tmp_path, monkeypatch):
    taken, stop = count(), sum(trial.steps for trial in read_journal(fitted[1])[:7]) + 3

    def descend(*arguments, real=Optimiser.descend):
        if next(taken) == stop:
            raise KeyboardInterrupt
        real(*arguments)

    monkeypatch.setattr(Optimiser, "descend", descend)
    with pytest.raises(KeyboardInterrupt):
        fit(data, out := tmp_path / "run")
    resume(out, Observer(), start_clock())
    whole, resumed = ({f.name: f.read_bytes() for f in own.glob("weights/*")} for own in (fitted[1].path, out))
    assert whole == resumed != {}
