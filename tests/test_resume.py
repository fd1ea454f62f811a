import json
import resource
import shutil
import signal
import subprocess
import sys
import time

import clocked
import numpy as np
import pytest
import torch
from made import answers, avidity, evaluate, run_fit, save_npz, stripes

from avidity.budget import start_clock
from avidity.engine import checkpoints
from avidity.errors import AvidityError
from avidity.progress import Observer
from avidity.resume import resume
from avidity.runs.folder import RunFolder
from avidity.training.optimiser import Optimiser

CELLS = {"width": 4, "nodes": 2, "population": 3, "generations": 3, "final": {"members": 2}}
STRATEGIES = {
    "auto": {"search": {"share": 0.4}, "training": {"batch_size": 8}},
    **{name: {"strategy": name, "immunes": {"stem_width": 4}} for name in ("immunes", "random", "ga")},
    "si-enas": {"strategy": "si-enas", "si_enas": CELLS},
    "best-parent": {"strategy": "si-enas", "si_enas": CELLS | {"weights": "best-parent"}},
}
X, Y = stripes(90, size=(8, 8), bands=1)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return save_npz(tmp_path_factory.mktemp("data") / "data.npz", x_train=X, y_train=Y)


@pytest.fixture
def steps(monkeypatch):
    """Counts training steps, and calls what `at` holds for that step."""

    class Steps:
        taken, at = 0, {}

    def descend(*arguments, real=Optimiser.descend):
        Steps.taken += 1
        Steps.at.pop(Steps.taken, lambda: None)()
        real(*arguments)

    monkeypatch.setattr(Optimiser, "descend", descend)
    return Steps


def interrupt():
    raise KeyboardInterrupt


def go_on(run, **options):
    return resume(run, Observer(), start_clock(), **options)


def content(run):
    files = {path.name: path.read_bytes() for path in [run / "model.json", *run.glob("weights/*")]}
    return files, [line | {"seconds": 0, "training_seconds": 0} for line in RunFolder(run).journal()]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_run_stopped_again_and_again_equals_one_that_never_was(data, tmp_path, steps, monkeypatch, strategy):
    whole = run_fit(data, tmp_path / "whole", steps=60, **STRATEGIES[strategy])
    monkeypatch.setattr(checkpoints, "_SECONDS_BETWEEN_CHECKPOINTS", (0, 0))
    steps.taken, steps.at = 0, dict.fromkeys([2, 14, 38, 58], interrupt)
    with pytest.raises(KeyboardInterrupt):
        run_fit(data, tmp_path / "run", steps=60, **STRATEGIES[strategy])
    while steps.at:
        assert evaluate(tmp_path / "run", data).images == 90
        with pytest.raises(KeyboardInterrupt):
            go_on(tmp_path / "run")
    assert go_on(tmp_path / "run").steps == whole.steps == 60
    assert content(tmp_path / "run") == content(tmp_path / "whole")
    # Only the steps that were cut short are repeated or, in a store, their generations.
    assert steps.taken <= (64 if "si_enas" not in STRATEGIES[strategy] else 78)
    assert not {"checkpoint.safetensors", "store.safetensors"} & {path.name for path in (tmp_path / "run").iterdir()}


@pytest.fixture
def clock(steps, monkeypatch):
    """Only training takes time, so that the machine's speed decides nothing."""
    monkeypatch.setattr(time, "monotonic", lambda: 0.05 * steps.taken)


def stop_after_three_candidates(data, run, steps, strategy, steps_later=0):
    def interrupt_once_there_are_candidates():
        if len(RunFolder(run).journal()) >= 3:
            steps.at = {steps.taken + steps_later + 1: interrupt}

    steps.at = dict.fromkeys(range(10_000), interrupt_once_there_are_candidates)
    with pytest.raises(KeyboardInterrupt):
        run_fit(data, run, time=20, **STRATEGIES[strategy])
    return RunFolder(run).journal()


@pytest.mark.parametrize("strategy", ["auto", "immunes", "si-enas"])
def test_a_run_by_the_clock_keeps_its_journal_and_finishes(data, tmp_path, steps, clock, strategy):
    before = stop_after_three_candidates(data, tmp_path, steps, strategy)
    go_on(tmp_path, time_limit="3s")
    after = RunFolder(tmp_path).journal()
    assert after[: len(before)] == before
    assert (after[-1]["origin"], after[-1]["round"]) == ("final", 1)


@pytest.mark.parametrize("seconds", [3, 18])
def test_turns_keep_their_length_when_a_stopped_run_is_given_another_time(data, tmp_path, steps, clock, seconds):
    before = stop_after_three_candidates(data, tmp_path, steps, "auto")
    go_on(tmp_path, time_limit=seconds)
    resumed = RunFolder(tmp_path).journal()[len(before)]
    assert resumed["seconds"] / resumed["turns"] == pytest.approx(before[-1]["seconds"], rel=0.2)


def test_a_second_stop_does_not_bring_back_the_first_time_limit(data, tmp_path, steps, clock, monkeypatch):
    monkeypatch.setattr(checkpoints, "_SECONDS_BETWEEN_CHECKPOINTS", (0, 0))
    before = stop_after_three_candidates(data, tmp_path, steps, "auto")
    steps.at = {steps.taken + 5: interrupt}
    with pytest.raises(KeyboardInterrupt):
        go_on(tmp_path, time_limit=3)
    go_on(tmp_path)
    (resumed,) = RunFolder(tmp_path).journal()[len(before) :]
    assert resumed["steps"] / resumed["turns"] == pytest.approx(before[-1]["steps"], rel=0.2)


def test_a_run_by_the_clock_goes_on_from_its_checkpoint(data, tmp_path, steps, clock, monkeypatch):
    run_fit(data, tmp_path / "whole", time=20, **STRATEGIES["auto"])
    monkeypatch.setattr(checkpoints, "_SECONDS_BETWEEN_CHECKPOINTS", (0, 0))
    stop_after_three_candidates(data, tmp_path / "run", steps, "auto", steps_later=45)
    go_on(tmp_path / "run")
    whole, resumed = (RunFolder(tmp_path / name).journal() for name in ("whole", "run"))
    assert [line["origin"] for line in resumed] == [line["origin"] for line in whole]
    assert [line["steps"] for line in resumed] == pytest.approx([line["steps"] for line in whole], abs=2)


@pytest.mark.parametrize("strategy", ["auto", "immunes", "si-enas"])
def test_more_budget_improves_a_finished_run_and_a_little_more_does_not_spoil_it(data, tmp_path, strategy):
    first = run_fit(data, tmp_path, steps=6, ensemble={"max_members": 2}, **STRATEGIES[strategy])
    poor = evaluate(tmp_path, data).nll
    assert go_on(tmp_path) == first
    assert go_on(tmp_path, steps=150).steps == 156
    good = evaluate(tmp_path, data)
    last = go_on(tmp_path, steps=4)
    assert good.nll < poor and good.accuracy > 0.9
    assert evaluate(tmp_path, data).accuracy >= good.accuracy - 0.03
    assert (last.steps, last.members <= 2, RunFolder(tmp_path).journal()[-1]["round"]) == (160, True, 3)


def test_more_budget_keeps_the_width_that_a_preset_was_scaled_to(data, tmp_path):
    run_fit(data, tmp_path, preset="si-enas-cifar10", steps=4, si_enas={"nodes": 1})
    go_on(tmp_path, steps=4)
    assert {(line["round"], line["genome"]["frame"]["width"]) for line in RunFolder(tmp_path).journal()} == {
        (1, 16),
        (2, 16),
    }


def test_a_time_limit_only_pauses_a_budget_in_steps(data, tmp_path, steps, clock):
    steps.at = {5: interrupt}
    with pytest.raises(KeyboardInterrupt):
        run_fit(data, tmp_path, steps=10**6, search={"share": 0}, ensemble={"max_members": 1})
    assert go_on(tmp_path, time_limit="2s") is None
    assert (evaluate(tmp_path, data).images, (tmp_path / "summary.json").exists()) == (90, False)


def test_stopping_again_at_once_keeps_the_better_model(data, tmp_path, steps):
    steps.at = {40: interrupt, 41: interrupt}
    with pytest.raises(KeyboardInterrupt):
        run_fit(data, tmp_path, steps=50, search={"share": 0})
    saved = content(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        go_on(tmp_path)
    assert content(tmp_path) == saved


def test_a_network_that_has_learned_its_images_by_heart_does_not_displace_finished_members(tmp_path, steps):
    rng = np.random.default_rng(0)
    noise = save_npz(tmp_path / "noise.npz", x_train=rng.integers(0, 256, X.shape, np.uint8), y_train=Y)
    plain = dict.fromkeys(("shift", "rotation", "zoom", "warp", "colour", "mixing", "mirror", "upend", "turn"), False)
    steps.at = {298: interrupt}
    with pytest.raises(KeyboardInterrupt):
        run_fit(noise, tmp_path / "run", steps=300, search={"share": 0.5}, augmentation=plain)
    run = RunFolder(tmp_path / "run")
    assert run.journal()[-1]["fold"] is None
    assert set(run.members()) <= {line["id"] for line in run.journal()}


def test_when_every_member_runs_out_of_memory_the_search_s_best_stands_in_and_they_are_tried_again(
    data, tmp_path, steps
):
    steps.at = dict.fromkeys(range(41, 100), lambda: torch.empty(1 << 60, dtype=torch.uint8))
    with pytest.raises(AvidityError, match="do not fit"):
        run_fit(data, tmp_path, steps=100, **STRATEGIES["si-enas"], search={"share": 0.4})
    assert evaluate(tmp_path, data).images == 90
    steps.at = {}
    assert go_on(tmp_path).steps == 100


def test_a_run_outlives_its_place_and_its_data_and_refuses_other_data(tmp_path):
    run_fit(save_npz(tmp_path / "a.npz", x_train=X, y_train=Y), tmp_path / "run", steps=20)
    moved, run = (tmp_path / "a.npz").rename(tmp_path / "b.npz"), (tmp_path / "run").rename(tmp_path / "moved")
    np.save(tmp_path / "new.npy", X)
    assert len(answers(run, tmp_path / "new.npy")) == 90
    with pytest.raises(AvidityError, match="--data"):
        go_on(run, steps=5)
    before, retouched = content(run), X.copy()
    retouched[40, 3, 3] += 1
    for x, y in ((retouched, Y), (X, np.roll(Y, 1)), (X[1:], Y[1:])):
        with pytest.raises(AvidityError, match="not those that this run began with"):
            go_on(run, steps=5, data=save_npz(tmp_path / "c.npz", x_train=x, y_train=y))
    assert content(run) == before
    assert go_on(run, steps=5, data=str(moved)).steps == 25


def test_a_candidate_that_runs_out_of_memory_or_diverges_is_recorded_and_passed_over(
    data, tmp_path, steps, monkeypatch
):
    def poison(optimiser, loss, *rest, real=Optimiser.descend):
        real(optimiser, loss * (torch.nan if steps.taken == 20 else 1), *rest)

    monkeypatch.setattr(Optimiser, "descend", poison)
    steps.at = {15: lambda: torch.empty(1 << 60, dtype=torch.uint8)}
    run_fit(data, tmp_path, steps=100, **STRATEGIES["auto"])
    failed = {line["id"]: line["failure"] for line in RunFolder(tmp_path).journal() if line["failure"]}
    assert list(failed.values()) == ["out of memory", "diverged"]
    assert not any((tmp_path / f"weights/{one}.safetensors").exists() for one in failed)
    assert evaluate(tmp_path, data).accuracy > 0.9


def test_a_full_disk_leaves_the_last_good_state(data, tmp_path, steps):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    steps.at = {20: lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))}
    try:
        with pytest.raises(AvidityError, match=r"File too large.*Make room.*avidity resume"):
            run_fit(data, tmp_path / "run", steps=60, **STRATEGIES["auto"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    go_on(tmp_path / "run")
    run_fit(data, tmp_path / "whole", steps=60, **STRATEGIES["auto"])
    assert content(tmp_path / "run") == content(tmp_path / "whole")


def start(command):
    return clocked.started(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def wait_for_candidates(process, run, count):
    clocked.wait_until(lambda: len(RunFolder(run).journal()) >= count, process)


def test_after_each_kill_the_folder_resumes(data, tmp_path):
    (config := tmp_path / "config.toml").write_text("steps = 400\nsearch.share = 0.5\ntraining.batch_size = 8\n")
    run, arguments = tmp_path / "run", ["fit", data, "--config", config, "--device", "cpu", "--out", tmp_path / "run"]
    for count in (1, 4, 7):
        with start([sys.executable, "-m", "avidity", *arguments]) as process:
            wait_for_candidates(process, run, count)
            process.kill()
        arguments = ["resume", run]
    assert json.loads(avidity(*arguments, "--json").stdout)["steps"] == 400
    run_fit(data, tmp_path / "whole", steps=400, search={"share": 0.5}, training={"batch_size": 8})
    assert content(run) == content(tmp_path / "whole")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_a_model_and_until_then_nothing_else_may_write(data, tmp_path, gate, number):
    with start(clocked.command("fit", data, "--out", tmp_path, "--time", "1m", gate=gate)) as process:
        clocked.wait_until(lambda: any(gate.iterdir()), process)
        with pytest.raises(AvidityError, match="Another command is writing"):
            go_on(tmp_path)
        process.send_signal(number)
        said = process.communicate()[1]
    assert (process.returncode, "Traceback" in said) == (128 + number, False)
    assert f"holds the best model so far. To go on: avidity resume {tmp_path}" in said
    assert evaluate(shutil.copytree(tmp_path, tmp_path / "copy"), data).accuracy > 0.9
