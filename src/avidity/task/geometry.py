"""The shape of a feature map, and the geometry of a network's input: its axes, resizing, views and augmentation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from avidity.task.augment import augment, augment_volumes
from avidity.task.augmentation import VIEWS, Augmentation, Symmetry, View
from avidity.task.mosaic import tiles_of
from avidity.task.resize import resize

_VIEW_FUNCTIONS: dict[View, Callable[[Tensor], Tensor]] = {
    "plain": lambda images: images,
    "mirrored": lambda images: images.flip(3),
    "upended": lambda images: images.flip(2),
    "transposed": lambda images: images.transpose(2, 3),
}


@dataclass(frozen=True)
class Shape:
    """The shape of one image's feature maps inside a network."""

    channels: int
    height: int
    width: int

    @property
    def elements(self) -> int:
        return self.channels * self.height * self.width

    @property
    def can_pool(self) -> bool:
        return max(self.height, self.width) >= 3

    @property
    def can_stride(self) -> bool:
        # On processors with AMX, a strided bfloat16 convolution whose output is one pixel wide gives garbage.
        return min(self.height, self.width) >= 3

    def reduced(self, stride: int) -> "Shape":
        return Shape(self.channels, -(-self.height // stride), -(-self.width // stride))


@dataclass(frozen=True)
class Geometry:
    """The layout of a network's input. Code outside this class does not work a layout out from a tensor's axes."""

    channels: int
    height: int
    width: int
    tiles: int = 0
    """If not 0, an input is this many tiles of an image at its original scale, and predictions average over them."""
    is_volume: bool = False
    """Whether the channels are the slices of a volume."""
    scaled_lines: Literal["rows", "columns"] | None = None
    """If set, each row or each column is normalised on its own, as the sensors of a signal must be."""
    volume_bands: int = 1
    """The bands of a volume. Its channels are all slices of the first band, then all of the second, and so on."""
    panels: tuple[int, int] = (1, 1)
    """The rows and columns of separate pictures that an input is made of. Each is distorted on its own."""

    def __str__(self) -> str:
        return f"{self.channels}x" * self.is_volume + f"{self.height}x{self.width}" + " tiles" * bool(self.tiles)

    @property
    def shape(self) -> Shape:
        """The shape of what the network's first layer sees: one image, or one tile."""
        return Shape(self.channels, self.height, self.width)

    @property
    def depth(self) -> int:
        """The number of slices, where the channels are read as a volume."""
        return self.channels // self.volume_bands

    @property
    def axes(self) -> tuple[int, ...]:
        """The sizes of one input's axes, in a batch that `resized` returns."""
        return *[self.tiles] * bool(self.tiles), self.channels, self.height, self.width

    @property
    def parts(self) -> int:
        """How many forward passes one input takes."""
        return self.tiles or 1

    @property
    def resolution(self) -> float:
        """The side of a square with the same number of pixels."""
        return (self.height * self.width) ** 0.5

    @property
    def is_square(self) -> bool:
        return self.height == self.width

    @property
    def largest_symmetry(self) -> Symmetry:
        """The largest set of flips and quarter turns that keeps this shape."""
        return "dihedral" if self.is_square else "flips"

    def usable_symmetry(self, symmetry: Symmetry) -> Symmetry:
        """Return the symmetry without what would change this shape, or would flip an axis of length 1 in vain."""
        vain = {"upended": self.height == 1, "mirrored": self.width == 1, "transposed": not self.is_square}
        views = {view for view in VIEWS[symmetry] if not vain.get(view)}
        return next(name for name in reversed(VIEWS) if views.issuperset(VIEWS[name]))

    def shrunk_to(self, resolution: int) -> "Geometry":
        """Return this geometry at no more than that resolution. A side of one pixel is enlarged to two, for a stem."""
        scale = min(1.0, resolution / self.resolution)
        return replace(self, height=max(2, round(self.height * scale)), width=max(2, round(self.width * scale)))

    def resized(self, images: Tensor) -> Tensor:
        """Bring stored images to this geometry. For tiles, `images` are mosaics."""
        return tiles_of(images, self.height) if self.tiles else resize(images, self.height, self.width)

    def broadcastable(self, statistic: Sequence[float]) -> Tensor:
        """Shape a statistic for use on a batch. It has a value for each band, and for each line of `scaled_lines`."""
        rows, columns = {"rows": (self.height, 1), "columns": (1, self.width), None: (1, 1)}[self.scaled_lines]
        return torch.tensor(statistic).view(-1, rows, columns)

    def draw(self, inputs: Tensor, rows: Tensor) -> Tensor:
        """Return a training batch of those rows. Of a tiled input it takes one tile at random."""
        if self.tiles:
            inputs, rows = inputs.flatten(0, 1), rows * self.tiles + torch.randint_like(rows, self.tiles)
        return inputs.index_select(0, rows)

    def augment(self, batch: Tensor, augmentation: Augmentation, strength_factor: Tensor | float = 1.0) -> Tensor:
        if self.is_volume:
            return augment_volumes(batch, self.volume_bands, augmentation, strength_factor)
        if self.panels == (1, 1):
            return augment(batch, augmentation, strength_factor)
        # Flips were tested on the whole input, so they are applied to the whole.
        pictures = self.cut_into_panels(augment(batch, Augmentation(augmentation.symmetry)))
        pictures = augment(pictures, replace(augmentation, symmetry="none"), strength_factor)
        return pictures.unflatten(0, (-1, *self.panels)).permute(0, 3, 1, 4, 2, 5).reshape(batch.shape)

    def cut_into_panels(self, batch: Tensor) -> Tensor:
        """Return a batch of each input's panels, row by row."""
        rows, columns = self.panels
        return batch.unflatten(3, (columns, -1)).unflatten(2, (rows, -1)).permute(0, 2, 4, 1, 3, 5).flatten(0, 2)

    def in_views(self, inputs: Tensor, views: Sequence[View]) -> Tensor:
        """Return one batch with each view of each part of each input, in that order."""
        batch = inputs.flatten(0, 1) if self.tiles else inputs
        viewed = [_VIEW_FUNCTIONS[view](batch) for view in views]
        return torch.cat(viewed) if len(viewed) > 1 else viewed[0]
