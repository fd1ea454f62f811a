"""Channel attention, as SI-ENAS uses it within and between its blocks."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def attention_kernel(channels: int) -> int:
    """Return ECA's adaptive kernel size (Wang et al., 2020): the odd number next to (log2 C + 1) / 2, at least 3."""
    return max(int((math.log2(channels) + 1) / 2) | 1, 3)


def squeezed_width(channels: int) -> int:
    """Return the width of the hidden layer of a squeeze-and-excitation gate."""
    return max(channels // 16, 4)


class EfficientChannelAttention(nn.Module):
    """Scales each channel by sigmoid(conv1d(the channels' means)), after Wang et al., 2020."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        kernel = attention_kernel(channels)
        self.weight = nn.Parameter(torch.empty(kernel).uniform_(-(kernel**-0.5), kernel**-0.5))

    def forward(self, maps: Tensor) -> Tensor:
        # For so few numbers, a sum over windows is quicker than a call to a convolution library.
        kernel = len(self.weight)
        windows = F.pad(maps.mean((2, 3)), (kernel // 2, kernel // 2)).unfold(1, kernel, 1)
        return maps * (windows * self.weight).sum(2).sigmoid().to(maps.dtype)[:, :, None, None]


class SqueezeAndExcitation(nn.Module):
    """Computes x * gate(x) (Hu et al., 2018) or, if residual, x * (1 + gate(x)) (Wang et al., 2017)."""

    def __init__(self, channels: int, *, residual: bool) -> None:
        super().__init__()
        inner, self.residual = squeezed_width(channels), residual
        self.gate = nn.Sequential(nn.Linear(channels, inner), nn.ReLU(), nn.Linear(inner, channels), nn.Sigmoid())

    def forward(self, maps: Tensor) -> Tensor:
        return maps * (self.gate(maps.mean((2, 3))) + float(self.residual))[:, :, None, None]
