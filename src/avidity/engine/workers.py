"""Where a run trains: in this process, on workers that it starts, or on someone's cluster."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch

from avidity.budget import Budget
from avidity.data.training_set import TrainingSet
from avidity.engine.executor import Executor, LocalExecutor
from avidity.errors import AvidityError
from avidity.training.device import choose_hardware
from avidity.training.trainer import Trainer

_SECONDS_TO_CONNECT = 10
_SECONDS_FOR_WORKERS = 600
"""How long a run without a time limit waits for its first workers. One with a limit waits for half of that."""


@dataclass(frozen=True)
class Where:
    """The workers that a command trains on. They are not among a run's settings, so a run can be resumed anywhere."""

    workers: int | None = None
    """How many workers to start or, with a scheduler, to wait for."""
    scheduler: Any = None
    """A Dask scheduler's address, or a distributed.Client."""


HERE = Where()


@contextmanager
def start_workers(
    where: Where, device: str, precision: str, budget: Budget, *, repeatable: bool
) -> Iterator[Callable[[TrainingSet], tuple[Trainer, Executor]]]:
    """Start the workers, so that they load while the images are read. Yields a function that gives them the images."""
    if where.workers is not None and where.workers < 1:
        raise AvidityError(f"--workers is {where.workers}. Give 1 or more, or leave it out.")
    # With someone's cluster, the device that was named need exist only on the workers.
    hardware = choose_hardware("auto" if where.scheduler and device != "cpu" else device, precision)
    make_trainer = partial(Trainer, hardware=hardware, clock=budget.clock, repeatable=repeatable)
    if where == HERE:
        yield lambda data: (trainer := make_trainer(data), LocalExecutor(trainer))
        return
    if not (find_spec("distributed") and find_spec("cryptography")):
        raise AvidityError("Workers need the extra 'cluster'. In avidity's folder, run: pip install '.[cluster]'")
    from avidity.engine.cluster import ClusterExecutor
    from avidity.engine.own_cluster import own_cluster

    with ExitStack() as stack:
        client, own = where.scheduler, 0 if where.scheduler else where.workers or 1
        if own:
            gpus = _gpus(device) if hardware.device.type == "cuda" else []
            client = stack.enter_context(own_cluster(own, max(torch.get_num_threads() // own, 1), gpus))
        elif isinstance(client, str):
            client = stack.enter_context(_connect(client))

        def connect(data: TrainingSet) -> tuple[Trainer, Executor]:
            cluster = ClusterExecutor(trainer := make_trainer(data), client, own, device, precision, budget)
            stack.callback(cluster.close)
            left = budget.seconds_left()
            cluster.await_workers(where.workers or 1, left / 2 if math.isfinite(left) else _SECONDS_FOR_WORKERS)
            return trainer, cluster

        yield connect


def _connect(address: str) -> Any:
    from distributed import Client

    try:
        return Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise AvidityError(
            f"Cannot use the Dask scheduler at {address} ({str(error).splitlines()[0]}). "
            "Check the address and, for tls://, the keys in Dask's configuration."
        ) from None


def _gpus(device: str) -> list[str]:
    """Return the GPUs that `device` allows, by their names in CUDA_VISIBLE_DEVICES."""
    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",")[:count] if visible else list(map(str, range(count)))
    return [names[int(device.partition(":")[2])]] if ":" in device else names
