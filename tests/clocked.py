"""The command line on a clock that only training steps move, so that the machine's speed and load decide nothing.

With a gate, which is a folder, each job that goes by the clock stops after one step. Its process then leaves a file
there, and goes on when the test removes that.
"""

import math
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

SECONDS_A_STEP = 0.05
WORKER = {}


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
    clock = install(gate)
    if "--workers" in sys.argv:
        install_on_workers(gate)
    from avidity.cli import app
    from avidity.strategies.auto.tuning import Tuning

    # On this clock every size costs the same, so the plan would choose large networks, which are really slow.
    Tuning.sizes = Tuning.sizes[:2]
    app._CLOCK = clock
    app.main()


def install(gate):
    from avidity.training.optimiser import Optimiser
    from avidity.training.trainer import Trainer

    state = SimpleNamespace(steps=0, stop_at=None)

    def clock():
        return SECONDS_A_STEP * state.steps

    def run(worker, job, *rest, real=Trainer.run):
        state.stop_at = state.steps + 1 if gate and math.isfinite(job.allowance.seconds) else None
        return real(worker, job, *rest)

    def descend(*arguments, real=Optimiser.descend):
        if state.steps == state.stop_at:
            (sign := Path(gate, str(os.getpid()))).touch()
            while sign.exists():
                time.sleep(0.005)
        state.steps += 1
        real(*arguments)

    Trainer.run, Optimiser.descend = run, descend
    return clock


def install_on_workers(gate):
    from avidity.engine.cluster import ClusterExecutor

    def await_workers(cluster, *arguments, real=ClusterExecutor.await_workers):
        real(cluster, *arguments)
        cluster._client.run(install_on_a_worker, gate)
        # Steps are timed there, too.
        cluster.map(lambda trainer, *_: setattr(trainer, "clock", sys.modules["clocked"].WORKER["clock"]), 0, [0, 1])

    ClusterExecutor.await_workers = await_workers


def install_on_a_worker(gate):
    from avidity.engine import remote

    clock = WORKER["clock"] = install(gate)
    remote.start_clock = lambda: partial(lambda began: clock() - began, clock())
