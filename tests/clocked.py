"""The command line on a clock that only training steps move, so that the machine's speed and load decide nothing.

With a gate, which is a folder, each job that goes by the clock stops after one step. Its process then leaves a file
there, and goes on when the test removes that.
"""

import importlib
import math
import os
import pkgutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

SECONDS_A_STEP = 0.05


def command(*arguments, gate=None, prelude=""):
    program = f"{prelude}\nimport sys; sys.path.append({str(Path(__file__).parent)!r})\nimport clocked\n"
    return [sys.executable, "-c", f"{program}clocked.main({gate and str(gate)!r})", *map(str, arguments)]


@contextmanager
def started(command, **options):
    """Kills it at the end, or a test that failed would wait for ever at the gate."""
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, process):
    while True:
        has_ended = process.poll() is not None
        if condition():
            return
        assert not has_ended
        time.sleep(0.005)


def main(gate):
    install(gate)
    if "--workers" in sys.argv:
        install_on_workers(gate)
    from avidity.cli import app

    app._STARTED = 0.0
    app.main()


def install(gate):
    import avidity
    from avidity.training.optimiser import Optimiser
    from avidity.workers.local import LocalWorker

    state = SimpleNamespace(steps=0, stop_at=None)
    clock = SimpleNamespace(**vars(time) | {"monotonic": lambda: SECONDS_A_STEP * state.steps})
    # Module by module, because Dask and asyncio need the real clock.
    for found in pkgutil.walk_packages(avidity.__path__, "avidity."):
        if found.name != "avidity.__main__" and vars(module := importlib.import_module(found.name)).get("time") is time:
            module.time = clock

    def run(worker, job, *rest, real=LocalWorker.run):
        state.stop_at = state.steps + 1 if gate and job.allowance.unit == "seconds" else None
        return real(worker, job, *rest)

    def descend(*arguments, real=Optimiser.descend):
        if state.steps == state.stop_at:
            (sign := Path(gate, str(os.getpid()))).touch()
            while sign.exists():
                time.sleep(0.005)
        state.steps += 1
        real(*arguments)

    LocalWorker.run, Optimiser.descend = run, descend


def install_on_workers(gate):
    from avidity.workers.cluster import Cluster

    def await_workers(cluster, *arguments, real=Cluster.await_workers):
        real(cluster, *arguments)
        cluster._client.run(install, gate)

    def call_roll(cluster, real=Cluster._call_roll):
        # The driver takes no steps, so by its clock another roll call is never due.
        cluster._roll_called = -math.inf
        return real(cluster)

    Cluster.await_workers, Cluster._call_roll = await_workers, call_roll
