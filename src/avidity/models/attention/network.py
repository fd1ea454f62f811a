"""Builds the nn.Module that an Attention describes."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avidity.models.attention.genome import HEAD_WIDTH, WIDENING, Attention
from avidity.models.layers.conv_stack import ConvStackModule, by_channel
from avidity.models.layers.hidden import HiddenLinear
from avidity.models.layers.sliding import for_sliding
from avidity.models.network import Network

_FIRST_GAIN = 0.15
"""A block starts near the identity, so that the network learns sooner and an added block does little harm."""


class AttentionNetwork(Network):
    architecture: Attention

    def __init__(self, architecture: Attention) -> None:
        super().__init__(architecture)
        width = architecture.stem.width
        self.stem = ConvStackModule(architecture.stem)
        self.places = nn.Parameter(_waves(architecture.stem.positions, width))
        self.blocks = nn.Sequential(*(_Block(width) for _ in range(architecture.depth)))
        self.dropout = nn.Dropout(architecture.dropout)
        self.classifier = nn.Linear(2 * width, architecture.outputs)

    def features(self, inputs: Tensor) -> Tensor:
        tokens = self.stem(for_sliding(inputs, self.architecture.input, self.architecture.axes))
        tokens = self.blocks(tokens + self.places)
        return self.dropout(by_channel(torch.stack([tokens.mean(1), tokens.max(1).values], 1)))


class _Block(nn.Module):
    """Self-attention and then a dense layer, each normalised before and scaled after (Touvron et al., 2021)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm, self.dense_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key, self.value, self.output = (HiddenLinear(width, width) for _ in range(4))
        self.dense = nn.Sequential(
            HiddenLinear(width, WIDENING * width), nn.ReLU(), HiddenLinear(WIDENING * width, width)
        )
        self.attention_gain, self.dense_gain = (nn.Parameter(torch.full((width,), _FIRST_GAIN)) for _ in range(2))

    def forward(self, tokens: Tensor) -> Tensor:
        normal = self.attention_norm(tokens)
        heads = (
            layer(normal).unflatten(2, (-1, HEAD_WIDTH)).transpose(1, 2) for layer in (self.query, self.key, self.value)
        )
        attended = F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        tokens = tokens + self.attention_gain * self.output(attended)
        return tokens + self.dense_gain * self.dense(self.dense_norm(tokens))


def _waves(places: int, width: int) -> Tensor:
    """Return the first position embedding: cosines of rising frequency, in which near places are alike."""
    frequencies = torch.pi * torch.arange(width) / width
    return torch.outer(torch.arange(places) + 0.5, frequencies).cos() / 2
