from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from avidity.task import Augmentation, Geometry
from avidity.task.augment import augment, mix
from avidity.task.classification.target import Classification
from avidity.training.device import choose_hardware
from avidity.training.recipe import Recipe
from avidity.training.step import TrainingStep


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def matches(batch, options):
    """Which option each image equals."""
    distance, which = (batch.cpu()[:, None] - torch.stack(options)).abs().flatten(2).amax(2).min(1)
    assert distance.max() < 1e-4
    return set(which.tolist())


@pytest.mark.parametrize(("symmetry", "count"), [("none", 1), ("mirror", 2), ("flips", 4), ("dihedral", 8)])
def test_a_symmetry_gives_exactly_its_turns(device, symmetry, count):
    image = torch.rand(2, 6, 6)
    turns = [start.flip(axes) for start in (image, image.mT) for axes in ((), (2,), (1,), (1, 2))]
    assert matches(augment(image.repeat(200, 1, 1, 1).to(device), Augmentation(symmetry)), turns) == set(range(count))


def test_shifts_are_whole_pixels(device):
    image = torch.rand(1, 10, 20)
    shifted = [image[:, 1 + y : 9 + y, 2 + x : 18 + x] for y in range(-1, 2) for x in range(-2, 3)]
    batch = augment(image.repeat(300, 1, 1, 1).to(device), Augmentation(shift=0.1))
    assert matches(batch[..., 1:9, 2:18], shifted) == set(range(15))


def test_rotation_does_not_shear_an_oblong_image():
    y, x = torch.meshgrid(torch.arange(31) - 15, torch.arange(61) - 30, indexing="ij")
    blob = (-(x**2 + y**2) / 40).exp().repeat(50, 1, 1, 1)
    assert (augment(blob, Augmentation(rotation=30)) - blob).abs().max() < 0.02
    bar = (y == 0).float().repeat(50, 1, 1, 1)
    assert F.l1_loss(augment(bar, Augmentation(rotation=30)), bar) > 0.01


def test_mixing_gives_the_share_that_is_each_image_s_own(device):
    images = torch.eye(200, device=device).view(200, 1, 1, 200)
    mixed, own = mix(images, 0.5)
    assert torch.allclose(mixed[:, 0, 0].diagonal(), own)
    assert torch.allclose(mixed.sum(3).flatten(), torch.ones_like(own))
    assert own.min() >= 0.5 and 70 < (own < 1).sum() < 130


def test_a_warp_is_smooth_and_leaves_half_of_the_images_alone(device):
    ramp = torch.linspace(-1, 1, 40, device=device).expand(200, 1, 40, 40)
    moved = (augment(ramp, Augmentation(warp=0.08)) - ramp)[..., 8:-8, 8:-8]
    assert 70 < (moved.abs().amax((1, 2, 3)) > 1e-4).sum() < 130
    assert moved.diff(dim=3).abs().max() < moved.abs().max() / 5


def test_a_change_of_colour_treats_all_pixels_alike(device):
    images = torch.randn(20, 5, 1, 1, device=device).expand(-1, -1, 4, 4)
    changed = augment(images, Augmentation(colour=0.25))
    assert changed.std((2, 3)).max() < 1e-5 < 0.1 < (changed - images).abs().mean() < 0.5


def test_cutout_erases_at_most_its_square(device):
    erased = (augment(torch.ones(100, 3, 20, 20, device=device), Augmentation(cutout=0.4)) == 0).sum((1, 2, 3))
    assert (erased.min() > 0, erased.max()) == (True, 3 * 8 * 8)


def test_at_the_end_of_training_images_are_only_flipped(device):
    images, labels = torch.randn(16, 3, 6, 6, device=device), torch.arange(16, device=device) % 2
    network, seen = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 6), torch.nn.Flatten()).to(device), images.clone()
    network.register_forward_pre_hook(lambda _, inputs: (seen.copy_(inputs[0]),))
    network.architecture, network.can_be_captured = SimpleNamespace(input=Geometry(3, 6, 6)), True
    strong = Augmentation("mirror", rotation=30, zoom=0.3, colour=0.4, warp=0.1, mixing=0.5)
    step = TrainingStep(
        network,
        images,
        labels,
        Classification(range(2)),
        Recipe(16, strong, calm_below=0.1),
        choose_hardware(device, "float32"),
    )
    changed = []
    for rate_factor in (0.1, 1.0, 0.5, 0.09):
        step(torch.arange(16, device=device), rate_factor)
        changed.append(bool(torch.minimum((seen - images).abs(), (seen - images.flip(3)).abs()).max() > 1e-4))
    assert changed == [True, True, True, False]
