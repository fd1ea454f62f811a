"""A depthwise convolution that is quick to start on CUDA."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_WIDEST_DENSE = 512


class DepthwiseConv2d(nn.Conv2d):
    """cuDNN compiles kernels for each new depthwise shape, which takes ten times as long as a short trial.

    The equal dense convolution, with zeros off the diagonal, starts at once and costs a fraction of a millisecond.
    """

    def __init__(self, channels: int, kernel: int, stride: int = 1) -> None:
        super().__init__(channels, channels, kernel, stride, kernel // 2, groups=channels, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        if not input.is_cuda or self.groups > _WIDEST_DENSE:
            return super().forward(input)
        dense = torch.eye(self.groups, device=input.device)[:, :, None, None] * self.weight
        return F.conv2d(input, dense.contiguous(memory_format=torch.channels_last), None, self.stride, self.padding)
