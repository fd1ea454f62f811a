"""Has a store's networks predict validation images, on as many workers as there are."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from avidity.nets.cells import NodeStore
from avidity.nets.layout import to_device
from avidity.spaces.cells import Stack
from avidity.spaces.wiring import wire
from avidity.training.sampled import SampledStore, predict_together
from avidity.workers.local import Item, LocalWorker


def poll_workers(
    worker: LocalWorker, store: SampledStore, stacks: Sequence[Stack], rows: Sequence[Tensor]
) -> list[Tensor]:
    """Workers take some of the batches each or, where those are too few, some of the networks."""
    if worker.slots == 1:
        return _votes(worker, store.nodes, (stacks, rows))
    nodes = store.nodes.copy_of(wire(stacks).layers)
    if len(rows) >= worker.slots:
        found = worker.spread(
            _votes_on_cpu, nodes, [(stacks, [one.cpu() for one in part]) for part in _parts(rows, worker.slots)]
        )
        return [votes.to(worker.hardware.device) for part in found for votes in part]
    found = worker.spread(
        _votes_on_cpu, nodes, [(part, [one.cpu() for one in rows]) for part in _parts(stacks, worker.slots)]
    )
    return [torch.cat(votes).to(worker.hardware.device) for votes in zip(*found, strict=True)]


def _parts(items: Sequence[Item], count: int) -> list[Sequence[Item]]:
    size = math.ceil(len(items) / count)
    return [items[start : start + size] for start in range(0, len(items), size)]


def _votes(worker: LocalWorker, nodes: NodeStore, request: tuple[Sequence[Stack], Sequence[Tensor]]) -> list[Tensor]:
    stacks, batches = request
    wiring, images = wire(stacks), worker.cache.at(stacks[0].input)
    return [predict_together(nodes, wiring, images[rows], worker.hardware) for rows in batches]


def _votes_on_cpu(
    worker: LocalWorker, nodes: NodeStore, request: tuple[Sequence[Stack], Sequence[Tensor]]
) -> list[Tensor]:
    return [votes.cpu() for votes in _votes(worker, to_device(nodes, worker.hardware.device), request)]
