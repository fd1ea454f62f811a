"""Runs that were saved in format 1. Never make them again: every later release must open these very files."""

import json
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from made import answers, fit_with_notes, save_npz, stripes

from avidity.ensemble.out_of_fold import out_of_fold_table
from avidity.resume import resume
from avidity.search.journal import journal_table
from avidity.search.progress import Observer
from avidity.search.starts import starts_from_run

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
    assert len(journal_table(run)) == resume(run, Observer(), time.monotonic()).candidates
    assert len(out_of_fold_table(run)) == 9


@pytest.mark.parametrize("is_finished", [True, False])
def test_it_can_be_transferred_and_resumed(run, data, tmp_path, is_finished):
    assert fit_with_notes(data, tmp_path / "new", starts_from_run(run), steps=4)[0].steps == 4
    if not is_finished:
        (run / "summary.json").unlink()
    summary = resume(run, Observer(), time.monotonic(), steps=40 if is_finished else None, data=data)
    assert summary.steps >= (100 if is_finished else 60)
