"""SI-ENAS's networks: inside the store of nodes that they share, and on their own."""

import copy
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from avidity.nets.cell_layers import build_layer
from avidity.nets.layout import to_device
from avidity.spaces.cells import Stack
from avidity.spaces.wiring import Layer, Wiring, wire_one


class CellNetwork(nn.Module):
    """Normalised images (batch, bands, height, width) in, logits out."""

    def __init__(self, architecture: Stack) -> None:
        super().__init__()
        self.architecture, self._wiring = architecture, wire_one(architecture)
        self.layers = _build(self._wiring.layers, architecture.frame.dropout, keeps_statistics=True)

    @property
    def classifier(self) -> nn.Linear:
        classifier = self.layers["head"].classifier
        assert isinstance(classifier, nn.Linear)
        return classifier

    def forward(self, images: Tensor) -> Tensor:
        return _run(self.layers, self._wiring, images)[0]


class NodeStore(nn.Module):
    """Weights for many networks. It has no running statistics, which would mix those of different networks."""

    def __init__(self, layers: Sequence[Layer], dropout: float) -> None:
        super().__init__()
        self.layers = _build(layers, dropout, keeps_statistics=False)
        self._weights = {name: list(layer.parameters()) for name, layer in self.layers.items()}

    def forward(self, wiring: Wiring, images: Tensor) -> list[Tensor]:
        """Each network's logits."""
        return _run(self.layers, wiring, images)

    def weights_in(self, wiring: Wiring) -> list[nn.Parameter]:
        names = dict.fromkeys(step.layer.name for step in wiring.steps)
        return [weight for name in names for weight in self._weights[name]]

    def copy_of(self, layers: Sequence[Layer]) -> "NodeStore":
        """Just those, on the CPU, to be sent elsewhere."""
        part = NodeStore((), 0)
        part.layers.update({layer.name: copy.deepcopy(self.layers[layer.name]).cpu() for layer in layers})
        return part

    def cut_out(self, stack: Stack, batches: Iterable[Tensor]) -> CellNetwork:
        """A network with a copy of its weights, and with statistics of its own from these images."""
        network = to_device(CellNetwork(stack), next(self.parameters()).device)
        network.load_state_dict(self.state_dict(), strict=False)
        torch.optim.swa_utils.update_bn(batches, network)
        return network.eval()


def _build(layers: Sequence[Layer], dropout: float, *, keeps_statistics: bool) -> nn.ModuleDict:
    return nn.ModuleDict({one.name: build_layer(one, dropout, keeps_statistics=keeps_statistics) for one in layers})


def _run(layers: nn.ModuleDict, wiring: Wiring, images: Tensor) -> list[Tensor]:
    values = {0: images}
    for step in wiring.steps:
        values[step.output] = layers[step.layer.name](*(values[value] for value in step.inputs))
        for value in step.last_uses:
            del values[value]
    return [values[output] for output in wiring.outputs]
