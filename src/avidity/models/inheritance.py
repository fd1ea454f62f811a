"""Hands a parent's weights to its child."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn


@torch.no_grad()
def inherit(child: nn.Module, parent: Mapping[str, Tensor]) -> float:
    """Copies whatever overlaps in tensors of the same name, and returns the share of the child's parameters copied.

    ImmuNES starts a changed layer afresh. Here a layer whose width or kernel changed keeps what still fits.
    """
    parameters = dict(child.named_parameters())
    copied = 0
    for name, target in child.state_dict().items():
        if name not in parent:
            continue
        source = parent[name]
        into, out_of = _overlap(target.shape, source.shape), _overlap(source.shape, target.shape)
        if target.ndim > 1:
            # Inherited outputs ignore new inputs and new kernel taps until training finds a use for them.
            target[into[0]] = 0
        target[into] = source[out_of].to(target.device)
        if name in parameters:
            copied += target[into].numel()
    return copied / sum(parameter.numel() for parameter in parameters.values())


def _overlap(shape: torch.Size, other: torch.Size) -> tuple[slice, ...]:
    """Return the slices of `shape` that `other` has too: the leading channels, and the centre of a kernel."""
    slices = []
    for axis, (size, other_size) in enumerate(zip(shape, other, strict=True)):
        shared = min(size, other_size)
        start = (size - shared) // 2 if axis > 1 else 0
        slices.append(slice(start, start + shared))
    return tuple(slices)
