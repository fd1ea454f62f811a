"""A family and a strategy that are added from outside the package."""

import re
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import ClassVar

import pytest
from made import avidity, evaluate, run_fit, save_npz, stripes
from toy_family import DENSE, Dense
from toy_strategy import Widening

from avidity.budget import start_clock
from avidity.engine import checkpoints
from avidity.ensemble.model import load_ensemble
from avidity.errors import AvidityError
from avidity.export import export
from avidity.journal import journal_table
from avidity.models.registry import FAMILIES
from avidity.progress import Observer
from avidity.research import EvolvableGenome, choose, register_family, register_strategy
from avidity.resume import resume
from avidity.runs.folder import RunFolder
from avidity.strategies.auto.tuning import Tuning
from avidity.strategies.registry import STRATEGIES
from avidity.training.optimiser import Optimiser


@pytest.fixture
def data(tmp_path):
    images, labels = stripes(90, size=(8, 8))
    return save_npz(tmp_path / "data.npz", x_train=images, y_train=labels)


@pytest.fixture
def registered():
    register_family(DENSE)
    register_strategy("widening", Widening)
    yield
    del FAMILIES["toy"], STRATEGIES["widening"]


def test_they_train_resume_and_export(registered, data, tmp_path, monkeypatch):
    run_fit(data, tmp_path / "whole", strategy="widening", steps=90)
    taken = count(1)

    def descend(*arguments, real=Optimiser.descend):
        if next(taken) == 45:
            raise KeyboardInterrupt
        real(*arguments)

    monkeypatch.setattr(Optimiser, "descend", descend)
    monkeypatch.setattr(checkpoints, "_SECONDS_BETWEEN_CHECKPOINTS", (0, 0))
    with pytest.raises(KeyboardInterrupt):
        run_fit(data, run := tmp_path / "run", strategy="widening", steps=90)
    assert (resume(run, Observer(), start_clock()).steps, next(taken)) == (90, 92)
    whole, resumed = (
        {file.name: file.read_bytes() for file in path.glob("weights/*")} for path in (tmp_path / "whole", run)
    )
    assert whole == resumed != {}
    assert [(row["layers"], row["inherited"] > 0) for row in journal_table(run)][:2] == [
        ("dense(4)", False),
        ("dense(8)", True),
    ]
    assert resume(run, Observer(), start_clock(), steps=30).candidates == 6
    assert evaluate(run, data).accuracy == 1
    assert export(load_ensemble(RunFolder.open(run)), tmp_path / "model.pt2") < 1e-3


def test_a_plugin_file_brings_them_to_the_command_line_and_to_workers(data, tmp_path):
    sources = (Path(__file__).with_name(name).read_text() for name in ("toy_family.py", "toy_strategy.py"))
    code = re.sub("from toy_family .*", "", "".join(sources)) + "from avidity import research\n"
    (plugin := tmp_path / "toy.py").write_text(
        code + "research.register_family(DENSE)\nresearch.register_strategy('widening', Widening)"
    )
    options = "--out", tmp_path / "run", "--strategy", "widening", "--steps", 60, "--device", "cpu"
    assert "There is no strategy 'widening'" in avidity("fit", data, *options).stderr
    fitted = avidity("fit", data, *options, "--plugin", plugin, "--workers", 1)
    assert fitted.returncode == 0, fitted.stderr
    assert "--plugin FILE.py" in avidity("journal", tmp_path / "run").stderr
    assert avidity("journal", tmp_path / "run", "--plugin", plugin).stdout.count("dense(") == 3


def test_auto_races_a_family_that_offers_founders(data, tmp_path, monkeypatch):
    @dataclass(frozen=True, kw_only=True)
    class Genes(EvolvableGenome):
        FRAME: ClassVar = {"width": (4, 8)}
        kind: str = "toy"

        @classmethod
        def founders(cls, task, rng):
            return [[cls.founder(rng, width=width) for width in cls.FRAME["width"]]]

        def decode(self, task):
            return self.design(Dense(task.image, choose(self.frame["width"], self.FRAME["width"]), task.target.outputs))

    monkeypatch.setitem(FAMILIES, "toy", replace(DENSE, genome=Genes))
    monkeypatch.setattr(Tuning, "least_for_heat", (1, 0))
    summary = run_fit(data, tmp_path / "run", steps=80, search={"families": ["chain", "toy"]})
    assert {kind.title for kind in summary.race} == {"an image network", "a toy network"}


def test_a_name_that_is_taken_is_refused(registered):
    with pytest.raises(AvidityError, match="already a strategy"):
        register_strategy("auto", Widening)
    with pytest.raises(AvidityError, match="no other family"):
        register_family(replace(DENSE, cost=None))
