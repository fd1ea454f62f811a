"""The types that every source of images shares, and the conversion of images to a common size and format."""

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
from typing import Any, Protocol, cast

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from avidity.data.layouts import as_picture, reordered
from avidity.data.no_data import Extremes, Limits, extremes
from avidity.data.scale import Scale
from avidity.errors import AvidityError
from avidity.task import Cell, Geometry, Label, resize
from avidity.task.mosaic import MOSAIC_SIDE, mosaic_lines
from avidity.task.resize import pad, size_within
from avidity.task.volumes import Extent, on_grid, standardised

Pixels = NDArray[Any]
"""A batch of images, with shape (count, height, width, bands)."""

Pace = Callable[[float], None]
"""A callback that is given the estimated seconds of reading that remain. It may raise to stop the reading."""

CHUNK_ELEMENTS = 1 << 22
"""Images are processed in chunks of about this many array elements, to bound memory use."""
_LARGE_IMAGE = 1 << 24
"""An image with at least this many array elements is resized in strips."""
_SECONDS_TO_JUDGE_PACE = 0.3
_ERRORS = (OSError, ValueError, EOFError, csv.Error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error)
"""The exceptions that reading a damaged file can raise."""


@dataclass(frozen=True)
class Canvas:
    """The size, band count and dtype that all images of a run are converted to, and how they are converted."""

    height: int
    width: int
    bands: int
    dtype: str
    """The type in which pixels are stored: uint8, uint16 or float32."""
    is_mosaic: bool = False
    """Whether each image becomes a mosaic of tiles cut at full resolution, instead of being resized."""
    padding: tuple[float, ...] = ()
    """Each band's fill value for padding, which preserves an image's aspect ratio. If empty, images are stretched."""
    no_data: tuple[float, ...] = ()
    """The values that marked missing pixels in many of the training images."""
    limits: Limits = ()
    """The range that each band is clipped to before resizing. It is empty unless there are no-data values."""
    scale: Scale | None = None
    """The range of the training images' pixel values, once they have been read."""
    volume: Extent | None = None
    """For volumes, whose slices are the bands, the proportions of a typical training volume."""
    voxels: Extent | None = None
    """That volume's number of voxels along each axis. With `volume`, it gives the typical spacing."""
    scales_each: bool = False
    """Whether each input is standardised on its own, and each band of a volume too."""
    volume_bands: int = 1
    """The bands of a volume. `bands` counts all slices of the first, then all of the second, and so on."""
    axes: str | None = None
    """The layout of arrays, if it was stated or found for the whole run. Otherwise each array's is guessed."""
    length: int = 0
    """Signals shorter than this are padded to it before resizing, so that they keep their sampling rate."""

    @property
    def geometry(self) -> Geometry:
        return Geometry(
            self.bands, self.height, self.width, is_volume=bool(self.volume), volume_bands=self.volume_bands
        )

    @property
    def depth(self) -> int:
        """The number of a volume's slices."""
        return self.bands // self.volume_bands

    @property
    def input_axes(self) -> str:
        """The layout that the delivered model and its exports take."""
        return self.axes or ("HWC" if not self.volume else "HWD" if self.volume_bands == 1 else "HWDC")

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one input of the canvas's own size, in that layout."""
        sizes = {"H": self.height, "W": self.width, "D": self.depth}
        sizes["C"] = self.volume_bands if self.volume else self.bands
        return tuple(sizes[axis] for axis in as_picture(self.input_axes))

    @property
    def is_signal(self) -> bool:
        """Whether the rows are known to be the channels of a signal, which resizing must not mix."""
        return "L" in self.input_axes

    @property
    def are_bands_stated(self) -> bool:
        return self.axes is not None and set(self.axes) == set("HWC")

    @property
    def noun(self) -> str:
        """What messages call one input."""
        return "volume" if self.volume else "signal" if self.is_signal or self.height == 1 else "image"

    @property
    def shape(self) -> tuple[int, int, int]:
        """The (height, width, bands) of a converted image."""
        return (MOSAIC_SIDE, MOSAIC_SIDE, self.bands) if self.is_mosaic else (self.height, self.width, self.bands)

    @property
    def chunk_size(self) -> int:
        """The number of images in a chunk. It ignores `is_mosaic`, so images and their mosaics can be read in step."""
        return max(1, CHUNK_ELEMENTS // (self.height * self.width * self.bands))

    def inner_size(self, size: Sequence[int]) -> tuple[int, int]:
        """Return the (height, width) that an image of this size is resized to, before any padding."""
        return size_within(size, self.height, self.width) if self.padding else (self.height, self.width)


@dataclass(frozen=True)
class Chunk:
    """A batch of images that have been read and converted to a canvas, and the errors of any that could not be."""

    rows: Sequence[int]
    """The index of each image within its source."""
    images: Tensor
    """The pixels, with shape (rows, bands, height, width): float32, or possibly uint8 in a draft on an 8-bit canvas."""
    checksums: Sequence[int]
    """A checksum of each original image, which no change to a decoder or to the resizing can affect."""
    problems: Mapping[int, str] = field(default_factory=dict)
    """The error message of each row that could not be read and is missing from `rows`."""
    dtypes: Sequence[str] = ()
    """The dtype of each image, which may differ from that of the canvas."""
    extremes: Extremes | None = None
    """The extreme pixel values of each original image, or None if the images and the canvas are 8-bit."""

    def without(self, problems: Mapping[int, str]) -> "Chunk":
        """Return this chunk without the rows in `problems`, which maps each row to the reason for dropping it."""
        if not problems:
            return self
        kept = [index for index, row in enumerate(self.rows) if row not in problems]
        return replace(
            self,
            rows=[self.rows[index] for index in kept],
            images=self.images[kept],
            checksums=[self.checksums[index] for index in kept],
            problems=dict(sorted({**self.problems, **problems}.items())),
            dtypes=[self.dtypes[index] for index in kept],
            extremes=None if self.extremes is None else self.extremes[kept],
        )


class Images(Protocol):
    """A sequence of images, from files or an array, that can be read in chunks."""

    def name(self, row: int) -> str:
        """Return the name by which output and messages refer to the image in this row."""

    def __len__(self) -> int: ...

    def natural_canvas(self, axes: str | None = None) -> Canvas:
        """Return the canvas that suits these images, before any limit on size. `axes` is their layout, if stated."""

    def sample(self) -> "Images":
        """Return a small, evenly spaced subset of the images."""

    def read(self, canvas: Canvas, *, draft: bool = False) -> Iterator[Chunk]:
        """Yield the images in order, converted to `canvas`. `draft` allows decoding JPEGs at reduced size."""


@dataclass(frozen=True)
class LabelledImages:
    """The images and labels of one split of a data set."""

    images: Images
    labels: Sequence[Cell] | Sequence[tuple[Cell, ...]]
    """Each image's label as the user gave it: one cell or, with several `label_columns`, a cell for each."""
    notes: tuple[str, ...] = ()
    """Messages for the user about how the data was interpreted."""
    paths: Sequence[str] = ()
    """Each image's path within the data set, with forward slashes. It is empty if the images have no paths."""
    columns: Mapping[str, Sequence[Label]] = field(default_factory=dict)
    """Per-image metadata, such as a patient number, by column heading."""
    label_columns: tuple[str, ...] = ()
    """The headings of the columns that hold the labels. There are none where folders give the classes."""
    places: Sequence[str] = ()
    """The name of each image's row in a table, such as "Line 3 of labels.csv"."""

    def cells(self) -> list[Sequence[Cell]]:
        """Return the labels column by column."""
        return (
            list(zip(*self.labels, strict=True)) if len(self.label_columns) > 1 else [cast(Sequence[Cell], self.labels)]
        )

    def place(self, row: int) -> str:
        """Return how a message refers to the label in that row."""
        return self.places[row] if self.places else self.images.name(row)


class Pacer:
    """Estimates the seconds of reading that remain, and reports them to a Pace callback."""

    def __init__(self, pace: Pace, total: float) -> None:
        self._pace, self._total, self._started = pace, total, time.monotonic()

    def reached(self, done: float) -> None:
        """Note that `done` of the total is finished, and report an estimate if enough time has passed to make one."""
        if done and (elapsed := time.monotonic() - self._started) > _SECONDS_TO_JUDGE_PACE:
            self._pace(elapsed / done * (self._total - done))


def checksum(content: bytes) -> int:
    """Return a 48-bit checksum of `content`, which is small enough for a JSON number to hold exactly."""
    return int.from_bytes(hashlib.sha256(content).digest()[:6])


def unhurried(seconds: float) -> None:
    """Ignore an estimate of the remaining reading time. This is the Pace callback for reading with no time limit."""


@contextmanager
def reading(path: Path, cure: str) -> Iterator[None]:
    """Turn errors from reading the file at `path` into an AvidityError. `cure` is the advice for a damaged file."""
    try:
        yield
    except MemoryError:
        raise AvidityError(f"{path} does not fit in memory. Save the images smaller, or as class folders.") from None
    except _ERRORS as error:
        raise AvidityError(f"Cannot read {path} ({' '.join(str(error).split())}). {cure}") from None


def as_floats(values: NDArray[Any]) -> Tensor:
    with np.errstate(over="ignore"):  # The lowest float64 is a common no-data value.
        return torch.from_numpy(np.array(values, dtype=np.float32, order="C"))


def as_tensor(pixels: Pixels) -> Tensor:
    """Copy (count, height, width, bands) pixels to a float32 tensor of shape (count, bands, height, width)."""
    return as_floats(pixels).permute(0, 3, 1, 2)


def clipped(images: Tensor, canvas: Canvas) -> Tensor:
    """Clip no-data values to the canvas's limits. This must come before resizing, which would smear them."""
    if not canvas.limits:
        return images
    low, high = (images.new_tensor(ends).view(-1, 1, 1) for ends in zip(*canvas.limits, strict=True))
    return images.maximum(low).minimum(high)


def to_canvas(pixels: Pixels, canvas: Canvas) -> Tensor:
    """Convert images to the canvas: resize them or cut them into tiles, and convert between grey and colour.

    Band counts other than 1 and 3 must already match the canvas.
    """
    if canvas.is_mosaic:
        rows, columns = (mosaic_lines(side).numpy() for side in pixels.shape[1:3])
        return with_bands(clipped(as_tensor(pixels.take(rows, 1).take(columns, 2)), canvas), canvas.bands)
    height, width = canvas.inner_size(pixels.shape[1:3])
    return resized_to_canvas(_narrowed(pixels, width, canvas), height, width, canvas)


def resized_to_canvas(images: Tensor, height: int, width: int, canvas: Canvas) -> Tensor:
    """Finish converting clipped images of (count, bands, height, width), given their inner size on the canvas."""
    if canvas.length:
        # Zeros mean "nothing" in counts and one-hot codes. For other signals each channel's mean is the neutral value.
        level = images.mean(3, keepdim=True) * (images.amin((1, 2, 3), keepdim=True) != 0)
        missing = cast(int, torch.sym_max(0, canvas.length - images.shape[3]))
        images = F.pad(images - level, (0, missing)) + level
    images = with_bands(resize(images, height, width), canvas.bands)
    return with_margins(standardised(images) if canvas.scales_each else images, canvas)


def volumes_to_canvas(volumes: Tensor, extent: Extent | None, canvas: Canvas) -> Tensor:
    """Convert volumes of (count, bands, depth, height, width) to the canvas, which joins their bands and slices.

    With no `extent`, their spacing is that of a typical training volume.
    """
    assert canvas.volume and canvas.voxels
    sizes, typical = (extent, canvas.volume) if extent else (volumes.shape[2:], canvas.voxels)
    if canvas.limits:
        # All slices of a band have the same limits.
        low, high = volumes.new_tensor(canvas.limits[:: canvas.depth]).T[..., None, None, None]
        volumes = volumes.maximum(low).minimum(high)
    bands = on_grid(volumes.flatten(0, 1), sizes, (canvas.depth, canvas.height, canvas.width), typical)
    bands = standardised(bands) if canvas.scales_each else bands
    return bands.reshape(-1, canvas.bands, canvas.height, canvas.width)


def volume_extremes(volumes: NDArray[Any], canvas: Canvas, *, draft: bool) -> Extremes:
    """Return the extreme values of volumes of (count, bands, depth, height, width), for each of the canvas's bands."""
    # Slices come and go with resizing, so they share the extremes of their whole band.
    flat = reordered(volumes, "CDHW", "HWDC").reshape(len(volumes), volumes.shape[3], -1, volumes.shape[1])
    return extremes(flat, draft=draft).repeat(canvas.depth, 1)


def misfit(bands: int, canvas: Canvas) -> str | None:
    """Return why a volume with this many bands, or a signal with this many channels, does not suit the canvas."""
    if canvas.volume and bands != canvas.volume_bands:
        return f"has {bands} band(s), but the training volumes have {canvas.volume_bands}"
    if canvas.is_signal and bands != canvas.height:
        return f"has {bands} channel(s), but the training signals have {canvas.height}"
    return None


def with_margins(images: Tensor, canvas: Canvas) -> Tensor:
    """Pad images to the canvas's size, if it uses padding. They must already have its bands and its inner size."""
    return pad(images, canvas.height, canvas.width, canvas.padding) if canvas.padding else images


def with_bands(images: Tensor, bands: int) -> Tensor:
    """Convert images of shape (count, bands, height, width) from grey to RGB or back, to have `bands` bands."""
    if (images.shape[1], bands) == (3, 1):
        # ITU-R BT.601, as a difference from green so that a grey image keeps its exact values.
        red, green, blue = images.split(1, dim=1)
        return green + 0.299 * (red - green) + 0.114 * (blue - green)
    return images.expand(-1, bands, -1, -1)


def _narrowed(pixels: Pixels, width: int, canvas: Canvas) -> Tensor:
    """Return the images as a clipped float tensor, with huge images already resized to `width`.

    Resizing handles the width first, so a huge image can be done in strips and is never held whole as floats.
    """
    if pixels[0].size < _LARGE_IMAGE or canvas.length:
        return clipped(as_tensor(pixels), canvas)
    strips = np.array_split(pixels, min(pixels[0].size // CHUNK_ELEMENTS, pixels.shape[1]), axis=1)
    return torch.cat([resize(clipped(as_tensor(strip), canvas), strip.shape[1], width) for strip in strips], 2)


def bands_convert(bands: int, canvas: Canvas) -> bool:
    """Return whether images with this many bands can be converted to the canvas's number of bands."""
    return bands == canvas.bands or {bands, canvas.bands} == {1, 3}
