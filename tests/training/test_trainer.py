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

from avidity.budget import Allowance, start_clock
from avidity.errors import AvidityError
from avidity.models.chain.founders import Size, founder
from avidity.task import Geometry
from avidity.training import cache
from avidity.training.device import choose_device, choose_hardware
from avidity.training.job import Job
from avidity.training.recipe import Recipe
from avidity.training.trainer import Trainer


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    images, labels = stripes(120)
    return save_npz(tmp_path_factory.mktemp("data") / "data.npz", x_train=images, y_train=labels)


@pytest.fixture(scope="module")
def data(path):
    return read(path)


@pytest.fixture(scope="module")
def job(data):
    design = founder(Size(16, 8), data.task, Random(0), shift=0.125, dropout=0.1).decode(data.task)
    return Job(design.architecture, Recipe(16, design.augmentation), data.split(1), Allowance(steps=40), seed=7)


def same(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("allowance", [Allowance(steps=40), Allowance(seconds=2)])
def test_a_job_learns(data, job, device, precision, allowance, monkeypatch):
    # Each reading is a tick, so that the machine's speed decides nothing.
    monkeypatch.setattr(time, "monotonic", partial(next, count(0, 0.04)))
    outcome = Trainer(data, choose_hardware(device, precision), start_clock()).run(replace(job, allowance=allowance))
    assert np.mean(outcome.held_out["plain"].argmax(1).numpy() == data.labels[job.split.scoring]) > 0.9


def test_held_out_labels_do_not_reach_the_weights(data, job, device):
    relabelled = replace(data, labels=np.where(data.folds == job.split.fold, 0, data.labels))
    outcomes = [Trainer(one, choose_hardware(device, "auto"), start_clock()).run(job) for one in (data, relabelled)]
    assert same(outcomes[0].weights, outcomes[1].weights)


def test_a_job_leaves_the_random_state_alone(data, job):
    before = torch.get_rng_state()
    Trainer(data, choose_hardware("cpu", "auto"), start_clock()).run(job)
    assert torch.equal(before, torch.get_rng_state())


def test_another_process_gets_the_same_outcome(path, data, job):
    program = """
import pickle, sys
from avidity.data.training_set import read_training_set
from avidity.settings import Settings
from avidity.training.device import choose_hardware
from avidity.budget import start_clock
from avidity.training.trainer import Trainer
data = read_training_set(sys.argv[1], Settings(), lambda _: None)
worker = Trainer(data, choose_hardware("cpu", "auto"), start_clock())
pickle.dump(worker.run(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
"""
    theirs = pickle.loads(subprocess.check_output([sys.executable, "-c", program, path], input=pickle.dumps(job)))
    assert same(Trainer(data, choose_hardware("cpu", "auto"), start_clock()).run(job).weights, theirs.weights)


def with_memory(size):
    hardware = choose_hardware("cpu", "auto")
    vars(hardware)["memory"] = size
    return hardware


def test_images_that_exceed_memory_train_from_a_mapped_file(data, job):
    roomy, tight = (Trainer(data, choose_hardware("cpu", "auto"), start_clock()) for _ in range(2))
    tight.images = cache.ImageCache(data.store, with_memory(1000))
    assert same(roomy.run(job).weights, tight.run(job).weights)
    assert not tight.images.at(job.architecture.input).untyped_storage().resizable()


def test_a_network_too_large_for_the_machine_is_never_built(data, job):
    huge = founder(Size(16, 128, 3), data.task, Random(0)).decode(data.task).architecture
    worker = Trainer(data, with_memory(20_000_000), start_clock())
    assert (worker.run(replace(job, architecture=huge)).failure, worker.run(job).failure) == ("too large", None)


def test_a_full_cache_drops_the_copy_used_longest_ago(data):
    images = cache.ImageCache(data.store, with_memory(3 * 120 * 3 * 2 * (12 * 12 + 8 * 8)))
    large, small = images.at(Geometry(3, 12, 12)), images.at(Geometry(3, 8, 8))
    assert images.at(Geometry(3, 12, 12)) is large
    images.at(Geometry(3, 6, 6))
    assert images.at(Geometry(3, 12, 12)) is large
    assert images.at(Geometry(3, 8, 8)) is not small


def test_an_absent_device_is_named():
    with pytest.raises(AvidityError, match=r"no device 'cuda:99'.*cpu"):
        choose_device("cuda:99")
