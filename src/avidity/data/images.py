"""What every source of images offers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from avidity.data.resize import resize
from avidity.errors import AvidityError

Label = int | str
Pixels = NDArray[Any]
"""Images of (count, height, width, bands)."""

Pace = Callable[[float], None]
"""Told how many more seconds reading is expected to take. It may raise to end it."""

CHUNK_ELEMENTS = 1 << 22
"""Images are handled in chunks of about this many numbers, to bound memory."""


@dataclass(frozen=True)
class Canvas:
    """The common form that all images of a run are brought to."""

    height: int
    width: int
    bands: int
    dtype: str
    """uint8, uint16 or float32."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.bands

    @property
    def chunk_size(self) -> int:
        return max(1, CHUNK_ELEMENTS // (self.height * self.width * self.bands))


class Images(Protocol):
    @property
    def names(self) -> Sequence[str]:
        """What to call each image in output and messages."""

    def __len__(self) -> int: ...

    def natural_canvas(self) -> Canvas:
        """The form that suits these images, before any limit on size."""

    def read(self, canvas: Canvas, *, draft: bool = False) -> Iterator[Tensor]:
        """Chunks of float32 (count, bands, height, width). `draft` allows decoding JPEGs at reduced size."""


@dataclass(frozen=True)
class LabelledImages:
    images: Images
    labels: Sequence[Label]
    notes: tuple[str, ...] = ()


def as_tensor(pixels: Pixels) -> Tensor:
    """A float32 copy of (count, bands, height, width)."""
    return torch.from_numpy(np.array(pixels, dtype=np.float32, order="C")).permute(0, 3, 1, 2)


def to_canvas(pixels: Pixels, canvas: Canvas) -> Tensor:
    """Resizes, and converts between grey and colour. Other band counts must match already."""
    images = resize(as_tensor(pixels), canvas.height, canvas.width)
    if (images.shape[1], canvas.bands) == (3, 1):
        # ITU-R BT.601, as a difference from green so that a grey image keeps its exact values.
        red, green, blue = images.split(1, dim=1)
        return green + 0.299 * (red - green) + 0.114 * (blue - green)
    return images.expand(-1, canvas.bands, -1, -1)


def check_scale(origin: str, peak: float, training_peak: float, *, may_be_dark: bool) -> None:
    """Refuses 0..1 where training had 0..255 and the like, to which a network would answer nonsense."""
    too_dark = 0 < peak < training_peak / 50 and not may_be_dark
    if too_dark or peak > 10 * training_peak > 0:
        raise AvidityError(
            f"The values in {origin} reach {peak:.4g}, but those of the training images reach {training_peak:.4g}. "
            "Scale them as the training images were, and give them as an array."
        )


def bands_convert(bands: int, canvas: Canvas) -> bool:
    return bands == canvas.bands or {bands, canvas.bands} == {1, 3}
