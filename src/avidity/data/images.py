"""What every source of images offers."""

import csv
import hashlib
import lzma
import tarfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from avidity.data.no_data import Extremes, Limits
from avidity.data.scale import Scale
from avidity.errors import AvidityError
from avidity.task import Geometry, Label, resize
from avidity.task.mosaic import MOSAIC_SIDE, mosaic_lines
from avidity.task.resize import pad, size_within

Pixels = NDArray[Any]
"""Images of (count, height, width, bands)."""

Pace = Callable[[float], None]
"""Told how many more seconds reading is expected to take. It may raise to end it."""

CHUNK_ELEMENTS = 1 << 22
"""Images are handled in chunks of about this many numbers, to bound memory."""
_LARGE_IMAGE = 1 << 24
_SECONDS_TO_JUDGE_PACE = 0.3
_DAMAGE = (OSError, ValueError, EOFError, csv.Error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Canvas:
    """The common form that all images of a run are brought to."""

    height: int
    width: int
    bands: int
    dtype: str
    """uint8, uint16 or float32."""
    is_mosaic: bool = False
    """Whether the images are cut into tiles in place of being resized."""
    padding: tuple[float, ...] = ()
    """Each band's value in the margins of an image that keeps its proportions. Without it images are stretched."""
    no_data: tuple[float, ...] = ()
    """The values that marked missing pixels in many of the training images."""
    limits: Limits = ()
    """What images are clipped to before they are resized, if there are such values."""
    scale: Scale | None = None
    """Of the training images, once they have been read."""

    @property
    def geometry(self) -> Geometry:
        return Geometry(self.bands, self.height, self.width)

    @property
    def shape(self) -> tuple[int, int, int]:
        return (MOSAIC_SIDE, MOSAIC_SIDE, self.bands) if self.is_mosaic else (self.height, self.width, self.bands)

    @property
    def chunk_size(self) -> int:
        """The same for a mosaic, so that the two can be read in step."""
        return max(1, CHUNK_ELEMENTS // (self.height * self.width * self.bands))

    def inner_size(self, size: Sequence[int]) -> tuple[int, int]:
        """The height and width that an image of this size is resized to."""
        return size_within(size, self.height, self.width) if self.padding else (self.height, self.width)


@dataclass(frozen=True)
class Chunk:
    rows: Sequence[int]
    images: Tensor
    """(rows, bands, height, width) in float32 or, for a draft of an 8-bit canvas, perhaps in uint8."""
    checksums: Sequence[int]
    """Of each image as it was given, which no change to a decoder or the resize affects."""
    problems: Mapping[int, str] = field(default_factory=dict)
    """Why each of the rows that are missing could not be read."""
    dtypes: Sequence[str] = ()
    """Each image's own type."""
    extremes: Extremes | None = None
    """Of each image as it was given, unless it and the canvas have 8 bits."""

    def without(self, problems: Mapping[int, str]) -> "Chunk":
        """Leaves out these rows, for these reasons."""
        if not problems:
            return self
        kept = [place for place, row in enumerate(self.rows) if row not in problems]
        return replace(
            self,
            rows=[self.rows[place] for place in kept],
            images=self.images[kept],
            checksums=[self.checksums[place] for place in kept],
            problems=dict(sorted({**self.problems, **problems}.items())),
            dtypes=[self.dtypes[place] for place in kept],
            extremes=None if self.extremes is None else self.extremes[kept],
        )


class Images(Protocol):
    def name(self, row: int) -> str:
        """What to call an image in output and messages."""

    def __len__(self) -> int: ...

    def natural_canvas(self) -> Canvas:
        """The form that suits these images, before any limit on size."""

    def sample(self) -> "Images":
        """A few, spread evenly."""

    def read(self, canvas: Canvas, *, draft: bool = False) -> Iterator[Chunk]:
        """In order. `draft` allows decoding JPEGs at reduced size."""


@dataclass(frozen=True)
class LabelledImages:
    images: Images
    labels: Sequence[Label]
    notes: tuple[str, ...] = ()
    paths: Sequence[str] = ()
    """Within the data set, with forward slashes."""
    columns: Mapping[str, Sequence[Label]] = field(default_factory=dict)


class Pacer:
    """Tells a Pace how long the rest will take, once there is something to judge by."""

    def __init__(self, pace: Pace, total: float) -> None:
        self._pace, self._total, self._started = pace, total, time.monotonic()

    def reached(self, done: float) -> None:
        if done and (elapsed := time.monotonic() - self._started) > _SECONDS_TO_JUDGE_PACE:
            self._pace(elapsed / done * (self._total - done))


def checksum(content: bytes) -> int:
    """Of 48 bits, which JSON holds exactly."""
    return int.from_bytes(hashlib.sha256(content).digest()[:6])


def unhurried(seconds: float) -> None:
    pass


@contextmanager
def reading(path: Path, cure: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise AvidityError(f"{path} does not fit in memory. Save the images smaller, or as class folders.") from None
    except _DAMAGE as error:
        raise AvidityError(f"Cannot read {path} ({' '.join(str(error).split())}). {cure}") from None


def as_tensor(pixels: Pixels) -> Tensor:
    """A float32 copy of (count, bands, height, width)."""
    with np.errstate(over="ignore"):  # The lowest float64 is a common no-data value.
        return torch.from_numpy(np.array(pixels, dtype=np.float32, order="C")).permute(0, 3, 1, 2)


def clipped(images: Tensor, canvas: Canvas) -> Tensor:
    """Brings no-data values close to the data. It comes before the resize, which would smear them."""
    if not canvas.limits:
        return images
    low, high = (images.new_tensor(ends).view(-1, 1, 1) for ends in zip(*canvas.limits, strict=True))
    return images.maximum(low).minimum(high)


def to_canvas(pixels: Pixels, canvas: Canvas) -> Tensor:
    """Resizes or cuts, and converts between grey and colour. Other band counts must match already."""
    if canvas.is_mosaic:
        rows, columns = (mosaic_lines(side).numpy() for side in pixels.shape[1:3])
        return with_bands(clipped(as_tensor(pixels.take(rows, 1).take(columns, 2)), canvas), canvas.bands)
    height, width = canvas.inner_size(pixels.shape[1:3])
    return with_margins(with_bands(resize(_narrowed(pixels, width, canvas), height, width), canvas.bands), canvas)


def with_margins(images: Tensor, canvas: Canvas) -> Tensor:
    """Takes images that have the canvas's bands and its inner size."""
    return pad(images, canvas.height, canvas.width, canvas.padding) if canvas.padding else images


def with_bands(images: Tensor, bands: int) -> Tensor:
    if (images.shape[1], bands) == (3, 1):
        # ITU-R BT.601, as a difference from green so that a grey image keeps its exact values.
        red, green, blue = images.split(1, dim=1)
        return green + 0.299 * (red - green) + 0.114 * (blue - green)
    return images.expand(-1, bands, -1, -1)


def _narrowed(pixels: Pixels, width: int, canvas: Canvas) -> Tensor:
    """The resize works along rows first, so a huge image can go in strips and never be held whole in floats."""
    if pixels[0].size < _LARGE_IMAGE:
        return clipped(as_tensor(pixels), canvas)
    strips = np.array_split(pixels, min(pixels[0].size // CHUNK_ELEMENTS, pixels.shape[1]), axis=1)
    return torch.cat([resize(clipped(as_tensor(strip), canvas), strip.shape[1], width) for strip in strips], 2)


def bands_convert(bands: int, canvas: Canvas) -> bool:
    return bands == canvas.bands or {bands, canvas.bands} == {1, 3}
