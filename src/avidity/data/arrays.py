"""Reads images and labels that are given as arrays."""

import math
from collections.abc import Iterator
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avidity.data.images import (
    CHUNK_ELEMENTS,
    Canvas,
    Chunk,
    LabelledImages,
    Pixels,
    bands_convert,
    checksum,
    to_canvas,
)
from avidity.data.no_data import extremes
from avidity.data.pictures import stored_type
from avidity.errors import AvidityError
from avidity.task import Label

_SAMPLE_SIZE = 32
"""The most images in the sample of an array."""
_USUAL_BANDS, _MOST_LIKELY_BANDS = 4, 16
"""The longest last axis that is assumed to hold bands, and the longest that is if the other axes are far longer."""
_FAR_WIDER = 16
"""A 2-D array whose aspect ratio is over this many times the canvas's may be flattened images, not one image."""


class ArrayImages:
    """An array of images that implements the Images protocol.

    The array may have its channels first, last or not at all, and may be memory-mapped. A signal is read as an image of
    one row. `origin` names the array in messages.
    """

    def __init__(self, array: NDArray[Any], origin: str) -> None:
        if array.dtype.kind not in "buif":
            raise AvidityError(f"{origin} holds {array.dtype}, not numbers. Save pixels as uint8, uint16 or float.")
        if array.ndim not in (2, 3, 4) or 0 in array.shape:
            raise AvidityError(
                f"{origin} has shape {array.shape}. Images need (count, height, width) or "
                "(count, height, width, bands), and signals (count, length), with a count of at least one; "
                "reshape the array."
            )
        self.origin, self._are_signals = origin, array.ndim == 2
        array = array[:, None] if self._are_signals else array
        self.pixels = array[..., None] if array.ndim == 3 else channels_last(array)

    def name(self, row: int) -> str:
        return f"{self.origin}[{row}]"

    def __len__(self) -> int:
        return len(self.pixels)

    def natural_canvas(self) -> Canvas:
        _, height, width, bands = self.pixels.shape
        return Canvas(height, width, bands, stored_type(self.pixels.dtype))

    def read(self, canvas: Canvas, *, draft: bool = False) -> Iterator[Chunk]:
        bands, dtype = self.pixels.shape[3], stored_type(self.pixels.dtype)
        if canvas.volume:
            raise AvidityError(
                f"{self.origin} is an array, whose orientation and spacing are unknown, and this model was trained on "
                "files of volumes. Give NIfTI files or TIFF stacks like those."
            )
        if self._are_signals and canvas.height > 1:
            raise _flattened(self.origin, (len(self), self.pixels.shape[2]), canvas)
        if not bands_convert(bands, canvas):
            raise AvidityError(
                f"{self.origin} has {bands} band(s) but the training images have {canvas.bands}. "
                "Give an array of (count, height, width, bands) with the same bands."
            )
        size = max(1, min(canvas.chunk_size, CHUNK_ELEMENTS // self.pixels[0].size))
        for start in range(0, len(self), size):
            chunk = self.pixels[start : start + size]
            rows, problems = range(start, start + len(chunk)), {}
            if chunk.dtype.kind == "f" and not (finite := np.isfinite(chunk)).all():
                for index in np.flatnonzero(~finite.all((1, 2, 3))).tolist():
                    row, column, _ = np.argwhere(~finite[index])[0]
                    problems[start + index] = (
                        f"{self.name(start + index)} has NaN or infinity at row {row}, column {column}. "
                        "Replace such values or drop the image."
                    )
            found = None if dtype == canvas.dtype == "uint8" else extremes(chunk, draft=draft)
            whole = Chunk(rows, to_canvas(chunk, canvas), checksums(chunk), {}, [dtype] * len(chunk), found)
            yield whole.without(problems)

    def sample(self) -> "ArrayImages":
        sample = copy(self)
        sample.pixels = self.pixels[:: 1 + len(self) // _SAMPLE_SIZE]
        return sample

    def peak(self) -> float:
        """Return the largest absolute pixel value in a sample of the images."""
        return float(np.abs(self.pixels[:: 1 + len(self) // 256].astype(np.float64)).max())


def one_or_many(array: NDArray[Any], origin: str, canvas: Canvas) -> ArrayImages:
    """Wrap an array given for prediction, using the training images' shape to tell one image from a stack of them."""
    if (canvas.height, canvas.bands) == (1, 1) and array.ndim in (1, 2):
        return ArrayImages(np.atleast_2d(array), origin)
    if array.ndim == 2 and _looks_flattened(array.shape, canvas):
        raise _flattened(origin, array.shape, canvas)
    is_one = array.ndim == 2 or (array.ndim == 3 and _has_an_axis_of_bands(array.shape, canvas))
    return ArrayImages(array[None] if is_one else array, origin)


def _flattened(origin: str, shape: tuple[int, ...], canvas: Canvas) -> AvidityError:
    return AvidityError(
        f"{origin} has shape {shape}, which looks like flattened images. "
        f"Reshape it to ({shape[0]}, {canvas.height}, {canvas.width}, -1)."
    )


def _looks_flattened(shape: tuple[int, ...], canvas: Canvas) -> bool:
    """Return whether a 2-D array seems to hold one flattened image per row, rather than a single grey image."""
    (rows, columns), area = shape, canvas.height * canvas.width
    if columns in {area, area * canvas.bands, area * 3}:
        return rows * canvas.width != columns * canvas.height
    return columns > area and columns * canvas.height > _FAR_WIDER * rows * canvas.width


def _has_an_axis_of_bands(shape: tuple[int, ...], canvas: Canvas) -> bool:
    """Return whether a 3-D array is one image with an axis of bands, rather than a stack of grey images."""
    first, middle, last = shape
    if canvas.bands not in (1, 3) or first == canvas.bands == 3 or shape == canvas.shape == (first, middle, 3):
        return True
    if (middle, last) == (canvas.height, canvas.width):
        return False
    return last <= _USUAL_BANDS or (last <= _MOST_LIKELY_BANDS and 4 * last <= min(first, middle))


def checksums(pixels: Pixels) -> list[int]:
    """Return the checksum of each image's pixels."""
    return [checksum(image.tobytes()) for image in pixels]


def labelled_arrays(images: NDArray[Any], labels: NDArray[Any], origin: str) -> LabelledImages:
    """Pair an array of images with an array of labels. `origin` names them in messages."""
    part = LabelledImages(ArrayImages(images, origin), as_labels(labels, origin), notes_on_signals(images, origin))
    if len(part.images) != len(part.labels):
        raise AvidityError(f"{origin} has {len(images)} images but {len(labels)} labels. Give one label per image.")
    return part


def notes_on_signals(array: NDArray[Any], origin: str) -> tuple[str, ...]:
    """Return a note if the rows of a 2-D array are read as signals, although they could be flattened square images."""
    for bands in (1, 3) if array.ndim == 2 else ():
        if bands * (side := math.isqrt(array.shape[1] // bands)) ** 2 == array.shape[1]:
            return (
                f"Each row of {origin} is read as a signal of {array.shape[1]:,} values. If the rows are flattened "
                f"{side}x{side} images, reshape the array, which will give a better model.",
            )
    return ()


def channels_last(array: NDArray[Any]) -> NDArray[Any]:
    """Return a 4-D array of images as (count, height, width, bands), guessing which axis holds the bands."""
    # Two equal axes are the height and width, even if the band axis is longer. Otherwise the shorter end holds bands.
    _, first, middle, last = array.shape
    bands_first = first != middle and (middle == last or first < last)
    return np.moveaxis(array, 1, 3) if bands_first else array


def refuse_missing(values: Any, kind: str, origin: str) -> None:
    """Raise if any label or group is None or NaN. `kind` and `origin` word the error.

    Pass the values as the user gave them: in a list that also holds strings, NumPy would turn NaN into "nan".
    """
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuSU":
        return
    for (row, *_), value in np.ndenumerate(np.atleast_1d(np.asarray(values, dtype=object))):
        if not isinstance(value, str) and str(value) in ("None", "nan", "NaN", "<NA>", "NaT"):
            raise AvidityError(f"{kind} {row} of {origin} is missing. Give it one, or leave its image out.")


def as_labels(labels: NDArray[Any], origin: str) -> list[Label]:
    """Convert an array of labels (a vector, a single column or one-hot rows) to a list of integers or strings."""
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if labels.ndim != 1:
        raise AvidityError(f"The labels of {origin} have shape {labels.shape}. Give exactly one class for each image.")
    if labels.dtype.kind == "f":
        whole = np.isfinite(labels) & (labels == labels.round())
        if not whole.all():
            raise AvidityError(
                f"Label {whole.argmin()} of {origin} is {labels[whole.argmin()]}. Classes are whole numbers or text."
            )
        return labels.astype(np.int64).tolist()
    if labels.dtype.kind == "O":
        refuse_missing(labels, "Label", origin)
        inferred = np.array(labels.tolist())
        return as_labels(inferred, origin) if inferred.dtype != object else labels.astype(str).tolist()
    if labels.dtype.kind == "S":
        return np.char.decode(labels, "utf-8").tolist()
    return (labels if labels.dtype.kind in "iu" else labels.astype(str)).tolist()
