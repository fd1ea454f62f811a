"""Label augmentation (Lee et al., 2020): a turned image is an example of a new class, "this class, so turned".

That teaches more from few images, and assumes nothing of what a turn does to the label. A head has the outputs of one
pose after those of another.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from avidity.nets.layout import layout_on

Logits = Callable[[Tensor], Tensor]


def in_one_pose_each(logits_of: Logits, images: Tensor, poses: int) -> Tensor:
    """For training. Each image's logits begin with those of the pose that it got, so its label holds as it is."""
    logits = logits_of(_posed(images.tensor_split(poses))).unflatten(1, (poses, -1))
    return torch.cat([part.roll(-pose, 1) for pose, part in enumerate(logits.tensor_split(poses))]).flatten(1)


def in_every_pose(logits_of: Logits, images: Tensor, poses: int) -> Tensor:
    """For prediction: the mean of the logits that each pose has for the image in that pose."""
    logits = logits_of(_posed([images] * poses)).float().unflatten(1, (poses, -1)).unflatten(0, (poses, -1))
    return torch.stack([logits[pose, :, pose] for pose in range(poses)]).mean(0)


def _posed(batches: Sequence[Tensor]) -> Tensor:
    turned = torch.cat([_turned(batch, 4 // len(batches) * pose) for pose, batch in enumerate(batches)])
    return turned if torch.compiler.is_exporting() else turned.contiguous(memory_format=layout_on(turned.device))


def _turned(images: Tensor, quarters: int) -> Tensor:
    images = images.transpose(2, 3).flip(2) if quarters % 2 else images
    return images.flip(2, 3) if quarters >= 2 else images
