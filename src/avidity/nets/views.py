"""Test-time augmentation: a network's vote over turned copies of an image."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from avidity.spaces.augmentation import View

_TURNS: dict[View, Callable[[Tensor], Tensor]] = {
    "plain": lambda images: images,
    "mirrored": lambda images: images.flip(3),
    "upended": lambda images: images.flip(2),
    "transposed": lambda images: images.transpose(2, 3),
}


def vote(network: nn.Module, images: Tensor, views: Sequence[View]) -> Tensor:
    """Class probabilities, averaged over the views. With an axis of tiles after the first, over those too."""
    if images.ndim == 5:
        return torch.stack([vote(network, tile, views) for tile in images.unbind(1)]).mean(0)
    turned = (_TURNS[view](images).contiguous(memory_format=torch.channels_last) for view in views)
    return torch.stack([network(batch).float().softmax(1) for batch in turned]).mean(0)
