"""Corrects the training images for no-data values, and finds the scale that they share, or scales each on its own."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from avidity.data.decoding import STATISTICS_ELEMENTS, Reading, exact_extremes, read_all, spool_for
from avidity.data.files import FileImages
from avidity.data.images import Canvas, Images, Pace, Pixels, as_tensor
from avidity.data.layouts import USUAL_BANDS, VOLUME_SPREAD
from avidity.data.no_data import Extremes, Findings, find_no_data
from avidity.data.scale import Scale, Values, are_steady
from avidity.errors import AvidityError, some
from avidity.task.volumes import standardised

_WIDEST_SPREAD = 100
"""Signals and images have no common scale if the highest peak is this many times that of the lowest tenth.

It is wider than the spread for volumes, because loudness or brightness often tells their classes apart.
"""


def without_no_data(
    read: Reading, canvas: Canvas, parts: Sequence[Images], pace: Pace, *, may_leave_out: bool
) -> tuple[Reading, Canvas, list[str]]:
    """Return the reading and the canvas corrected for any no-data values, and notes for the user."""
    if read.extremes is None or not find_no_data(read.extremes, canvas.dtype, may_leave_out=may_leave_out):
        return read, canvas, []
    # Clean data is read once. If no-data values are suspected, one more pass finds the exact extremes and, if they
    # confirm it, another stores the corrected images.
    found = exact_extremes(parts, canvas, pace)
    if not (findings := find_no_data(found, canvas.dtype, may_leave_out=may_leave_out)):
        return read._replace(extremes=found), canvas, []
    names = np.array([part.name(row) for part in parts for row in range(len(part))])[read.rows]
    canvas, left_out = _with_no_data_limits(canvas, findings), _outliers(findings, found, read.rows, names)
    return read_all(parts, canvas, pace, left_out), canvas, _notes_on_no_data(findings, names)


def may_be_scans(read: Reading, canvas: Canvas, images: Images) -> bool:
    """Return whether the inputs may have no common scale, so that one far brighter than the others is no fault."""
    if canvas.volume or (isinstance(images, FileImages) and images.are_array_files):
        return True
    # Bands that the user has not called bands may be slices.
    peaks = _peaks(read.extremes) if read.extremes is not None and canvas.bands > USUAL_BANDS else np.empty(0)
    return not canvas.are_bands_stated and len(peaks) > 0 and not are_steady(peaks)


def differ_in_scale(found: Extremes, canvas: Canvas) -> bool:
    """Return whether the inputs' values have no common scale, as those of MRI scans do not."""
    found = found.clip(*np.array(canvas.limits).T[..., None]) if canvas.limits else found
    if not canvas.volume:
        peaks = _peaks(found)
        return bool(len(peaks) and peaks.max() > _WIDEST_SPREAD * np.quantile(peaks, 0.1, method="lower"))
    bands = (_peaks(found[:, [first]]) for first in range(0, canvas.bands, canvas.depth))
    return any(len(peaks) and peaks.max() > VOLUME_SPREAD * peaks.min() for peaks in bands)


def _peaks(found: Extremes) -> NDArray[np.float64]:
    """Return the largest absolute value of each input that is not blank."""
    return np.abs(found).max((1, 2))[np.ptp(found, (1, 2)) > 0]


def each_standardised(read: Reading, canvas: Canvas, parts: Sequence[Images], pace: Pace) -> tuple[Reading, Canvas]:
    """Return the reading with each input scaled on its own, and the canvas that does the same to new ones."""
    canvas = replace(canvas, scales_each=True, dtype="float32", padding=(0.0,) * len(canvas.padding))
    if canvas.padding:
        # The stored margins are on one scale for all images, so they would distort each image's own.
        return read_all(parts, canvas, pace, {}), canvas
    return read._replace(pixels=_standardised(read.pixels, canvas)), canvas


def _standardised(pixels: Pixels, canvas: Canvas) -> Pixels:
    spool = spool_for(len(pixels), canvas)
    for start in range(0, len(pixels), canvas.chunk_size):
        chunk = as_tensor(pixels[start : start + canvas.chunk_size])
        bands = standardised(chunk.reshape(-1, canvas.depth, canvas.height, canvas.width))
        spool.add(bands.reshape(chunk.shape).permute(0, 2, 3, 1).numpy().tobytes())
    return spool.as_array(pixels.shape, canvas.dtype)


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


def common_scale(read: Reading, canvas: Canvas, parts: Sequence[Images]) -> Scale:
    """Return the Scale of all stored images.

    Raise if the training images share one scale and the validation set is on a different one.
    """
    if read.extremes is None:
        step = 1 + read.pixels.size // STATISTICS_ELEMENTS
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
