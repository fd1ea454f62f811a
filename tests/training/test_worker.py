import pickle
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from itertools import count
from random import Random

import numpy as np
import pytest
import torch
from made import read, save_npz, stripes

from avidity.errors import AvidityError
from avidity.search.sizing import task_of
from avidity.spaces.macro import decode
from avidity.spaces.operators import Size, founder
from avidity.spaces.shapes import Shape
from avidity.training import cache
from avidity.training.budget import Allowance
from avidity.training.device import choose_device, choose_hardware
from avidity.training.recipe import Recipe
from avidity.workers.job import Job
from avidity.workers.local import LocalWorker


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    images, labels = stripes(120)
    return save_npz(tmp_path_factory.mktemp("data") / "data.npz", x_train=images, y_train=labels)


@pytest.fixture(scope="module")
def data(path):
    return read(path)


@pytest.fixture(scope="module")
def job(data):
    design = decode(founder(Size(16, 8), task_of(data), Random(0), shift=0.125, dropout=0.1), task_of(data))
    return Job(design.architecture, Recipe(16, design.augmentation), data.split(1), Allowance(40, "steps"), seed=7)


def same(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("allowance", [Allowance(40, "steps"), Allowance(2, "seconds")])
def test_a_job_learns(data, job, device, precision, allowance, monkeypatch):
    # Each reading is a tick, so that the machine's speed decides nothing.
    monkeypatch.setattr(time, "monotonic", partial(next, count(0, 0.04)))
    outcome = LocalWorker(data, choose_hardware(device, precision)).run(replace(job, allowance=allowance))
    assert np.mean(outcome.held_out["plain"].argmax(1).numpy() == data.labels[job.split.scoring]) > 0.9


def test_held_out_labels_do_not_reach_the_weights(data, job, device):
    relabelled = replace(data, labels=np.where(data.folds == job.split.fold, 0, data.labels))
    outcomes = [LocalWorker(one, choose_hardware(device, "auto")).run(job) for one in (data, relabelled)]
    assert same(outcomes[0].weights, outcomes[1].weights)


def test_a_job_leaves_the_random_state_alone(data, job):
    before = torch.get_rng_state()
    LocalWorker(data, choose_hardware("cpu", "auto")).run(job)
    assert torch.equal(before, torch.get_rng_state())


def test_another_process_gets_the_same_outcome(path, data, job):
    program = """
import pickle, sys
from avidity.data.training_set import read_training_set
from avidity.settings import Settings
from avidity.training.device import choose_hardware
from avidity.workers.local import LocalWorker
worker = LocalWorker(read_training_set(sys.argv[1], Settings(), lambda _: None), choose_hardware("cpu", "auto"))
pickle.dump(worker.run(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
"""
    theirs = pickle.loads(subprocess.check_output([sys.executable, "-c", program, path], input=pickle.dumps(job)))
    assert same(LocalWorker(data, choose_hardware("cpu", "auto")).run(job).weights, theirs.weights)


def with_memory(size):
    hardware = choose_hardware("cpu", "auto")
    vars(hardware)["memory"] = size
    return hardware


def test_images_that_exceed_memory_train_from_a_mapped_file(data, job):
    roomy, tight = (LocalWorker(data, choose_hardware("cpu", "auto")) for _ in range(2))
    tight.cache = cache.ImageCache(data.store, with_memory(1000))
    assert same(roomy.run(job).weights, tight.run(job).weights)
    assert not tight.cache.at(job.architecture.input).untyped_storage().resizable()


def test_a_network_too_large_for_the_machine_is_never_built(data, job):
    huge = decode(founder(Size(16, 128, 3), task_of(data), Random(0)), task_of(data)).architecture
    worker = LocalWorker(data, with_memory(20_000_000))
    assert (worker.run(replace(job, architecture=huge)).failure, worker.run(job).failure) == ("too large", None)


def test_a_full_cache_drops_the_copy_used_longest_ago(data):
    images = cache.ImageCache(data.store, with_memory(3 * 120 * 3 * 2 * (12 * 12 + 8 * 8)))
    large, small = images.at(Shape(3, 12, 12)), images.at(Shape(3, 8, 8))
    assert images.at(Shape(3, 12, 12)) is large
    images.at(Shape(3, 6, 6))
    assert images.at(Shape(3, 12, 12)) is large
    assert images.at(Shape(3, 8, 8)) is not small


def test_an_absent_device_is_named():
    with pytest.raises(AvidityError, match=r"no device 'cuda:99'.*cpu"):
        choose_device("cuda:99")
