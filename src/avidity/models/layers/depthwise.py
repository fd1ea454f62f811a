"""A depthwise convolution that avoids the libraries' slow paths."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.grad import conv2d_weight

_WIDEST_DENSE = 512
_STRIP = 3


class DepthwiseConv2d(nn.Conv2d):
    def __init__(self, channels: int, kernel: int, stride: int = 1) -> None:
        super().__init__(channels, channels, kernel, stride, kernel // 2, groups=channels, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        if input.is_cuda and self.groups <= _WIDEST_DENSE:
            # cuDNN compiles kernels for each new depthwise shape, which takes ten times as long as a short trial.
            # The equal dense convolution, with zeros off the diagonal, starts at once.
            dense = torch.eye(self.groups, device=input.device)[:, :, None, None] * self.weight
            return F.conv2d(input, dense.contiguous(memory_format=torch.channels_last), None, self.stride, self.padding)
        is_wide = min(self.kernel_size[1], input.shape[3]) > _STRIP
        if input.is_cpu and self.training and is_wide and self.stride == (1, 1):
            return _InStrips.apply(input, self.weight.to(input.dtype))
        return super().forward(input)


class _InStrips(torch.autograd.Function):
    """A depthwise convolution whose weight gradient is found in strips of three columns, oneDNN's fast case."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(maps, weight)
        return F.conv2d(maps, weight, padding=weight.shape[2] // 2, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        maps, weight = ctx.saved_tensors
        (channels, _, kernel, _), gradient = weight.shape, gradient.to(maps.dtype)
        margin, strips = kernel // 2, []
        for start in range(0, kernel, _STRIP):
            columns = min(_STRIP, kernel - start)
            shifted = F.pad(maps, (margin - start, start + columns - 1 - margin, margin, margin))
            strips.append(conv2d_weight(shifted, (channels, 1, kernel, columns), gradient, groups=channels))
        return F.conv2d(gradient, weight.flip(2, 3), padding=margin, groups=channels), torch.cat(strips, 3)
