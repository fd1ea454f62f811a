"""A node store in training: one of its networks takes a step, or many of them are scored together."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from avidity.models import to_device
from avidity.models.cells.genome import Stack
from avidity.models.cells.network import NodeStore
from avidity.models.cells.wiring import Layer, wire, wire_one
from avidity.task import Target
from avidity.training.device import Hardware
from avidity.training.optimiser import Optimiser
from avidity.training.recipe import Recipe
from avidity.training.snapshots import Snapshot, nest, unnest
from avidity.training.trainer import Trainer


class SampledStore:
    """A node store with its optimiser. It uses no CUDA graph, since each step trains another network."""

    def __init__(self, layers: Sequence[Layer], dropout: float, recipe: Recipe, hardware: Hardware) -> None:
        self._recipe, self._hardware = recipe, hardware
        self.nodes = to_device(NodeStore(layers, dropout), hardware.device)
        if recipe.he_initialised_head:
            nn.init.kaiming_normal_(self.nodes.get_parameter("layers.head.classifier.weight"))
        self.optimiser = Optimiser(self.nodes, recipe, hardware)

    def train(self, stack: Stack, images: Tensor, labels: Tensor, target: Target, rate_factor: float) -> None:
        if not self.nodes.training:
            self.nodes.train()
        wiring, batch = wire_one(stack), stack.input.augment(images.float(), self._recipe.augmentation)
        with self._hardware.autocast():
            outputs = self.nodes(wiring, self._hardware.as_input(batch))[0].float()
        loss = target.loss(outputs, labels, self._recipe.label_smoothing).mean()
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
def predict_together(
    trainer: Trainer, nodes: NodeStore, request: tuple[Sequence[Stack], Sequence[Tensor]]
) -> list[Tensor]:
    """Return predictions of shape (networks, images, outputs) for each batch of rows, on the CPU.

    Each network normalises by its own statistics of the batch. Layers that networks share are computed once.
    """
    (stacks, batches), hardware = request, trainer.hardware
    wiring, images = wire(stacks), trainer.images.at(stacks[0].input)
    if nodes.training or next(nodes.parameters()).device != images.device:
        to_device(nodes.eval(), hardware.device)
    with hardware.autocast():
        outputs = (torch.stack(nodes(wiring, hardware.as_input(images[rows]))) for rows in batches)
        return [trainer.data.target.link(batch).cpu() for batch in outputs]
