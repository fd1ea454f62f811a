"""The training images, decoded once into a memory-mapped file."""

import hashlib
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from avidity.data.arrays import ArrayImages
from avidity.data.images import Canvas, Images, Pace, Pixels, check_scale
from avidity.errors import AvidityError

_STATISTICS_ELEMENTS = 1 << 22
_SECONDS_TO_JUDGE_PACE = 0.3
_FEW_LEVELS = 64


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


def build_store(parts: Sequence[Images], max_side: int, pace: Pace) -> ImageStore:
    """Brings the parts, end to end, to the first one's canvas. `max_side` bounds the sides' geometric mean."""
    canvas = _common_canvas(parts, max_side)
    pixels = _temporary_array((sum(map(len, parts)), *canvas.shape), canvas.dtype)
    filled, grey, started = 0, canvas.bands == 3, time.monotonic()
    groups: list[int] = []
    numbers: dict[bytes, int] = {}
    for part in parts:
        for chunk in _chunks(part, canvas):
            grey = grey and bool((chunk == chunk[..., :1]).all())
            pixels[filled : filled + len(chunk)] = chunk
            digests = (hashlib.sha256(image.data).digest() for image in pixels[filled : filled + len(chunk)])
            groups += [numbers.setdefault(digest, len(numbers)) for digest in digests]
            filled += len(chunk)
            if (elapsed := time.monotonic() - started) > _SECONDS_TO_JUDGE_PACE:
                pace(elapsed / filled * (len(pixels) - filled))
    if grey:
        pixels, canvas = pixels[..., :1], replace(canvas, bands=1)
    return ImageStore(pixels, _describe(pixels, canvas), np.array(groups))


def _chunks(part: Images, canvas: Canvas) -> Iterator[Pixels]:
    is_whole_numbers = canvas.dtype != "float32"
    if is_whole_numbers and isinstance(part, ArrayImages) and part.natural_canvas() == canvas:
        # There is nothing to convert or check.
        return (part.pixels[start : start + canvas.chunk_size] for start in range(0, len(part), canvas.chunk_size))
    chunks = part.read(canvas, draft=True)
    return ((chunk.round() if is_whole_numbers else chunk).permute(0, 2, 3, 1).numpy() for chunk in chunks)


def _common_canvas(parts: Sequence[Images], max_side: int) -> Canvas:
    first, canvas = parts[0], parts[0].natural_canvas()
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


def _temporary_array(shape: tuple[int, ...], dtype: str) -> Pixels:
    # Writing to a mapped file on a full disk kills the process, so look first.
    folder, needed = tempfile.gettempdir(), int(np.prod(shape)) * np.dtype(dtype).itemsize
    if needed > shutil.disk_usage(folder).free:
        raise AvidityError(
            f"The decoded images need {needed / 1e9:.1f} GB, more than is free in {folder}. "
            "Point TMPDIR at a larger disk, or lower data.max_side in a config file."
        )
    # The file has no name, so it goes when the process does, however that ends.
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


def _describe(pixels: Pixels, canvas: Canvas) -> PixelFormat:
    sample = pixels[:: 1 + pixels.size // _STATISTICS_ELEMENTS].reshape(-1, canvas.bands).T.astype(float, order="C")
    std = sample.std(1)
    return PixelFormat(
        canvas, tuple(sample.mean(1).tolist()), tuple(np.where(std > 0, std, 1).tolist()), float(np.abs(sample).max())
    )
