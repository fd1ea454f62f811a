"""Rotation labels (Lee et al., 2020): a rotated image is an example of a new class, "this class at this angle".

That teaches more from few images, and assumes nothing about what a rotation does to the label. The classifier has all
classes' outputs for the first rotation, then for the second, and so on.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from avidity.models.layout import layout_on

Logits = Callable[[Tensor], Tensor]


def with_one_rotation_each(logits_of: Logits, images: Tensor, rotations: int) -> Tensor:
    """Return logits for training. Each image's begin with its own rotation's, so its label holds as it is."""
    logits = logits_of(_rotated(images.tensor_split(rotations))).unflatten(1, (rotations, -1))
    parts = logits.tensor_split(rotations)
    return torch.cat([part.roll(-rotation, 1) for rotation, part in enumerate(parts)]).flatten(1)


def with_every_rotation(logits_of: Logits, images: Tensor, rotations: int) -> Tensor:
    """Return logits for prediction: the mean over rotations of that rotation's outputs for the rotated image."""
    logits = logits_of(_rotated([images] * rotations)).float()
    logits = logits.unflatten(1, (rotations, -1)).unflatten(0, (rotations, -1))
    return torch.stack([logits[rotation, :, rotation] for rotation in range(rotations)]).mean(0)


def _rotated(batches: Sequence[Tensor]) -> Tensor:
    rotated = torch.cat([_by_quarters(batch, 4 // len(batches) * rotation) for rotation, batch in enumerate(batches)])
    return rotated if torch.compiler.is_exporting() else rotated.contiguous(memory_format=layout_on(rotated.device))


def _by_quarters(images: Tensor, quarters: int) -> Tensor:
    images = images.transpose(2, 3).flip(2) if quarters % 2 else images
    return images.flip(2, 3) if quarters >= 2 else images
