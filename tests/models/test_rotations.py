from random import Random

import pytest
import torch

from avidity.models.chain.founders import Size, founder
from avidity.models.chain.rotations import with_every_rotation, with_one_rotation_each
from avidity.task import Geometry, Task
from avidity.task.classification.target import Classification

IMAGES = torch.randn(3, 1, 4, 4, generator=torch.Generator().manual_seed(0))


def recognising(poses):
    """Logits with a 1 for the image that it sees, in the pose that it sees. Each image is a class."""
    known = torch.cat([IMAGES.rot90(4 // poses * pose, (2, 3)) for pose in range(poses)]).flatten(1)
    return lambda images: (images.flatten(1)[:, None] == known).all(2).float()


@pytest.mark.parametrize("poses", [2, 4])
@pytest.mark.parametrize("count", [1, 3, 9])
def test_an_images_label_holds_whatever_pose_it_trains_in(poses, count):
    labels = torch.arange(count) % 3
    assert torch.equal(with_one_rotation_each(recognising(poses), IMAGES[labels], poses), torch.eye(3 * poses)[labels])


@pytest.mark.parametrize("poses", [2, 4])
def test_a_prediction_hears_each_pose_on_the_image_in_that_pose(poses):
    assert torch.equal(with_every_rotation(recognising(poses), IMAGES, poses), torch.eye(3))


@pytest.mark.parametrize(
    ("width", "symmetry", "poses"), [(8, "none", 4), (8, "mirror", 4), (12, "upend", 2), (8, "flips", 1)]
)
def test_only_turns_that_fit_the_image_and_can_be_told_apart_are_poses(width, symmetry, poses):
    task = Task(Geometry(1, 8, width), Classification(range(3)))
    genome = founder(Size(16, 8), task, Random(0), poses=True, symmetry=symmetry)
    assert genome.decode(task).architecture.poses == poses
