"""Chooses how tensors lie in memory on each device, so as to avoid kernels that are wrong in channels-last."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

Module = TypeVar("Module", bound=nn.Module)


def layout_on(device: torch.device) -> torch.memory_format:
    """Channels-last is the faster, but on MPS it gives batch normalisation and pooling wrong gradients.

    See pytorch/pytorch issues 175189, 175190 and 174345.
    """
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def to_device(network: Module, device: torch.device) -> Module:
    """Move the network in place, with its filters in that device's layout."""
    # Module.to takes only one memory format, and 2-D and 3-D convolutions each need their own.
    return network.to(device)._apply(lambda tensor: tensor.to(memory_format=_layout_of(tensor)))


def in_layout(maps: Tensor) -> Tensor:
    """Return a batch of 2-D or 3-D feature maps in the layout of their device."""
    # A convolution picks its layout by the strides, which contiguous() would not change for maps of one channel.
    return maps if torch.compiler.is_exporting() else maps.to(memory_format=_layout_of(maps))


def _layout_of(tensor: Tensor) -> torch.memory_format:
    if tensor.ndim == 5 and layout_on(tensor.device) == torch.channels_last:
        return torch.channels_last_3d
    return layout_on(tensor.device) if tensor.ndim == 4 else torch.preserve_format


def safe_pooling(images: Tensor) -> AbstractContextManager[Any]:
    """Return a context that avoids faulty pooling kernels in others' layers, such as a timm model's."""
    return ContiguousPooling() if torch.is_grad_enabled() and not images.is_cpu else nullcontext()


class ContiguousPooling(TorchFunctionMode):
    """Runs padded average pooling in the contiguous layout.

    On CUDA before PyTorch 2.14 its gradient is wrong in channels-last (pytorch/pytorch issue 188344).
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return (_average_pool if func is F.avg_pool2d else func)(*args, **kwargs or {})


def _average_pool(
    input: Tensor, kernel_size: Any, stride: Any = (), padding: Any = 0, *args: Any, **kwargs: Any
) -> Tensor:
    if input.ndim != 4 or not any(padding if isinstance(padding, Sequence) else [padding]):
        return F.avg_pool2d(input, kernel_size, stride, padding, *args, **kwargs)
    # Unlike contiguous(), this also changes the strides of maps that have one pixel or one channel.
    maps = input.to(memory_format=torch.contiguous_format)
    return F.avg_pool2d(maps, kernel_size, stride, padding, *args, **kwargs).to(memory_format=layout_on(input.device))
