"""Chooses the canvas of a fit: its size and type, and whether inputs are stretched or padded onto it."""

import math
import sys
from collections.abc import Sequence
from dataclasses import replace

from avidity.data.arrays import ArrayImages
from avidity.data.files import FileImages
from avidity.data.images import Canvas, Images, LabelledImages
from avidity.data.layouts import SIGNAL_ASPECT
from avidity.data.proportions import padded, reason_to_pad, stratified_sample
from avidity.settings import DataSettings

_SIGNAL_SIDE = 256
"""By default a signal keeps up to this many values squared, over all its channels."""
_VOLUME_SIDE = 48
"""By default each band of a volume keeps up to this many voxels cubed."""
_FEW_LEVELS = 64
"""The peak value below which shrunken arrays are stored as floats."""


def choose_canvas(
    labelled: Sequence[LabelledImages], natural: Canvas, max_side: int, settings: DataSettings
) -> tuple[Canvas, list[str]]:
    """Return the canvas for inputs whose first split has the `natural` one, and notes for the user."""
    parts = [part.images for part in labelled]
    notes = [] if settings.axes else _notes_on_guess(parts[0], natural)
    if natural.volume:
        canvas = _within(natural, settings.max_side or _VOLUME_SIDE)
        bands = f", in each of {canvas.volume_bands} bands" * (canvas.volume_bands > 1)
        grid = f"{canvas.depth}x{canvas.height}x{canvas.width}"
        notes.append(f"The inputs are volumes, which are fitted onto a grid of {grid} voxels{bands}.")
    elif natural.is_signal or (settings.resize == "auto" and _look_like_signals(parts[0], natural)):
        whole = _common_canvas(parts, natural, sys.maxsize)
        if length := settings.resize != "stretch" and _longest_if_unequal(labelled[0], natural):
            whole = replace(whole, width=length, length=length)
            notes.append(f"The signals differ in length, so shorter ones are padded to {length:,} values.")
        canvas = _shortened(whole, settings.max_side or _SIGNAL_SIDE)
        if canvas.shape != whole.shape:
            shapes = f"from {whole.geometry} to {canvas.geometry}"
            notes.append(f"The signals are resampled {shapes} values. To keep more detail, raise data.max_side.")
    else:
        canvas = _common_canvas(parts, natural, max_side)
        if reason := settings.resize == "auto" and reason_to_pad(labelled[0], natural.axes):
            notes.append(f"The images' proportions {reason}, so they are kept: images are padded, not stretched.")
        if reason or settings.resize == "pad":
            canvas = padded(canvas, labelled[0])
    return canvas, notes


def _notes_on_guess(images: Images, natural: Canvas) -> list[str]:
    """Return a note if the layout, which was not stated, could well be another."""
    if natural.axes and len(natural.axes) > 1:
        return [f"The axes of each {natural.noun} are taken to be {natural.axes}. If that is wrong, add --axes."]
    if isinstance(images, ArrayImages) and images.array.ndim == 2:
        for bands in (1, 3):
            if bands * (side := math.isqrt(natural.width // bands)) ** 2 == natural.width:
                return [
                    f"Each row of {images.origin} is read as a signal of {natural.width:,} values. If the rows are "
                    f"flattened {side}x{side} images, reshape the array, which will give a better model."
                ]
    return []


def _within(canvas: Canvas, side: int) -> Canvas:
    """Return the canvas with at most `side` cubed voxels in each band. The longest axes are shortened first."""
    sizes = canvas.depth, canvas.height, canvas.width
    longest = next(cap for cap in range(max(sizes), 0, -1) if math.prod(min(own, cap) for own in sizes) <= side**3)
    depth, height, width = (min(own, longest) for own in sizes)
    return replace(canvas, bands=canvas.volume_bands * depth, height=height, width=width)


def _look_like_signals(images: Images, canvas: Canvas) -> bool:
    short, long = sorted((canvas.height, canvas.width))
    return isinstance(images, ArrayImages) and not canvas.axes and long >= SIGNAL_ASPECT * short


def _longest_if_unequal(part: LabelledImages, canvas: Canvas) -> int:
    """Return the greatest length in a sample of the signals, or 0 if they all have one length."""
    if not isinstance(part.images, FileImages):
        return 0
    lengths = {size[1] for row in stratified_sample(part.labels) if (size := part.images.size(row, canvas.axes))}
    return max(lengths) if len(lengths) > 1 else 0


def _shortened(canvas: Canvas, side: int) -> Canvas:
    """Return the canvas with its length cut to an area of `side` squared. Its channels stay whole."""
    is_along_width = canvas.is_signal or canvas.width >= canvas.height
    channels, length = (canvas.height, canvas.width) if is_along_width else (canvas.width, canvas.height)
    if length <= (longest := max(side**2 // channels, channels)):
        return canvas
    height, width = (channels, longest) if is_along_width else (longest, channels)
    return replace(canvas, height=height, width=width, dtype="float32")


def _common_canvas(parts: Sequence[Images], canvas: Canvas, max_side: int) -> Canvas:
    """Return the canvas shrunk to `max_side`, and changed to float32 if an integer dtype would lose information."""
    first = parts[0]
    if any(isinstance(part, ArrayImages) and part.natural_canvas(canvas.axes).dtype != canvas.dtype for part in parts):
        canvas = replace(canvas, dtype="float32")
    scale = min(1.0, max_side / (canvas.height * canvas.width) ** 0.5)
    if scale < 1 and isinstance(first, ArrayImages) and first.peak() < _FEW_LEVELS:
        # Rounding a shrunken mask of zeros and ones would erase its thin lines.
        canvas = replace(canvas, dtype="float32")
    return replace(canvas, height=max(1, round(canvas.height * scale)), width=max(1, round(canvas.width * scale)))
