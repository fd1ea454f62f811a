"""Builds the nn.Module that a Shared describes."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avidity.models.layers.conv_stack import ConvStackModule, by_channel
from avidity.models.layers.hidden import hidden_layers
from avidity.models.network import Network
from avidity.models.shared.genome import Shared


class SharedNetwork(Network):
    architecture: Shared

    def __init__(self, architecture: Shared) -> None:
        super().__init__(architecture)
        self.stack = ConvStackModule(architecture.stack)
        self.embed = hidden_layers(architecture.embedding_widths)
        self.head = hidden_layers(architecture.head_widths)
        self.dropout = nn.Dropout(architecture.dropout)
        self.classifier = nn.Linear(architecture.head_widths[-1], architecture.outputs)

    def features(self, inputs: Tensor) -> Tensor:
        count = self.architecture.part_count
        parts = self.embed(by_channel(self.stack(self._parts(inputs)))).unflatten(0, (-1, count))
        products = [parts[:, gap:] * parts[:, :-gap] for gap in range(1, count) if self.architecture.compares]
        return self.dropout(self.head(by_channel(torch.cat([parts, *products], 1))))

    def _parts(self, inputs: Tensor) -> Tensor:
        """Return a batch of each input's parts."""
        image, count = self.architecture.input, self.architecture.part_count
        match self.architecture.parts:
            case "bands":
                return inputs.flatten(0, 1).unsqueeze(1)
            case "panels":
                return image.cut_into_panels(inputs)
            case "slabs":
                thickness = self.architecture.slab_thickness
                padding = 0, 0, 0, 0, 0, count * thickness - image.depth
                volumes = F.pad(inputs.unflatten(1, (image.volume_bands, -1)), padding)
                return volumes.unflatten(2, (count, thickness)).transpose(1, 2).flatten(2, 3).flatten(0, 1)
