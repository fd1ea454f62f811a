"""A node store in training: one of its networks takes a step, or many of them are scored together."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from avidity.nets.cells import NodeStore
from avidity.nets.layout import layout_on, to_device
from avidity.spaces.cells import Stack
from avidity.spaces.wiring import Layer, Wiring, wire_one
from avidity.training.device import Hardware
from avidity.training.optimiser import Optimiser
from avidity.training.recipe import Recipe
from avidity.training.snapshots import Snapshot, nest, unnest
from avidity.training.step import batch_loss


class SampledStore:
    """Its steps are never replayed as a CUDA graph, since the network changes from each to the next."""

    def __init__(self, layers: Sequence[Layer], dropout: float, recipe: Recipe, hardware: Hardware) -> None:
        self._recipe, self._hardware = recipe, hardware
        self.nodes = to_device(NodeStore(layers, dropout), hardware.device)
        if recipe.he_initialised_head:
            nn.init.kaiming_normal_(self.nodes.get_parameter("layers.head.classifier.weight"))
        self.optimiser = Optimiser(self.nodes, recipe, hardware)

    def train(self, stack: Stack, images: Tensor, labels: Tensor, rate_factor: float) -> None:
        if not self.nodes.training:
            self.nodes.train()
        wiring = wire_one(stack)
        loss = batch_loss(lambda batch: self.nodes(wiring, batch)[0], images, labels, self._recipe, self._hardware)
        self.optimiser.descend(loss, loss.new_tensor(rate_factor), self.nodes.weights_in(wiring))

    def snapshot(self) -> Snapshot:
        return nest(nodes=self.nodes.state_dict(), optimiser=self.optimiser.state)

    def restore(self, snapshot: Snapshot) -> None:
        self.nodes.load_state_dict(unnest(snapshot, "nodes"))
        self.optimiser.load(unnest(snapshot, "optimiser"))

    def copy_entry(self, old: str, new: str) -> None:
        self.nodes.layers[new].load_state_dict(self.nodes.layers[old].state_dict())
        for weight in self.nodes.layers[new].parameters():
            self.optimiser.forget(weight)


@torch.inference_mode()
def predict_together(nodes: NodeStore, wiring: Wiring, images: Tensor, hardware: Hardware) -> Tensor:
    """Probabilities of (networks, images, classes). Each normalises by its own statistics of these images."""
    if nodes.training:
        nodes.eval()
    with hardware.autocast():
        logits = nodes(wiring, images.to(hardware.dtype, memory_format=layout_on(hardware.device)))
    return torch.stack(logits).float().softmax(2)
