"""Reads images for prediction, and rejects those whose pixel values would make the model's answer meaningless."""

from collections.abc import Iterator

import numpy as np

from avidity.data.arrays import ArrayImages
from avidity.data.files import FileImages
from avidity.data.images import Canvas, Chunk, Images
from avidity.data.no_data import is_usual_mark
from avidity.data.scale import FAR, Scale, Values, check_peak
from avidity.errors import AvidityError


def screened(images: Images, canvas: Canvas, peak: float) -> Iterator[Chunk]:
    """Yield chunks as `images.read` does, but report images on the wrong scale as problems instead of returning them.

    `peak` is the training images' largest absolute value. It is used only if the canvas has no Scale.
    """
    if canvas.scales_each:
        yield from images.read(canvas)
        return
    if canvas.scale is None:
        yield from _screened_by_peak(images, canvas, peak)
        return
    scale, together = canvas.scale, _value_range_of_sample(images, canvas)
    for chunk in images.read(canvas):
        refusals = {
            row: scale.refusal(images.name(row), values)
            for row, values in zip(chunk.rows, _value_ranges(chunk, canvas), strict=True)
            if scale.refuses(values, together or values) or _has_no_data(values, scale)
        }
        yield chunk.without(refusals)


def _value_ranges(chunk: Chunk, canvas: Canvas) -> list[Values]:
    """Return the range of each image's values, with no-data values clipped if the model was trained with them."""
    if chunk.extremes is None:
        lows, highs = chunk.images.amin((1, 2, 3)).numpy(), chunk.images.amax((1, 2, 3)).numpy()
        # Resizing leaves rounding errors, and a blank image must stay blank.
        lows, highs = lows.round(2), highs.round(2)
    else:
        found = chunk.extremes
        if canvas.limits:
            low, high = np.array(canvas.limits).T[..., None]
            # Clip only the extremes that are no-data values, so an image on another scale stays outside the limits.
            is_mark = ((found < low) | (found > high)) & (is_usual_mark(found) | np.isin(found, canvas.no_data))
            found = np.where(is_mark, found.clip(low, high), found)
        lows, highs = found.min((1, 2)), found.max((1, 2))
    return [Values(*values) for values in zip(lows.tolist(), highs.tolist(), chunk.dtypes, strict=True)]


def _value_range_of_sample(images: Images, canvas: Canvas) -> Values | None:
    """Return the range of values in a sample of the images, ignoring blank ones.

    Return None if all are blank, and for 8-bit files, which are not worth reading twice.
    """
    if isinstance(images, FileImages) and canvas.dtype == "uint8":
        return None
    sample = (values for chunk in images.sample().read(canvas) for values in _value_ranges(chunk, canvas))
    if not (varied := [values for values in sample if values.low < values.high]):
        return None
    lows, highs, dtypes, _ = zip(*varied, strict=True)
    return Values(min(lows), max(highs), dtypes[0], len(varied))


def _has_no_data(values: Values, scale: Scale) -> bool:
    """Return whether an image has a conventional no-data value far outside the training range.

    This check also applies if the training images share no scale, when any other value may be real data.
    """
    reach = FAR * (scale.high - scale.low)
    far = [end for end in (values.low, values.high) if not scale.low - reach <= end <= scale.high + reach]
    return bool(far) and values.dtype != "uint8" and bool(is_usual_mark(np.array(far)).any()) and not _is_white(values)


def _is_white(values: Values) -> bool:
    """Return whether an image is a blank uint16 one, in which 65535 means white and not missing data."""
    return values.dtype == "uint16" and values.low == values.high


def _screened_by_peak(images: Images, canvas: Canvas, peak: float) -> Iterator[Chunk]:
    """Yield chunks of images, checked only against the training images' largest absolute value, `peak`."""
    if isinstance(images, ArrayImages):
        same_type = images.array.dtype.name == canvas.dtype != "float32"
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
