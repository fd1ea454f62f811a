"""Runs that were saved in format 1. Never make them again: every later release must open these very files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from made import answers, fit_with_notes, save_npz, stripes

from avidity.budget import start_clock
from avidity.engine.history import read_journal
from avidity.ensemble.out_of_fold import out_of_fold_table
from avidity.journal import journal_table
from avidity.progress import Observer
from avidity.report.page import write_report
from avidity.resume import resume
from avidity.runs.folder import RunFolder
from avidity.runs.migrations import upgraded_trial
from avidity.starts import starts_from_run
from avidity.strategies.pretrained.tuning import PretrainedTuning
from avidity.training.optimiser import Optimiser

SAVED = Path(__file__).with_name("format-1")
X, Y = stripes(45, size=(8, 8), bands=1)


@pytest.fixture(params=["auto", "immunes", "si-enas"])
def run(request, tmp_path):
    return shutil.copytree(SAVED / request.param, tmp_path / request.param)


@pytest.fixture
def data(tmp_path):
    return save_npz(tmp_path / "stripes.npz", x_train=X, y_train=np.array(["rows", "columns", "checks"])[Y])


def test_it_answers_as_it_did_and_lists_its_records(run, tmp_path):
    np.save(tmp_path / "new.npy", X[:3])
    assert np.allclose(
        answers(run, tmp_path / "new.npy"), json.loads((SAVED / "answers.json").read_text())[run.name], atol=1e-4
    )
    assert len(journal_table(run)) == resume(run, Observer(), start_clock()).candidates
    assert len(out_of_fold_table(run)) == 9


def test_its_trials_get_roles_and_it_is_reported(run):
    journal = read_journal(folder := RunFolder.open(run))
    assert {journal[member].role for member in folder.members()} == {"member"}
    assert {trial.role for trial in journal if trial.is_from_search} == {"search"}
    assert "checks" in write_report(folder).read_text()


def test_the_roles_that_format_1_implied_are_those_that_a_run_records_now(
    data, trunk_file, photo_run, tmp_path, monkeypatch, small_networks
):
    monkeypatch.setattr(PretrainedTuning, "most_heads", 8)
    options = {"steps": 60, "search": {"share": 0.5}, "pretrained": True, "backbones": [str(trunk_file)]}
    lines = fit_with_notes(data, tmp_path / "new", **options)[1].journal() + RunFolder.open(photo_run).journal()
    assert [upgraded_trial({key: line[key] for key in line.keys() - {"role"}}) for line in lines] == lines
    assert {line["role"] for line in lines} == {"probe", "search", "interim", "member", "refit"}


@pytest.mark.parametrize("is_finished", [True, False])
def test_it_can_be_transferred_and_resumed(run, data, tmp_path, is_finished):
    assert fit_with_notes(data, tmp_path / "new", starts_from_run(run), steps=4)[0].steps == 4
    if not is_finished:
        (run / "summary.json").unlink()
    summary = resume(run, Observer(), start_clock(), steps=40 if is_finished else None, data=data)
    assert summary.steps >= (100 if is_finished else 60)


def test_a_stopped_run_keeps_its_plan_and_goes_on_from_its_checkpoint(data, tmp_path, monkeypatch):
    run, steps = shutil.copytree(SAVED / "auto-stopped", tmp_path / "run"), []
    monkeypatch.setattr(Optimiser, "descend", lambda *arguments, real=Optimiser.descend: steps.append(real(*arguments)))
    # It was stopped after 20 of its 40 steps.
    assert (resume(run, Observer(), start_clock(), data=data).steps, len(steps)) == (40, 20)
    manifest = RunFolder.open(run).manifest()
    assert manifest["round"]["number"] == 1
    assert manifest["settings"]["data"].items() >= {"resize": "stretch", "auto_group": False}.items()
