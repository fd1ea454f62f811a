"""Test-time augmentation: a network's vote over turned copies of an image."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from avidity.nets.layout import layout_on
from avidity.spaces.augmentation import View

_TURNS: dict[View, Callable[[Tensor], Tensor]] = {
    "plain": lambda images: images,
    "mirrored": lambda images: images.flip(3),
    "upended": lambda images: images.flip(2),
    "transposed": lambda images: images.transpose(2, 3),
}


def vote(network: nn.Module, images: Tensor, views: Sequence[View]) -> Tensor:
    """Class probabilities, averaged over the views. With an axis of tiles after the first, over those too."""
    tiles = images.shape[1] if images.ndim == 5 else 1
    images = images.flatten(0, 1) if images.ndim == 5 else images
    # One batch for all views: for a single image the calls cost more than the arithmetic.
    turned = torch.cat([_TURNS[view](images) for view in views]) if len(views) > 1 else _TURNS[views[0]](images)
    if not torch.compiler.is_exporting():
        turned = turned.contiguous(memory_format=layout_on(turned.device))
    return network(turned).float().softmax(1).unflatten(0, (len(views), -1, tiles)).mean((0, 2))
