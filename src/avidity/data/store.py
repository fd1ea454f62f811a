"""Decodes the training and validation images once, into a memory-mapped file."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from avidity.data.canvas_choice import choose_canvas
from avidity.data.decoding import STATISTICS_ELEMENTS, as_stored, read_all, spool_for
from avidity.data.images import Canvas, Images, LabelledImages, Pace, Pixels
from avidity.data.value_checks import common_scale, differ_in_scale, each_standardised, may_be_scans, without_no_data
from avidity.errors import AvidityError
from avidity.settings import DataSettings
from avidity.task import AxisStatistics, Geometry
from avidity.task.mosaic import TILE_SIDE

SCRATCH_SIDE = 128
"""The largest image side, in pixels, that a network trained from scratch makes use of."""

_TIMED_IMAGES = 6
"""The number of images that are timed to estimate the cost of reading mosaics."""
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
        spool, found = spool_for(len(self.pixels), canvas), []
        for chunk in (chunk for part in self.large_originals for chunk in part.read(canvas)):
            for image, checksum in zip(as_stored(chunk, canvas), chunk.checksums, strict=True):
                if checksum in kept:
                    spool.add(image.ravel().data)
                    found.append(checksum)
        if found != list(self.checksums):
            raise AvidityError("Some images changed while they were in use. Put them back, then resume the run.")
        return spool.as_array((len(found), *canvas.shape), canvas.dtype)

    @cached_property
    def statistics(self) -> AxisStatistics:
        return replace(AxisStatistics.of(self.pixels), are_bands_stated=self.format.canvas.are_bands_stated)

    def normalisation(self, geometry: Geometry) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """Return the means and the standard deviations by which inputs of that geometry are normalised."""
        mean, std = np.array(self.format.mean), np.array(self.format.std)
        if geometry.is_volume:
            # The slices of a band share its statistics.
            mean, std = mean.reshape(geometry.volume_bands, -1), std.reshape(geometry.volume_bands, -1)
            mean, std = mean.mean(1), (np.square(std).mean(1) + mean.var(1)) ** 0.5
            mean, std = (values.repeat(len(self.format.mean) // len(values)) for values in (mean, std))
        elif geometry.scaled_lines:
            sample = self.pixels[:: 1 + self.pixels.size // STATISTICS_ELEMENTS].astype(float)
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
    natural = parts[0].natural_canvas(settings.axes)
    canvas, notes = choose_canvas(labelled, natural, max_side, settings)
    read = read_all(parts, canvas, pace, {})
    are_scans = may_be_scans(read, canvas, parts[0])
    if settings.check_values:
        read, canvas, more_notes = without_no_data(read, canvas, parts, pace, may_leave_out=not are_scans)
        notes += more_notes
    if are_scans and read.extremes is not None and differ_in_scale(read.extremes, canvas):
        notes.append(f"The {canvas.noun}s' values have no common scale, so each {canvas.noun} is scaled on its own.")
        read, canvas = each_standardised(read, canvas, parts, pace)
    pixels = read.pixels
    if read.is_grey:
        pixels = pixels[..., :1]
        canvas = replace(canvas, bands=1, padding=canvas.padding[:1], limits=canvas.limits[:1])
    if canvas.bands > 1 and canvas.axes in ("HW", "WH"):
        raise AvidityError(f"The images have {canvas.bands} bands, but --axes {canvas.axes} has no C for them. Add it.")
    if settings.check_values and not canvas.scales_each:
        canvas = replace(canvas, scale=common_scale(read, canvas, parts))
    numbers: dict[bytes, int] = {}
    groups = np.array([numbers.setdefault(digest, len(numbers)) for digest in read.digests])
    shrinkage = (natural.height * natural.width) ** 0.5 / min(max_side, SCRATCH_SIDE)
    is_large = shrinkage >= _SHRINKAGE_THAT_LOSES_DETAIL and min(natural.height, natural.width) >= TILE_SIDE
    has_tiles = is_large and not (canvas.volume or canvas.is_signal or canvas.scales_each)
    described, originals = _pixel_format(pixels, canvas), parts if has_tiles else ()
    return ImageStore(pixels, described, groups, read.rows, read.problems, read.checksums, originals, notes)


def _pixel_format(pixels: Pixels, canvas: Canvas) -> PixelFormat:
    """Compute each band's mean and standard deviation, ignoring no-data pixels, from a sample of the images."""
    sample = pixels[:: 1 + pixels.size // STATISTICS_ELEMENTS].reshape(-1, canvas.bands).T.astype(float, order="C")
    bands = list(sample)
    for index, (low, high) in enumerate(() if canvas.scales_each else canvas.limits):
        # No-data pixels lie at the limits, unless the resize blended them with data.
        is_data = (sample[index] > low + (near := (high - low) / 100)) & (sample[index] < high - near)
        bands[index] = sample[index, is_data] if is_data.any() else sample[index]
    mean, std = tuple(float(band.mean()) for band in bands), tuple(float(band.std()) or 1.0 for band in bands)
    return PixelFormat(canvas, mean, std, float(np.abs(sample).max()))
