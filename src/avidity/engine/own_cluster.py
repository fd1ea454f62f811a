"""A Dask cluster on this machine, and the program of its workers.

Whoever can connect to Dask can run code, so everything listens on loopback, with TLS keys that live only in memory.
Dask always opens a plain HTTP port as well; that gets no routes, and is closed.
"""

import asyncio
import logging
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import dask.config
from distributed import Client, LocalCluster, Security, Worker

_LOOPBACK = "127.0.0.1"
_NO_DASHBOARD = {"dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"}
_CONFIG = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.diagnostics.nvml": False,
}


@contextmanager
def own_cluster(count: int, threads: int, gpus: list[str]) -> Iterator[Client]:
    """Start that many workers, and yield a client at once. They share `gpus` in turn, and end with this process."""
    with ExitStack() as stack:
        scratch, workers = stack.enter_context(tempfile.TemporaryDirectory()), []
        for index in range(count):
            environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
            environment |= {"CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)]} if gpus else {}
            # In a session of its own, so that Ctrl-C reaches only the driver.
            command = [sys.executable, "-P", "-m", __name__]
            workers.append(subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, start_new_session=True))
            stack.callback(_end, workers[-1])
        security = Security.temporary()
        with dask.config.set(_CONFIG):
            private: dict[str, Any] = {"host": _LOOPBACK, "security": security, "dashboard_address": None}
            private["scheduler_kwargs"] = dict(_NO_DASHBOARD)
            cluster = LocalCluster(n_workers=0, threads_per_worker=threads, silence_logs=logging.CRITICAL, **private)
        stack.enter_context(cluster)
        assert cluster.loop and cluster.scheduler
        cluster.loop.add_callback(cluster.scheduler.http_server.stop)
        client = stack.enter_context(Client(cluster, set_as_default=False))
        for worker in workers:
            assert worker.stdin
            pickle.dump((cluster.scheduler_address, security, threads, scratch, sys.path), worker.stdin)
            worker.stdin.flush()
            stack.callback(_end, worker)
        yield client


def _end(worker: "subprocess.Popen[bytes]") -> None:
    with worker:
        worker.kill()


async def _serve(address: str, security: Security, threads: int, scratch: str) -> None:
    options: dict[str, Any] = {"host": _LOOPBACK, "protocol": "tls", **_NO_DASHBOARD}
    async with Worker(
        address, security=security, nthreads=threads, memory_limit=0, local_directory=scratch, **options
    ) as worker:
        worker.http_server.stop()
        await worker.finished()


def _end_with_the_driver() -> None:
    """Exit when the driver's pipe closes, which it does however the driver ends, even by SIGKILL."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    import avidity.engine.remote  # noqa: F401 - PyTorch loads while the driver reads the images
    from avidity.allocator import keep_freed_memory

    keep_freed_memory()
    logging.disable()
    dask.config.set(_CONFIG)
    *arguments, sys.path[:] = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_the_driver, daemon=True).start()
    asyncio.run(_serve(*arguments))
