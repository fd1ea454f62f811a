import time

import pytest
from made import read, save_npz, stripes

from avidity.search.auto.plan import make_plan
from avidity.search.auto.recipes import founding_recipes
from avidity.search.sizing import task_of
from avidity.settings import Settings
from avidity.spaces.macro import decode
from avidity.training.budget import Budget
from avidity.training.device import choose_hardware
from avidity.workers.local import LocalWorker


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    images, labels = stripes(3000, size=(48, 48), bands=1)
    data = read(save_npz(tmp_path_factory.mktemp("data") / "data.npz", x_train=images, y_train=labels))
    return LocalWorker(data, choose_hardware("cpu", "auto"))


def plan(worker, steps, **settings):
    return make_plan(worker, Budget(steps, "steps", 0), Settings(pretrained=False, **settings), ())


def test_a_few_epochs_all_go_into_one_delivered_network(worker):
    short = plan(worker, 300)
    assert short.epochs < 10
    assert (short.searches, short.turns, short.ends_on_all_images) == (False, 1, True)


def test_more_budget_buys_larger_networks_a_search_and_more_members(worker):
    short, long = plan(worker, 300), plan(worker, 30_000)
    assert long.work > 10 * short.work
    assert long.searches and long.turns > 3


def test_with_many_epochs_lineages_with_poses_alternate_with_plain_ones(worker):
    def poses(steps, **settings):
        founders = plan(worker, steps, **settings).founders
        return [decode(one, task_of(worker.data)).architecture.poses for one in founders]

    assert (poses(300), poses(30_000)) == ([1], [4, 1])
    assert poses(30_000, augmentation={"poses": False}) == poses(300_000, training={"batch_size": 2}) == [1]


def test_many_images_are_mixed_only_once_there_is_time_to_learn_them_by_heart():
    assert [founding_recipes(epochs, 5000, epochs, 80_000)[0].get("mixing", 0) for epochs in (8, 30)] == [0, 0.5]


@pytest.mark.parametrize("clones", range(1, 6))
def test_a_lineage_has_room_for_a_founder_and_a_whole_brood(worker, clones):
    made = plan(worker, 30_000, search={"clones": clones})
    assert made.lineage_turns - round(made.refit_share * made.lineage_turns + 0.01) >= 2 + clones


@pytest.fixture
def stopped_clock(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 0.0)


def test_a_slower_machine_gets_a_smaller_network(worker, stopped_clock, monkeypatch):
    def planned_work(work_per_second):
        monkeypatch.setattr(worker, "seconds_per_step", lambda a, r: a.cost().work * r.batch_size / work_per_second)
        return make_plan(worker, Budget(60, "seconds", time.monotonic()), Settings(pretrained=False), ()).work

    assert planned_work(1e10) < planned_work(1e11) < planned_work(1e12)


def test_the_overhead_of_tiny_networks_does_not_keep_the_plan_small(worker, stopped_clock, monkeypatch):
    monkeypatch.setattr(worker, "seconds_per_step", lambda a, r: 0.02 + a.cost().work * r.batch_size / 1e13)
    assert make_plan(worker, Budget(8, "seconds", time.monotonic()), Settings(pretrained=False), ()).work > 1e6


def test_a_budget_in_steps_uses_no_clock(worker, monkeypatch):
    monkeypatch.setattr(time, "monotonic", None)
    assert plan(worker, 1000).step_price == 1
