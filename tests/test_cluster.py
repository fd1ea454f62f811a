"""A real scheduler and real worker processes, all on loopback."""

import json
import socket
import ssl
import subprocess
import sys
import time
from pathlib import Path

import clocked
import psutil
import pytest
import torch
from made import DEFAULTS, evaluate, run_fit, save_npz, stripes

from avidity import ImageClassifier
from avidity.budget import start_clock
from avidity.engine import remote
from avidity.engine.cluster import ClusterExecutor
from avidity.engine.own_cluster import own_cluster
from avidity.engine.workers import Where
from avidity.errors import AvidityError
from avidity.fit import fit
from avidity.models.graph.genome import HYPER_PARAMETERS
from avidity.models.graph.operations import BUILDERS
from avidity.progress import Observer
from avidity.runs.folder import RunFolder
from avidity.settings import resolve_settings

X, Y = stripes(400, size=(8, 8), bands=1)
CELLS = {"width": 4, "nodes": 2, "population": 4, "generations": 2, "validation_share": 0.5, "final": {"members": 2}}
PAPERS = {
    **{name: {"strategy": name, "immunes": {"stem_width": 4}} for name in ("immunes", "ga")},
    "si-enas": {"strategy": "si-enas", "si_enas": CELLS},
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return save_npz(tmp_path_factory.mktemp("data") / "data.npz", x_train=X, y_train=Y)


@pytest.fixture(scope="module")
def client():
    with own_cluster(2, 1, []) as client:
        client.wait_for_workers(2, timeout=120)
        yield client


@pytest.fixture(autouse=True)
def _one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def in_step(monkeypatch):
    """The driver hears of its tasks once all are done, so that no worker gets ahead of another."""

    def wait(cluster, tasks, real=ClusterExecutor.wait):
        while waiting := [task for task in tasks if not task.done()]:
            real(cluster, waiting)

    monkeypatch.setattr(ClusterExecutor, "wait", wait)


def fit_on(client, data, out, observer=None, **settings):
    settings = resolve_settings(**DEFAULTS | settings)
    return fit(data, out, settings, observer or Observer(), start_clock(), where=Where(scheduler=client))


def content(run):
    files = {path.name: path.read_bytes() for path in [run / "model.json", *run.glob("weights/*")]}
    return files, [line | {"seconds": 0, "training_seconds": 0} for line in RunFolder(run).journal()]


@pytest.mark.parametrize("strategy", PAPERS)
def test_the_papers_strategies_give_what_one_process_gives(client, data, tmp_path, strategy):
    run_fit(data, tmp_path / "alone", steps=60, **PAPERS[strategy])
    fit_on(client, data, tmp_path / "spread", steps=60, **PAPERS[strategy])
    assert content(tmp_path / "spread") == content(tmp_path / "alone")


def test_auto_keeps_a_lineage_on_each_worker_and_sends_the_images_once(client, data, tmp_path, in_step, monkeypatch):
    sent = []
    monkeypatch.setattr(client, "submit", lambda f, *a, real=client.submit, **k: sent.append(f) or real(f, *a, **k))
    summary = fit_on(client, data, tmp_path, steps=240, search={"share": 0.7})
    assert {line["lineage"] for line in RunFolder(tmp_path).journal()[:4]} == {0, 1}
    assert (sent.count(remote.set_up), sent.count(remote.run_job)) == (2, summary.candidates)
    assert 230 <= summary.steps <= 240
    assert evaluate(tmp_path, data).accuracy == 1


def test_own_operations_trunks_and_tiles_work_on_workers(client, data, trunk_file, tmp_path, in_step, monkeypatch):
    monkeypatch.setitem(BUILDERS, "soften", lambda shape: torch.nn.Softsign())
    monkeypatch.setitem(HYPER_PARAMETERS, "soften", {})
    fit_on(
        client,
        data,
        tmp_path / "own",
        steps=40,
        strategy="random",
        immunes={"stem_width": 4, "extra_operations": ["soften"]},
    )
    assert "soften" in json.dumps([line["architecture"] for line in RunFolder(tmp_path / "own").journal()])

    images, labels = stripes(30, size=(64, 64))
    options = {
        "steps": 600,
        "backbones": [str(trunk_file)],
        "settings": {"data": {"max_side": 8}, "training": {"batch_size": 4}},
    }
    model = ImageClassifier(scheduler=client, out=tmp_path / "large", verbose=False, device="cpu", **options)
    assert model.fit(images, labels).score(images, labels) == 1
    lines = RunFolder(tmp_path / "large").journal()
    assert any(line["architecture"]["input"]["tiles"] for line in lines)
    assert any(line["genome"]["kind"] == "trunk" for line in lines)


def test_a_killed_worker_costs_nothing_of_the_result(client, data, tmp_path):
    with own_cluster(2, 1, []) as doomed:
        doomed.wait_for_workers(2, timeout=120)
        victim = psutil.Process(next(iter(doomed.run(lambda: __import__("os").getpid()).values())))

        class Killer(Observer):
            def phase(self, description):
                if description.startswith("Training member") and victim.status() != psutil.STATUS_ZOMBIE:
                    victim.kill()

        fit_on(doomed, data, tmp_path / "killed", Killer(), steps=200, **PAPERS["immunes"])
        assert len(doomed.nthreads()) == 1
    fit_on(client, data, tmp_path / "whole", steps=200, **PAPERS["immunes"])
    assert content(tmp_path / "killed") == content(tmp_path / "whole")


def test_a_worker_that_joins_late_gets_the_images_and_a_lineage(client, data, tmp_path, in_step, monkeypatch):
    def present(real=client.nthreads):
        return dict(sorted(real().items())[: 1 + bool(RunFolder(tmp_path).journal())])

    def submit(function, *arguments, real=client.submit, **options):
        future = real(function, *arguments, **options)
        if function is remote.set_up:
            assert future.exception() is None
        return future

    # The newcomer is seen at once, and has the images before the other can spend the budget.
    monkeypatch.setattr("avidity.engine.cluster._POLL_SECONDS", 0)
    monkeypatch.setattr(client, "submit", submit)
    monkeypatch.setattr(client, "nthreads", present)
    fit_on(client, data, tmp_path, steps=240, search={"share": 0.7})
    assert RunFolder(tmp_path).manifest()["machine"]["workers"] == 1
    assert {line["lineage"] for line in RunFolder(tmp_path).journal()} >= {0, 1}


def ends(process):
    """The limit only keeps a failure from hanging. An orphan stays a zombie where nothing reaps it."""
    try:
        for _ in range(12_000):
            if process.status() == psutil.STATUS_ZOMBIE:
                return True
            time.sleep(0.01)
    except psutil.NoSuchProcess:
        return True
    return False


WATCHED = """
import sys

def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        if arguments[1][0] != "127.0.0.1":
            print("CONTACTED", arguments[1], flush=True)
            raise PermissionError

sys.addaudithook(watch)
"""


def test_an_own_cluster_is_private_survives_a_lost_worker_and_dies_with_its_driver_which_resumes(data, tmp_path, gate):
    (config := tmp_path / "config.toml").write_text("search.share = 0.7\n")
    run, options = tmp_path / "run", ["--time", "60s", "--workers", "2", "--device", "cpu", "--config", config]

    def wait_until(condition):
        clocked.wait_until(lambda: condition(RunFolder(run).journal()), driver)

    command = clocked.command("fit", data, "--out", run, *options, gate=gate, prelude=WATCHED)
    with clocked.started(command, stdout=subprocess.PIPE) as driver:
        # By then both workers hold candidates that go by the clock. A probe goes by steps, and would be run again.
        wait_until(lambda _: len(list(gate.iterdir())) == 2)
        workers = psutil.Process(driver.pid).children(recursive=True)
        sockets = [one for process in (psutil.Process(driver.pid), *workers) for one in process.net_connections()]
        assert {end.ip for one in sockets for end in (one.laddr, one.raddr) if end} == {"127.0.0.1"}
        ports = [one.laddr.port for one in sockets if one.status == psutil.CONN_LISTEN]
        assert (len(workers), len(ports)) == (2, 3)
        for port in ports:
            with pytest.raises(ssl.SSLCertVerificationError), socket.create_connection(("127.0.0.1", port)) as plain:
                ssl.create_default_context().wrap_socket(plain, server_hostname="localhost")
        workers[0].kill()
        wait_until(lambda journal: any(line["failure"] == "lost" for line in journal))
        (gate / str(workers[1].pid)).unlink()
        wait_until(lambda journal: any(line["failure"] == "lost" for line in journal[:-1]))
        driver.kill()
        assert not driver.stdout.read()
    assert all(map(ends, workers))
    before = RunFolder(run).journal()
    assert subprocess.run(clocked.command("resume", run, "--time", "15s")).returncode == 0
    assert RunFolder(run).journal()[: len(before)] == before
    assert evaluate(run, data).accuracy == 1


def test_without_workers_dask_is_not_imported(data, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "avidity", "fit", data, "--out", tmp_path, "--steps", "1"]
    imported = {
        line.rpartition("|")[2].strip()
        for line in subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    }
    assert "torch" in imported and not imported & {"dask", "distributed", "timm"}


def test_a_scheduler_that_is_not_there_is_named(data, tmp_path, monkeypatch):
    monkeypatch.setattr("avidity.engine.workers._SECONDS_TO_CONNECT", 0.3)
    with socket.socket() as unanswered, pytest.raises(AvidityError, match="Cannot use the Dask scheduler"):
        unanswered.bind(("127.0.0.1", 0))
        fit_on(f"tcp://127.0.0.1:{unanswered.getsockname()[1]}", data, tmp_path / "run", steps=1)
    assert not Path(tmp_path / "run").exists()
