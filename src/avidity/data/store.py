"""Decodes the training and validation images once, into a memory-mapped file."""

import hashlib
import math
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from avidity.data.arrays import ArrayImages, checksums
from avidity.data.images import Canvas, Chunk, Images, LabelledImages, Pace, Pacer, Pixels
from avidity.data.no_data import Extremes, Findings, extremes, find_no_data
from avidity.data.proportions import padded, reason_to_pad
from avidity.data.scale import Scale, Values
from avidity.data.scratch import Spool
from avidity.data.signals import SIGNAL_SIDE, are_signals, shortened
from avidity.data.skipping import Skipped
from avidity.data.volume_store import VOLUME_SIDE, differ_in_scale, each_standardised, within
from avidity.errors import AvidityError, some
from avidity.settings import DataSettings
from avidity.task import AxisStatistics, Geometry
from avidity.task.mosaic import TILE_SIDE

SCRATCH_SIDE = 128
"""The largest image side, in pixels, that a network trained from scratch makes use of."""

_STATISTICS_ELEMENTS = 1 << 22
"""Pixel statistics are computed on a sample of about this many array elements."""
_FEW_LEVELS, _TIMED_IMAGES = 64, 6
"""The peak value below which shrunken arrays are stored as floats, and the number of images timed for mosaics."""
_SHRINKAGE_THAT_LOSES_DETAIL = 1.5
"""Images whose sides shrink by at least this factor can also be read as mosaics of full-resolution tiles."""


@dataclass(frozen=True)
class PixelFormat:
    """What a model must know about its training images in order to read and normalise new ones."""

    canvas: Canvas
    mean: tuple[float, ...]
    std: tuple[float, ...]
    peak: float
    """The largest absolute pixel value in a sample of the training images."""


@dataclass(frozen=True)
class ImageStore:
    """The decoded training and validation images of a fit, and what was learned while reading them."""

    pixels: Pixels
    format: PixelFormat
    duplicate_groups: NDArray[np.int64]
    """A group number for each image, which only identical images share."""
    rows: NDArray[np.int64]
    """Each stored image's index among all the images that were given, including those that were left out."""
    problems: Sequence[str]
    """The error message of each image that was left out."""
    checksums: Sequence[int]
    large_originals: Sequence[Images] = ()
    """The original images of each split if they are much larger than the canvas, and otherwise empty."""
    notes: Sequence[str] = ()
    """What `fit` should tell the user about how the pixels were read."""

    @cached_property
    def mosaics(self) -> Pixels:
        """Each image's mosaic of full-resolution tiles. It needs the originals read again, which most fits avoid."""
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

    @cached_property
    def statistics(self) -> AxisStatistics:
        return AxisStatistics.of(self.pixels)

    def normalisation(self, geometry: Geometry) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """Return the means and the standard deviations by which inputs of that geometry are normalised."""
        mean, std = np.array(self.format.mean), np.array(self.format.std)
        if geometry.is_volume:
            mean, std = np.full_like(mean, mean.mean()), np.full_like(std, (np.square(std).mean() + mean.var()) ** 0.5)
        elif geometry.scaled_lines:
            sample = self.pixels[:: 1 + self.pixels.size // _STATISTICS_ELEMENTS].astype(float)
            others = 0, 2 if geometry.scaled_lines == "rows" else 1
            mean, std = sample.mean(others).T.ravel(), sample.std(others).T.ravel()
            std = np.where(std > 1e-6 * np.abs(mean), std, std.max() or 1.0)
        return tuple(mean.tolist()), tuple(std.tolist())

    def seconds_to_read_mosaics(self) -> float:
        """Estimate the seconds that reading every image's mosaic would take, by timing the first few."""
        started, count = time.monotonic(), 0
        for chunk in self.large_originals[0].read(replace(self.format.canvas, is_mosaic=True)):
            if (count := count + len(chunk.rows)) >= _TIMED_IMAGES:
                break
        return (time.monotonic() - started) * len(self.pixels) / max(count, 1)


def build_store(labelled: Sequence[LabelledImages], max_side: int, settings: DataSettings, pace: Pace) -> ImageStore:
    """Decode the splits in `labelled`, one after another, into one store on a canvas that suits the first split.

    `max_side` limits the geometric mean of the canvas's height and width, in pixels.
    """
    parts = [part.images for part in labelled]
    natural = parts[0].natural_canvas()
    notes = []
    if settings.resize == "auto" and are_signals(parts[0], natural):
        canvas = shortened(_common_canvas(parts, natural, sys.maxsize), settings.max_side or SIGNAL_SIDE)
        if canvas.shape != natural.shape:
            shapes = f"from {natural.geometry} to {canvas.geometry}"
            notes.append(f"The signals are resampled {shapes} values. To keep more detail, raise data.max_side.")
    elif natural.volume:
        canvas = within(natural, settings.max_side or VOLUME_SIDE)
        notes.append(f"The files hold volumes, which are fitted onto a grid of {canvas.geometry} voxels.")
    else:
        canvas = _common_canvas(parts, natural, max_side)
        if reason := settings.resize == "auto" and reason_to_pad(labelled[0]):
            notes.append(f"The images' proportions {reason}, so they are kept: images are padded, not stretched.")
        if reason or settings.resize == "pad":
            canvas = padded(canvas, labelled[0])
    # A scan that is far brighter than the others is no fault, since scans may have no common scale.
    read, no_data_in = _read(parts, canvas, pace, {}), partial(find_no_data, may_leave_out=not canvas.volume)
    if settings.check_values and read.extremes is not None and no_data_in(read.extremes, canvas.dtype):
        # Clean data is read once. If no-data values are suspected, one more pass finds the exact extremes and, if they
        # confirm it, another stores the corrected images.
        read = read._replace(extremes=(found := _exact_extremes(parts, canvas, pace)))
        if findings := no_data_in(found, canvas.dtype):
            names = np.array([part.name(row) for part in parts for row in range(len(part))])[read.rows]
            notes += _notes_on_no_data(findings, names)
            canvas = _with_no_data_limits(canvas, findings)
            read = _read(parts, canvas, pace, _outliers(findings, found, read.rows, names))
    pixels = read.pixels
    if read.is_grey:
        pixels = pixels[..., :1]
        canvas = replace(canvas, bands=1, padding=canvas.padding[:1], limits=canvas.limits[:1])
    if canvas.volume and read.extremes is not None and differ_in_scale(read.extremes, canvas):
        notes.append("The volumes' values have no common scale, so each volume is scaled on its own.")
        canvas, pixels = replace(canvas, scales_each=True), each_standardised(pixels, canvas)
    elif settings.check_values:
        canvas = replace(canvas, scale=_scale(read, canvas, parts))
    numbers: dict[bytes, int] = {}
    groups = np.array([numbers.setdefault(digest, len(numbers)) for digest in read.digests])
    shrinkage = (natural.height * natural.width) ** 0.5 / min(max_side, SCRATCH_SIDE)
    is_large = shrinkage >= _SHRINKAGE_THAT_LOSES_DETAIL and min(natural.height, natural.width) >= TILE_SIDE
    described, originals = _pixel_format(pixels, canvas), parts if is_large and not canvas.volume else ()
    return ImageStore(pixels, described, groups, read.rows, read.problems, read.checksums, originals, notes)


class _Reading(NamedTuple):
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


def _read(parts: Sequence[Images], canvas: Canvas, pace: Pace, left_out: Mapping[int, str]) -> _Reading:
    """Decode all splits into one temporary file.

    `left_out` maps the images to skip, by their index in the concatenated splits, to the reason for skipping them.
    """
    total = sum(map(len, parts))
    spool = _spool_for(total, canvas)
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
    return _Reading(pixels, grey, np.array(rows), problems, sources, digests, np.concatenate(ends) if ends else None)


def _exact_extremes(parts: Sequence[Images], canvas: Canvas, pace: Pace) -> Extremes:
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


def _outliers(findings: Findings, found: Extremes, rows: NDArray[np.int64], names: NDArray[np.str_]) -> dict[int, str]:
    """Return the error message for each outlier image, by its index among all images."""
    others = found[~findings.strays & ~findings.marked]
    span = f" ({others.min():.4g} to {others.max():.4g})" if len(others) else ""
    return {
        int(rows[index]): f"{names[index]} has values from {found[index].min():g} to {found[index].max():g}, far "
        f"outside the other images'{span}. Replace its no-data pixels, or scale it as the others are."
        for index in np.flatnonzero(findings.strays)
    }


def _notes_on_no_data(findings: Findings, names: NDArray[np.str_]) -> list[str]:
    if not findings.marks:
        return []
    return [
        f"{findings.marked.sum():,} images have no-data pixels ({some([f'{mark:g}' for mark in findings.marks])}), "
        f"which are set just outside the range of the other values: {some(names[findings.marked].tolist())}."
    ]


def _with_no_data_limits(canvas: Canvas, findings: Findings) -> Canvas:
    """Return the canvas with the no-data values that were found, and the limits to clip them to."""
    if not findings.marks:
        return canvas
    padding = np.clip(canvas.padding, *np.array(findings.limits).T).tolist() if canvas.padding else ()
    return replace(canvas, no_data=tuple(findings.marks), limits=findings.limits, padding=tuple(padding))


def _scale(read: _Reading, canvas: Canvas, parts: Sequence[Images]) -> Scale:
    """Return the Scale of all stored images.

    Raise if the training images share one scale and the validation set is on a different one.
    """
    if read.extremes is None:
        step = 1 + read.pixels.size // _STATISTICS_ELEMENTS
        lows, highs, rows = read.pixels[::step].min((1, 2, 3)), read.pixels[::step].max((1, 2, 3)), read.rows[::step]
    else:
        found = read.extremes.clip(*np.array(canvas.limits).T[..., None]) if canvas.limits else read.extremes
        lows, highs, rows = found.min((1, 2)), found.max((1, 2)), read.rows
    lows, highs, is_training = lows.astype(float), highs.astype(float), rows < len(parts[0])
    if is_training.any() and not is_training.all():
        training = Scale.of(lows[is_training], highs[is_training], canvas.dtype)
        rest = Values(lows[~is_training].min(), highs[~is_training].max(), canvas.dtype, int((~is_training).sum()))
        if training.refuses(rest, rest):
            raise AvidityError(training.refusal("the validation part", rest))
    return Scale.of(lows, highs, canvas.dtype)


def _spool_for(count: int, canvas: Canvas) -> Spool:
    return Spool(count * math.prod(canvas.shape) * np.dtype(canvas.dtype).itemsize)


def _stored(chunk: Chunk, canvas: Canvas) -> Pixels:
    """Return a chunk's images as the store holds them: channels last, and rounded to the canvas's dtype."""
    pixels = chunk.images.permute(0, 2, 3, 1).numpy()
    needs_rounding = canvas.dtype != "float32" and chunk.images.is_floating_point()
    return np.ascontiguousarray(np.rint(pixels) if needs_rounding else pixels, canvas.dtype)


def _chunks(
    part: Images, canvas: Canvas, skipped: Skipped, left_out: Mapping[int, str]
) -> Iterator[tuple[Sequence[int], Pixels, Sequence[int], Extremes | None]]:
    """Yield the rows, pixels, checksums and extreme values of each chunk of a split, skipping rows in `left_out`."""
    if canvas.dtype != "float32" and isinstance(part, ArrayImages) and part.natural_canvas() == canvas and not left_out:
        # There is nothing to convert.
        for start in range(0, len(part), canvas.chunk_size):
            rows = slice(start, start + canvas.chunk_size)
            pixels = part.pixels[rows]
            ranges = None if canvas.dtype == "uint8" else extremes(pixels, draft=True)
            yield range(len(part))[rows], pixels, checksums(pixels), ranges
        return
    for whole in part.read(canvas, draft=True):
        if whole.problems and isinstance(part, ArrayImages):
            raise AvidityError(next(iter(whole.problems.values())))
        skipped.add(whole.problems)
        chunk = whole.without({row: left_out[row] for row in whole.rows if row in left_out})
        yield chunk.rows, _stored(chunk, canvas), chunk.checksums, chunk.extremes


def _common_canvas(parts: Sequence[Images], canvas: Canvas, max_side: int) -> Canvas:
    """Return the canvas shrunk to `max_side`, and changed to float32 if an integer dtype would lose information."""
    first = parts[0]
    if any(isinstance(part, ArrayImages) and part.natural_canvas().dtype != canvas.dtype for part in parts):
        canvas = replace(canvas, dtype="float32")
    scale = min(1.0, max_side / (canvas.height * canvas.width) ** 0.5)
    if scale < 1 and isinstance(first, ArrayImages) and first.peak() < _FEW_LEVELS:
        # Rounding a shrunken mask of zeros and ones would erase its thin lines.
        canvas = replace(canvas, dtype="float32")
    return replace(canvas, height=max(1, round(canvas.height * scale)), width=max(1, round(canvas.width * scale)))


def _pixel_format(pixels: Pixels, canvas: Canvas) -> PixelFormat:
    """Compute each band's mean and standard deviation, ignoring no-data pixels, from a sample of the images."""
    sample = pixels[:: 1 + pixels.size // _STATISTICS_ELEMENTS].reshape(-1, canvas.bands).T.astype(float, order="C")
    bands = list(sample)
    for index, (low, high) in enumerate(() if canvas.scales_each else canvas.limits):
        # No-data pixels lie at the limits, unless the resize blended them with data.
        is_data = (sample[index] > low + (near := (high - low) / 100)) & (sample[index] < high - near)
        bands[index] = sample[index, is_data] if is_data.any() else sample[index]
    mean, std = tuple(float(band.mean()) for band in bands), tuple(float(band.std()) or 1.0 for band in bands)
    return PixelFormat(canvas, mean, std, float(np.abs(sample).max()))
