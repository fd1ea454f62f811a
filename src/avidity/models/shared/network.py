"""Builds the nn.Module that a Shared describes."""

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
        embeddings = self.embed(by_channel(self.stack(inputs.flatten(0, 1).unsqueeze(1))))
        return self.dropout(self.head(by_channel(embeddings.unflatten(0, (-1, self.architecture.input.channels)))))
