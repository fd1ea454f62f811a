"""SI-ENAS's networks: inside the store of nodes that they share, and on their own."""

import copy
from collections.abc import Iterable, Sequence
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn

from avidity.models.cells.genome import Stack
from avidity.models.cells.layers import Head, build_layer
from avidity.models.cells.wiring import Layer, Wiring, wire_one
from avidity.models.layout import to_device
from avidity.models.network import Network


class CellNetwork(Network):
    """One network of cells, with weights and normalisation statistics of its own."""

    def __init__(self, architecture: Stack) -> None:
        super().__init__(architecture)
        *body, head = (wiring := wire_one(architecture)).steps
        self._body: Wiring = Wiring(tuple(body), head.inputs)
        self.layers = _build(wiring.layers, architecture.frame.dropout, keeps_statistics=True)

    @property
    def classifier(self) -> nn.Linear:  # type: ignore[override]
        return cast(Head, self.layers["head"]).classifier

    def features(self, images: Tensor) -> Tensor:
        return cast(Head, self.layers["head"]).features(_run(self.layers, self._body, images)[0])


class NodeStore(nn.Module):
    """The weights that a population shares. It keeps no running statistics, which would mix different networks'."""

    def __init__(self, layers: Sequence[Layer], dropout: float) -> None:
        super().__init__()
        self.layers = _build(layers, dropout, keeps_statistics=False)
        self._weights = {name: list(layer.parameters()) for name, layer in self.layers.items()}

    def forward(self, wiring: Wiring, images: Tensor) -> list[Tensor]:
        """Return the logits of each network in the wiring."""
        return _run(self.layers, wiring, images)

    def weights_in(self, wiring: Wiring) -> list[nn.Parameter]:
        names = dict.fromkeys(step.layer.name for step in wiring.steps)
        return [weight for name in names for weight in self._weights[name]]

    def copy_of(self, layers: Sequence[Layer]) -> "NodeStore":
        """Return a store with copies of only those layers, on the CPU, to send to a worker."""
        part = NodeStore((), 0)
        part.layers.update({layer.name: copy.deepcopy(self.layers[layer.name]).cpu() for layer in layers})
        return part

    def cut_out(self, stack: Stack, batches: Iterable[Tensor]) -> CellNetwork:
        """Return one network with a copy of its weights, and with normalisation statistics from these batches."""
        network = to_device(CellNetwork(stack), next(self.parameters()).device)
        network.load_state_dict(self.state_dict(), strict=False)
        torch.optim.swa_utils.update_bn(batches, network)
        return network.eval()


def _build(layers: Sequence[Layer], dropout: float, *, keeps_statistics: bool) -> nn.ModuleDict:
    build = partial(build_layer, dropout=dropout, keeps_statistics=keeps_statistics)
    return nn.ModuleDict({layer.name: build(layer) for layer in layers})


def _run(layers: nn.ModuleDict, wiring: Wiring, images: Tensor) -> list[Tensor]:
    values = {0: images}
    for step in wiring.steps:
        values[step.output] = layers[step.layer.name](*(values[value] for value in step.inputs))
        for value in step.last_uses:
            del values[value]
    return [values[output] for output in wiring.outputs]
