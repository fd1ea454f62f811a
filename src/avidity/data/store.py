"""The training images, decoded once into a memory-mapped file."""

import hashlib
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from avidity.data.arrays import ArrayImages, checksums
from avidity.data.images import Canvas, Chunk, Images, LabelledImages, Pace, Pacer, Pixels, check_scale
from avidity.data.mosaic import TILE_SIDE
from avidity.data.proportions import padded, reason_to_pad
from avidity.data.scratch import Spool
from avidity.data.skipping import Skipped
from avidity.errors import AvidityError
from avidity.settings import DataSettings

SCRATCH_SIDE = 128
"""The most that a network from scratch makes use of."""

_STATISTICS_ELEMENTS = 1 << 22
_FEW_LEVELS, _TIMED_IMAGES = 64, 6
_SHRINKAGE_THAT_LOSES_DETAIL = 1.5


@dataclass(frozen=True)
class PixelFormat:
    """What a model must know of its training images in order to read new ones."""

    canvas: Canvas
    mean: tuple[float, ...]
    std: tuple[float, ...]
    peak: float


@dataclass(frozen=True)
class ImageStore:
    pixels: Pixels
    format: PixelFormat
    duplicate_groups: NDArray[np.int64]
    """A number for each image, which only identical images share."""
    rows: NDArray[np.int64]
    """Each image's place among all that were given."""
    problems: Sequence[str]
    """Why the others could not be read."""
    checksums: Sequence[int]
    large_originals: Sequence[Images] = ()
    """The parts as they were given, if the canvas is much smaller than their images."""
    notes: Sequence[str] = ()
    """What `fit` should tell the user about how the pixels were read."""

    @cached_property
    def mosaics(self) -> Pixels:
        """The images' tiles. They take a second reading, which most fits do without."""
        canvas, kept = replace(self.format.canvas, is_mosaic=True), set(self.checksums)
        spool, found = _spool_for(len(self.pixels), canvas), []
        for chunk in (chunk for part in self.large_originals for chunk in part.read(canvas)):
            for image, checksum in zip(_stored(chunk, canvas), chunk.checksums, strict=True):
                if checksum in kept:
                    spool.add(image.ravel().data)
                    found.append(checksum)
        if found != list(self.checksums):
            raise AvidityError("Some images changed while they were in use. Put them back, then resume the run.")
        return spool.as_array((len(found), *canvas.shape), canvas.dtype)

    def seconds_to_read_mosaics(self) -> float:
        """About, from the first few."""
        started, count = time.monotonic(), 0
        for chunk in self.large_originals[0].read(replace(self.format.canvas, is_mosaic=True)):
            if (count := count + len(chunk.rows)) >= _TIMED_IMAGES:
                break
        return (time.monotonic() - started) * len(self.pixels) / max(count, 1)


def build_store(labelled: Sequence[LabelledImages], max_side: int, settings: DataSettings, pace: Pace) -> ImageStore:
    """Brings the parts, end to end, to the first one's canvas. `max_side` bounds the sides' geometric mean."""
    parts = [part.images for part in labelled]
    natural = parts[0].natural_canvas()
    canvas = _common_canvas(parts, natural, max_side)
    notes = []
    if reason := settings.resize == "auto" and reason_to_pad(labelled[0]):
        notes.append(f"The images' proportions {reason}, so they are kept: images are padded, not stretched.")
    if reason or settings.resize == "pad":
        canvas = padded(canvas, labelled[0])
    total = sum(map(len, parts))
    spool = _spool_for(total, canvas)
    skipped, pacer = Skipped(total), Pacer(pace, total)
    first_row, grey = 0, canvas.bands == 3
    rows: list[int] = []
    digests: list[bytes] = []
    sources: list[int] = []
    for part in parts:
        for own_rows, chunk, own_checksums in _chunks(part, canvas, skipped):
            grey = (
                grey and np.array_equal(chunk[..., 0], chunk[..., 1]) and np.array_equal(chunk[..., 0], chunk[..., 2])
            )
            stored = np.ascontiguousarray(chunk, canvas.dtype)
            spool.add(stored.ravel().data)
            digests += (hashlib.sha256(image.data).digest() for image in stored)
            rows += (first_row + row for row in own_rows)
            sources += own_checksums
            pacer.reached(len(rows))
        first_row += len(part)
    pixels = spool.as_array((len(rows), *canvas.shape), canvas.dtype)
    if grey:
        pixels, canvas = pixels[..., :1], replace(canvas, bands=1, padding=canvas.padding[:1])
    numbers: dict[bytes, int] = {}
    groups = np.array([numbers.setdefault(digest, len(numbers)) for digest in digests])
    shrinkage = (natural.height * natural.width) ** 0.5 / min(max_side, SCRATCH_SIDE)
    is_large = shrinkage >= _SHRINKAGE_THAT_LOSES_DETAIL and min(natural.height, natural.width) >= TILE_SIDE
    described = _describe(pixels, canvas)
    originals = parts if is_large else ()
    return ImageStore(pixels, described, groups, np.array(rows), skipped.problems, sources, originals, notes)


def _spool_for(count: int, canvas: Canvas) -> Spool:
    return Spool(count * math.prod(canvas.shape) * np.dtype(canvas.dtype).itemsize)


def _stored(chunk: Chunk, canvas: Canvas) -> Pixels:
    pixels = chunk.images.permute(0, 2, 3, 1).numpy()
    needs_rounding = canvas.dtype != "float32" and chunk.images.is_floating_point()
    return np.ascontiguousarray(np.rint(pixels) if needs_rounding else pixels, canvas.dtype)


def _chunks(part: Images, canvas: Canvas, skipped: Skipped) -> Iterator[tuple[Sequence[int], Pixels, Sequence[int]]]:
    if canvas.dtype != "float32" and isinstance(part, ArrayImages) and part.natural_canvas() == canvas:
        # There is nothing to convert or check.
        for start in range(0, len(part), canvas.chunk_size):
            rows = slice(start, start + canvas.chunk_size)
            yield range(len(part))[rows], part.pixels[rows], checksums(part.pixels[rows])
        return
    for chunk in part.read(canvas, draft=True):
        skipped.add(chunk.problems)
        yield chunk.rows, _stored(chunk, canvas), chunk.checksums


def _common_canvas(parts: Sequence[Images], canvas: Canvas, max_side: int) -> Canvas:
    first = parts[0]
    for part in parts[1:]:
        if isinstance(first, ArrayImages) and isinstance(part, ArrayImages):
            check_scale(part.origin, part.peak(), first.peak(), may_be_dark=False)
            if part.natural_canvas().dtype != canvas.dtype:
                canvas = replace(canvas, dtype="float32")
    scale = min(1.0, max_side / (canvas.height * canvas.width) ** 0.5)
    if scale < 1 and isinstance(first, ArrayImages) and first.peak() < _FEW_LEVELS:
        # Rounding a shrunken mask of zeros and ones would erase its thin lines.
        canvas = replace(canvas, dtype="float32")
    return replace(canvas, height=max(1, round(canvas.height * scale)), width=max(1, round(canvas.width * scale)))


def _describe(pixels: Pixels, canvas: Canvas) -> PixelFormat:
    sample = pixels[:: 1 + pixels.size // _STATISTICS_ELEMENTS].reshape(-1, canvas.bands).T.astype(float, order="C")
    std = sample.std(1)
    return PixelFormat(
        canvas, tuple(sample.mean(1).tolist()), tuple(np.where(std > 0, std, 1).tolist()), float(np.abs(sample).max())
    )
