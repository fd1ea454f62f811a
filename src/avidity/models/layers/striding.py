"""A stride that avoids a fault of oneDNN (uxlfoundation/oneDNN issue 6035).

For a strided 1x1 convolution of few channels, its weight gradient writes past a buffer: it is wrong, or crashes.
"""

from torch import Tensor, nn

_CHANNEL_BLOCK = 16
"""The fault needs fewer channels than oneDNN takes at once: 8 with AVX2, and 16 with AVX-512."""


def must_stride_first(inputs: int, kernel: int | tuple[int, int], stride: int) -> bool:
    """Whether EveryOtherPixel must take the place of the convolution's own stride."""
    return (kernel, stride) == (1, 2) and inputs < _CHANNEL_BLOCK


class EveryOtherPixel(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return maps[:, :, ::2, ::2]
