import numpy as np
import pytest
from made import read, save_npz, stripes

from avidity.budget import Budget, TimeBudget
from avidity.engine import CostModel
from avidity.engine.executor import LocalExecutor
from avidity.ensemble.limits import Limits
from avidity.progress import Observer
from avidity.settings import Settings
from avidity.strategies.auto.plan import make_plan
from avidity.strategies.auto.recipes import founding_recipes
from avidity.strategies.base import Problem
from avidity.training.device import choose_hardware
from avidity.training.trainer import Trainer


def no_clock():
    raise AssertionError("The clock was read.")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    images, labels = stripes(3000, size=(48, 48), bands=1)
    return read(save_npz(tmp_path_factory.mktemp("data") / "data.npz", x_train=images, y_train=labels))


def plan_for(data, budget, step_seconds=None, **settings):
    trainer = Trainer(data, choose_hardware("cpu", "auto"), no_clock)
    costs = CostModel(trainer, LocalExecutor(trainer), budget)
    if step_seconds:
        costs.step_seconds = lambda network, recipe, in_store: step_seconds(network.cost().work * recipe.batch_size)
    problem = Problem(data, budget, costs, Limits(data, None, None), Observer())
    return make_plan(problem, Settings(pretrained=False, **settings), ())


def plan(data, steps, **settings):
    return plan_for(data, Budget(steps, no_clock), **settings)


def test_a_few_epochs_all_go_into_one_delivered_network(data):
    short = plan(data, 300)
    assert short.epochs < 10
    assert (short.searches, short.cycles, short.ends_on_all_images, short.step_price) == (False, 1, True, 1)


def test_more_budget_buys_larger_networks_a_search_and_more_members(data):
    short, long = plan(data, 300), plan(data, 30_000)
    assert long.work > 10 * short.work
    assert long.searches and long.cycles > 3


def test_networks_are_smaller_where_each_of_several_folds_needs_one(data, tmp_path):
    images, labels = stripes(3000, size=(48, 48), bands=1)
    path = save_npz(tmp_path / "data.npz", x_train=images, y_train=labels, site_train=np.arange(3000) // 600)
    grouped = plan(read(path, data={"group": "site"}), 3000)
    assert grouped.cycles >= 5 and grouped.work < plan(data, 3000).work


def test_with_many_epochs_lineages_with_rotation_labels_alternate_with_plain_ones(data):
    def rotations(steps, **settings):
        return [genome.decode(data.task).architecture.poses for genome in plan(data, steps, **settings).founders]

    assert (rotations(300), rotations(30_000)) == ([1], [4, 1])
    assert rotations(30_000, augmentation={"poses": False}) == rotations(300_000, training={"batch_size": 2}) == [1]


def test_many_images_are_mixed_only_once_there_is_time_to_memorise_them():
    assert [founding_recipes(epochs, 5000, epochs, 80_000)[0].get("mixing", 0) for epochs in (8, 30)] == [0, 0.5]


def test_a_slower_machine_gets_a_smaller_network(data):
    def planned_work(work_per_second):
        return plan_for(data, TimeBudget(60, lambda: 0), lambda work: work / work_per_second).work

    assert planned_work(1e10) < planned_work(1e11) < planned_work(1e12)


def test_the_overhead_of_tiny_networks_does_not_keep_the_plan_small(data):
    assert plan_for(data, TimeBudget(8, lambda: 0), lambda work: 0.02 + work / 1e13).work > 1e6
