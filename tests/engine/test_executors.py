"""The contract that every executor keeps."""

import math
from dataclasses import replace
from random import Random

import pytest
import torch
from made import read, save_npz, stripes

from avidity.budget import Allowance, Budget, start_clock
from avidity.engine.workers import Where, start_workers
from avidity.models.chain.founders import Size, founder
from avidity.training.device import choose_hardware
from avidity.training.job import Job
from avidity.training.patience import Patience
from avidity.training.recipe import Recipe
from avidity.training.trainer import Trainer


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    images, labels = stripes(60, size=(8, 8))
    return read(save_npz(tmp_path_factory.mktemp("data") / "data.npz", x_train=images, y_train=labels))


@pytest.fixture(scope="module", params=[None, 2], ids=["local", "dask"])
def executor(request, data):
    with start_workers(Where(request.param), "cpu", "float32", Budget(math.inf, lambda: 0), repeatable=True) as connect:
        yield connect(data)[1]


@pytest.fixture(scope="module")
def job(data):
    design = founder(Size(8, 8), data.task, Random(0)).decode(data.task)
    return Job(design.architecture, Recipe(8), data.split(0), Allowance(steps=3))


def results(executor, futures):
    while waiting := [future for future in futures if not future.done()]:
        executor.wait(waiting)
    return [future.result() for future in futures]


def test_more_jobs_than_workers_each_get_their_own_outcome(executor, job, data):
    lengths = range(1, executor.workers + 3)
    outcomes = results(executor, [executor.start(replace(job, allowance=Allowance(steps))) for steps in lengths])
    assert [outcome.steps for outcome in outcomes] == list(lengths)
    expected = Trainer(data, choose_hardware("cpu", "float32"), start_clock()).run(job)
    assert torch.allclose(outcomes[2].held_out["plain"], expected.held_out["plain"], atol=0.02)


def test_waiting_returns_at_once_if_a_job_is_done(executor, job):
    results(executor, [done := executor.start(job)])
    endless = executor.start(replace(job, allowance=Allowance(steps=1e12)))
    executor.wait([endless, done])
    assert endless.cancel()


@pytest.mark.parametrize("early_stopping", [None, Patience(10**12, 0.0)], ids=["plain", "early stopping"])
def test_cancelled_jobs_free_their_workers(executor, job, early_stopping):
    endless = replace(job, allowance=Allowance(steps=1e12), early_stopping=early_stopping)
    *running, short = [executor.start(own) for own in [endless] * max(executor.workers - 1, 1) + [job]]
    # Once the short job is done, the endless ones before it have begun.
    results(executor, [short] if executor.workers > 1 else [])
    assert all(future.cancel() for future in running)
    assert [outcome.steps for outcome in results(executor, [executor.start(job), executor.start(job)])] == [3, 3]
    for future in [executor.start(endless) for _ in range(executor.workers)]:
        assert future.cancel()
    assert results(executor, [executor.start(job)])[0].steps == 3


def test_a_network_that_is_too_large_is_an_outcome_and_no_error(executor, job):
    assert results(executor, [executor.start(replace(job, recipe=Recipe(10**12)))])[0].failure == "too large"


def test_map_keeps_the_order_and_gives_each_call_the_images_and_the_latest_shared_value(executor, data):
    for shared in (10, 20):
        found = executor.map(
            lambda trainer, shared, row: shared + int(trainer.data.store.pixels[row].sum()), shared, range(5)
        )
        assert found == [shared + data.store.pixels[row].sum() for row in range(5)]


def test_an_error_reaches_the_caller_and_leaves_the_executor_usable(executor):
    with pytest.raises(ZeroDivisionError):
        executor.map(lambda trainer, shared, item: shared / item, 1, [0])
    assert executor.map(lambda trainer, shared, item: shared / item, 1, [2]) == [0.5]
