"""Sizes the canvas for long signals, whose short axis may hold channels that resizing would mix."""

from dataclasses import replace

from avidity.data.arrays import ArrayImages
from avidity.data.images import Canvas, Images

SIGNAL_SIDE = 256
"""By default a signal keeps up to this many values squared, over all its channels."""
_ASPECT = 8


def are_signals(images: Images, canvas: Canvas) -> bool:
    short, long = sorted((canvas.height, canvas.width))
    return isinstance(images, ArrayImages) and long >= _ASPECT * short


def shortened(canvas: Canvas, side: int) -> Canvas:
    """Return the canvas with its long axis cut to an area of `side` squared, and its short axis whole."""
    short = min(canvas.height, canvas.width)
    longest = max(side**2 // short, short)
    if max(canvas.height, canvas.width) <= longest:
        return canvas
    return replace(canvas, height=min(canvas.height, longest), width=min(canvas.width, longest), dtype="float32")
