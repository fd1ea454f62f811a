"""One pass over all training and validation images, which decodes them into a memory-mapped file."""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from avidity.data.arrays import ArrayImages, checksums
from avidity.data.images import Canvas, Chunk, Images, Pace, Pacer, Pixels
from avidity.data.no_data import Extremes, extremes
from avidity.data.scratch import Spool
from avidity.data.skipping import Skipped
from avidity.errors import AvidityError

STATISTICS_ELEMENTS = 1 << 22
"""Pixel statistics are computed on a sample of about this many array elements."""


class Reading(NamedTuple):
    """The result of one pass over all the images."""

    pixels: Pixels
    is_grey: bool
    rows: NDArray[np.int64]
    problems: list[str]
    checksums: list[int]
    digests: list[bytes]
    """The SHA-256 of each image's stored pixels, by which identical images are found."""
    extremes: Extremes | None
    """Each image's extreme values, or None for 8-bit images, in which no value can lie far from the others."""


def read_all(parts: Sequence[Images], canvas: Canvas, pace: Pace, left_out: Mapping[int, str]) -> Reading:
    """Decode all splits into one temporary file.

    `left_out` maps the images to skip, by their index in the concatenated splits, to the reason for skipping them.
    """
    total = sum(map(len, parts))
    spool = spool_for(total, canvas)
    skipped, pacer = Skipped(total), Pacer(pace, total)
    first_row, grey = 0, canvas.bands == 3 and not canvas.volume
    rows: list[int] = []
    digests: list[bytes] = []
    sources: list[int] = []
    ends: list[Extremes] = []
    for part in parts:
        own_left_out = {row - first_row: why for row, why in left_out.items() if 0 <= row - first_row < len(part)}
        for own_rows, chunk, own_checksums, found in _chunks(part, canvas, skipped, own_left_out):
            grey = grey and all(np.array_equal(chunk[..., 0], chunk[..., band]) for band in (1, 2))
            stored = np.ascontiguousarray(chunk, canvas.dtype)
            spool.add(stored.ravel().data)
            digests += (hashlib.sha256(image.data).digest() for image in stored)
            rows += (first_row + row for row in own_rows)
            sources += own_checksums
            if found is not None:
                ends.append(_with_bands(found, canvas))
            pacer.reached(len(rows))
        first_row += len(part)
    pixels = spool.as_array((len(rows), *canvas.shape), canvas.dtype)
    # Outliers were read without error, so they do not count towards the limit on unreadable images.
    problems = [*skipped.problems, *left_out.values()]
    return Reading(pixels, grey, np.array(rows), problems, sources, digests, np.concatenate(ends) if ends else None)


def exact_extremes(parts: Sequence[Images], canvas: Canvas, pace: Pace) -> Extremes:
    """Read all images again, without draft mode's sampling, and return their extreme values."""
    found, pacer, done = [], Pacer(pace, sum(map(len, parts))), 0
    for chunk in (chunk for part in parts for chunk in part.read(canvas)):
        if chunk.extremes is not None:
            found.append(_with_bands(chunk.extremes, canvas))
        pacer.reached(done := done + len(chunk.rows))
    return np.concatenate(found)


def _with_bands(found: Extremes, canvas: Canvas) -> Extremes:
    """Trim or broadcast extreme values to the canvas's number of bands."""
    return np.broadcast_to(found[:, : canvas.bands], (len(found), canvas.bands, 4))


def spool_for(count: int, canvas: Canvas) -> Spool:
    return Spool(count * math.prod(canvas.shape) * np.dtype(canvas.dtype).itemsize)


def as_stored(chunk: Chunk, canvas: Canvas) -> Pixels:
    """Return a chunk's images as the store holds them: channels last, and rounded to the canvas's dtype."""
    pixels = chunk.images.permute(0, 2, 3, 1).numpy()
    needs_rounding = canvas.dtype != "float32" and chunk.images.is_floating_point()
    return np.ascontiguousarray(np.rint(pixels) if needs_rounding else pixels, canvas.dtype)


def _chunks(
    part: Images, canvas: Canvas, skipped: Skipped, left_out: Mapping[int, str]
) -> Iterator[tuple[Sequence[int], Pixels, Sequence[int], Extremes | None]]:
    """Yield the rows, pixels, checksums and extreme values of each chunk of a split, skipping rows in `left_out`."""
    may_be_copied = canvas.dtype != "float32" and not left_out
    if may_be_copied and isinstance(part, ArrayImages) and part.natural_canvas(canvas.axes) == canvas:
        # There is nothing to convert.
        for start in range(0, len(part), canvas.chunk_size):
            rows = slice(start, start + canvas.chunk_size)
            pixels = part.pixels(canvas.axes)[rows]
            ranges = None if canvas.dtype == "uint8" else extremes(pixels, draft=True)
            yield range(len(part))[rows], pixels, checksums(pixels), ranges
        return
    for whole in part.read(canvas, draft=True):
        if whole.problems and isinstance(part, ArrayImages):
            raise AvidityError(next(iter(whole.problems.values())))
        skipped.add(whole.problems)
        chunk = whole.without({row: left_out[row] for row in whole.rows if row in left_out})
        yield chunk.rows, as_stored(chunk, canvas), chunk.checksums, chunk.extremes
