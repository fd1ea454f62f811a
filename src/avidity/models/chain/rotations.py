"""Label augmentation (Lee et al., 2020): a rotated image is an example of a new class, "this class, so rotated".

That teaches more from few images, and assumes nothing of what a turn does to the label. A head has the outputs of one
rotation after those of another.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from avidity.models.layout import layout_on

Logits = Callable[[Tensor], Tensor]


def with_one_rotation_each(logits_of: Logits, images: Tensor, rotations: int) -> Tensor:
    """For training. Each image's logits begin with those of the rotation that it got, so its label holds as it is."""
    logits = logits_of(_rotated(images.tensor_split(rotations))).unflatten(1, (rotations, -1))
    return torch.cat([part.roll(-rotation, 1) for rotation, part in enumerate(logits.tensor_split(rotations))]).flatten(
        1
    )


def with_every_rotation(logits_of: Logits, images: Tensor, rotations: int) -> Tensor:
    """For prediction: the mean of the logits that each rotation has for the image in that rotation."""
    logits = (
        logits_of(_rotated([images] * rotations)).float().unflatten(1, (rotations, -1)).unflatten(0, (rotations, -1))
    )
    return torch.stack([logits[rotation, :, rotation] for rotation in range(rotations)]).mean(0)


def _rotated(batches: Sequence[Tensor]) -> Tensor:
    rotated = torch.cat([_by_quarters(batch, 4 // len(batches) * rotation) for rotation, batch in enumerate(batches)])
    return rotated if torch.compiler.is_exporting() else rotated.contiguous(memory_format=layout_on(rotated.device))


def _by_quarters(images: Tensor, quarters: int) -> Tensor:
    images = images.transpose(2, 3).flip(2) if quarters % 2 else images
    return images.flip(2, 3) if quarters >= 2 else images
