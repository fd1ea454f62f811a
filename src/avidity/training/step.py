"""One training step, which never waits for the device and which CUDA replays as a graph."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avidity.data.resize import resize
from avidity.nets.build import Network
from avidity.nets.layout import layout_on, to_device
from avidity.nets.transfer import TransferNetwork
from avidity.nets.views import vote
from avidity.training.augment import augment, mix
from avidity.training.device import Hardware
from avidity.training.optimiser import Optimiser
from avidity.training.recipe import Recipe

EAGER_STEPS = 2
"""Steps before a CUDA graph is captured. In them the libraries choose their kernels."""
_TEACHERS_SHARE = 0.7


class TrainingStep:
    def __init__(
        self,
        network: nn.Module,
        images: Tensor,
        labels: Tensor,
        recipe: Recipe,
        hardware: Hardware,
        teachers: Sequence[Network] = (),
    ) -> None:
        self._teachers = teachers
        self.network = to_device(network, hardware.device).train()
        self._images, self._labels, self.recipe, self.hardware = images, labels, recipe, hardware
        self.optimiser = Optimiser(network, recipe, hardware)
        # A graph reads its inputs from fixed addresses.
        self._rows = torch.zeros(recipe.batch_size, dtype=torch.long, device=hardware.device)
        self._rate_factor = torch.zeros((), device=hardware.device)
        self._graph: torch.cuda.CUDAGraph | None = None
        # Nothing says that a timm model's step can be captured.
        self._captures, self.taken = hardware.device.type == "cuda" and not isinstance(network, TransferNetwork), 0

    def __call__(self, rows: Tensor, rate_factor: float) -> None:
        self._rows.copy_(rows)
        self._rate_factor.fill_(rate_factor)
        if self.taken == EAGER_STEPS and self._captures:
            # Launching a small network's hundreds of kernels one by one takes far longer than running them.
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.device(self.hardware.device), torch.cuda.graph(self._graph):
                self._compute()
        if self._graph is None:
            self._compute()
        else:
            self._graph.replay()
        self.taken += 1

    def _compute(self) -> None:
        images, labels = draw_images(self._images, self._rows), self._labels[self._rows]
        vigour = (self._rate_factor >= self.recipe.calm_below).float()
        loss = batch_loss(self.network, images, labels, self.recipe, self.hardware, self._teachers, vigour)
        self.optimiser.descend(loss, self._rate_factor)


def draw_images(images: Tensor, rows: Tensor) -> Tensor:
    """Of images in tiles, one tile each."""
    if images.ndim == 5:
        images, rows = images.flatten(0, 1), rows * images.shape[1] + torch.randint_like(rows, images.shape[1])
    return images.index_select(0, rows)


def batch_loss(
    network: Callable[[Tensor], Tensor],
    images: Tensor,
    labels: Tensor,
    recipe: Recipe,
    hardware: Hardware,
    teachers: Sequence[Network] = (),
    vigour: Tensor | float = 1.0,
) -> Tensor:
    batch = augment(images.float(), recipe.augmentation, vigour)
    batch, own_shares = mix(batch, recipe.augmentation.mixing, vigour)
    with hardware.autocast():
        logits = network(batch.to(hardware.dtype, memory_format=layout_on(hardware.device))).float()
    losses = partial(F.cross_entropy, logits, label_smoothing=recipe.label_smoothing, reduction="none")
    loss = (losses(labels) if own_shares is None else losses(labels.roll(1)).lerp(losses(labels), own_shares)).mean()
    if not teachers:
        return loss
    # They answer for the very same augmented images (Beyer et al., 2022): the plain ones they know by heart.
    with torch.no_grad(), hardware.autocast():
        seen = (resize(batch, one.architecture.input.height, one.architecture.input.width) for one in teachers)
        votes = [vote(one, own.to(hardware.dtype), ["plain"]) for one, own in zip(teachers, seen, strict=True)]
    # A student with poses has more outputs, of which the classes come first.
    return loss.lerp(F.cross_entropy(logits[:, : votes[0].shape[1]], torch.stack(votes).mean(0)), _TEACHERS_SHARE)
