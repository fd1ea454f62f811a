"""Reads new images for a model, and holds back each one that the model would answer with nonsense."""

from collections.abc import Iterator

import numpy as np

from avidity.data.arrays import ArrayImages
from avidity.data.files import FileImages
from avidity.data.images import Canvas, Chunk, Images
from avidity.data.no_data import is_usual_mark
from avidity.data.scale import FAR, Scale, Values, check_peak
from avidity.errors import AvidityError


def screened(images: Images, canvas: Canvas, peak: float) -> Iterator[Chunk]:
    """As `images.read`. `peak` is the training images' largest magnitude, for a canvas that has no scale."""
    if canvas.scale is None:
        yield from _screened_by_peak(images, canvas, peak)
        return
    scale, together = canvas.scale, _values_of_sample(images, canvas)
    for chunk in images.read(canvas):
        refusals = {
            row: scale.refusal(images.name(row), values)
            for row, values in zip(chunk.rows, _values(chunk, canvas), strict=True)
            if scale.refuses(values, together or values) or _has_no_data(values, scale)
        }
        yield chunk.without(refusals)


def _values(chunk: Chunk, canvas: Canvas) -> list[Values]:
    """Each image's range, without no-data pixels where the model was trained with such."""
    if chunk.extremes is None:
        lows, highs = chunk.images.amin((1, 2, 3)).numpy(), chunk.images.amax((1, 2, 3)).numpy()
        # Resizing leaves rounding errors, and a blank image must stay blank.
        lows, highs = lows.round(2), highs.round(2)
    else:
        found = chunk.extremes
        if canvas.limits:
            low, high = np.array(canvas.limits).T[..., None]
            # Only an image's very ends may be marks. One on another scale still lies outside the limits.
            is_mark = ((found < low) | (found > high)) & (is_usual_mark(found) | np.isin(found, canvas.no_data))
            found = np.where(is_mark, found.clip(low, high), found)
        lows, highs = found.min((1, 2)), found.max((1, 2))
    return [Values(*values) for values in zip(lows.tolist(), highs.tolist(), chunk.dtypes, strict=True)]


def _values_of_sample(images: Images, canvas: Canvas) -> Values | None:
    """The range of those that are not blank. None for 8-bit files, which are not worth reading twice."""
    if isinstance(images, FileImages) and canvas.dtype == "uint8":
        return None
    sample = (values for chunk in images.sample().read(canvas) for values in _values(chunk, canvas))
    if not (varied := [values for values in sample if values.low < values.high]):
        return None
    lows, highs, dtypes, _ = zip(*varied, strict=True)
    return Values(min(lows), max(highs), dtypes[0], len(varied))


def _has_no_data(values: Values, scale: Scale) -> bool:
    """It is asked of a set without one scale too, where any other value may be data."""
    reach = FAR * (scale.high - scale.low)
    far = [end for end in (values.low, values.high) if not scale.low - reach <= end <= scale.high + reach]
    return bool(far) and values.dtype != "uint8" and bool(is_usual_mark(np.array(far)).any()) and not _is_white(values)


def _is_white(values: Values) -> bool:
    return values.dtype == "uint16" and values.low == values.high


def _screened_by_peak(images: Images, canvas: Canvas, peak: float) -> Iterator[Chunk]:
    if isinstance(images, ArrayImages):
        same_type = images.pixels.dtype.name == canvas.dtype != "float32"
        check_peak(images.origin, images.peak(), peak, may_be_dark=same_type)
        yield from images.read(canvas)
        return
    sample = images.sample().read(canvas, draft=True) if canvas.dtype == "float32" else ()
    sample_peak = max((float(chunk.images.abs().max()) for chunk in sample if chunk.rows), default=peak)
    for chunk in images.read(canvas):
        refusals = {}
        for row, own_peak in zip(chunk.rows, chunk.images.abs().amax((1, 2, 3)).tolist(), strict=True):
            try:
                check_peak(images.name(row), max(own_peak, min(sample_peak, peak)), peak, may_be_dark=False)
            except AvidityError as error:
                refusals[row] = str(error)
        yield chunk.without(refusals)
