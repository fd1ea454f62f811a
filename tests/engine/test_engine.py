from dataclasses import replace
from random import Random

import pytest
from made import read, save_npz, stripes

from avidity.budget import Allowance, Budget, start_clock
from avidity.engine.engine import Engine, ReplayError, Workspace
from avidity.engine.executor import LocalExecutor
from avidity.engine.history import Round
from avidity.engine.trial import Proposal
from avidity.models.chain.founders import Size, founder
from avidity.runs.folder import RunFolder
from avidity.training.device import choose_hardware
from avidity.training.recipe import Recipe
from avidity.training.trainer import Trainer


@pytest.fixture
def data(tmp_path):
    images, labels = stripes(60, size=(8, 8))
    return read(save_npz(tmp_path / "data.npz", x_train=images, y_train=labels))


@pytest.fixture
def new_engine(data, tmp_path):
    """Each call resumes the same run."""
    trainer = Trainer(data, choose_hardware("cpu", "float32"), start_clock())
    with RunFolder.create(tmp_path / "run", {}) as run:
        yield lambda: Engine(Workspace(trainer, LocalExecutor(trainer), run), Budget(100, trainer.clock), Round(), 0)


@pytest.fixture
def proposal(data):
    genome = founder(Size(8, 8), data.task, Random(0))
    return Proposal(genome, genome.decode(data.task).architecture, Recipe(8), data.split(0), Allowance(steps=2))


def test_weights_pass_only_to_a_trial_that_is_scored_on_images_that_they_never_saw(new_engine, proposal, data):
    engine = new_engine()
    parent, on_all = engine.run([proposal, replace(proposal, split=data.split(None))])
    pairs = (parent, 0), (parent, None), (parent, 1), (on_all, 0)
    children = engine.run(replace(proposal, parent=source, split=data.split(fold)) for source, fold in pairs)
    assert [child.inherited for child in children] == [1, 1, 0, 0]


def test_trials_that_the_history_has_are_not_run_again(new_engine, proposal):
    before = list(new_engine().run([proposal] * 2))
    engine = new_engine()
    assert list(engine.run([proposal] * 3, first_id=0))[:2] == before
    assert (len(engine.history), engine.left_before(1), engine.left_before(3)) == (3, 98, 94)
    with pytest.raises(ReplayError):
        list(new_engine().run([replace(proposal, origin="clone")], first_id=0))
