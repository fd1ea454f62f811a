"""Reads images and labels that are given as arrays."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avidity.data.images import (
    CHUNK_ELEMENTS,
    Canvas,
    Chunk,
    Images,
    LabelledImages,
    Pixels,
    as_floats,
    bands_convert,
    checksum,
    misfit,
    to_canvas,
    volume_extremes,
    volumes_to_canvas,
)
from avidity.data.layouts import MOST_LIKELY_BANDS, USUAL_BANDS, arranged, usual_axes
from avidity.data.no_data import Extremes, extremes
from avidity.data.pictures import NO_SPACING, stored_type
from avidity.errors import AvidityError
from avidity.task import Cell

_SAMPLE_SIZE = 32
"""The most images in the sample of an array."""
_FAR_WIDER = 16
"""A 2-D array whose aspect ratio is over this many times the canvas's may be flattened images, not one image."""


class ArrayImages:
    """An array of images, signals or volumes that implements the Images protocol. It may be memory-mapped.

    A signal is read as an image with a row for each channel. `origin` names the array in messages.
    """

    def __init__(self, array: NDArray[Any], origin: str) -> None:
        if array.dtype.kind not in "buif":
            raise AvidityError(f"{origin} holds {array.dtype}, not numbers. Save pixels as uint8, uint16 or float.")
        if not 2 <= array.ndim <= 5 or 0 in array.shape:
            raise AvidityError(
                f"{origin} has shape {array.shape}. Signals need (count, length), images (count, height, width) and "
                "volumes (count, depth, height, width), with a count of at least one and perhaps an axis of bands; "
                "reshape the array."
            )
        self.array, self.origin = array, origin

    def name(self, row: int) -> str:
        return f"{self.origin}[{row}]"

    def __len__(self) -> int:
        return len(self.array)

    def pixels(self, axes: str | None = None) -> Pixels:
        """Return the array as `arranged` does, given its layout or else guessing it."""
        if axes and len(axes) != self.array.ndim - 1:
            raise AvidityError(
                f"{self.origin} has shape {self.array.shape}, so each input has {self.array.ndim - 1} axes, but the "
                f"layout {axes} has {len(axes)}. Reshape the array, or fit with --axes that match it."
            )
        return arranged(self.array, axes or usual_axes(self.array.shape[1:]))

    def natural_canvas(self, axes: str | None = None) -> Canvas:
        if (pixels := self.pixels(axes)).ndim == 4:
            _, height, width, bands = pixels.shape
            return Canvas(height, width, bands, stored_type(pixels.dtype), axes=axes)
        _, bands, depth, height, width = pixels.shape
        size, axes = (depth, height, width), axes or usual_axes(self.array.shape[1:])
        return Canvas(height, width, bands * depth, "float32", volume=size, voxels=size, volume_bands=bands, axes=axes)

    def read(self, canvas: Canvas, *, draft: bool = False) -> Iterator[Chunk]:
        pixels, dtype = self._checked(canvas), stored_type(self.array.dtype)
        size = max(1, min(canvas.chunk_size, CHUNK_ELEMENTS // pixels[0].size))
        for start in range(0, len(self), size):
            chunk = pixels[start : start + size]
            rows, problems = range(start, start + len(chunk)), {}
            if chunk.dtype.kind == "f" and not (finite := np.isfinite(chunk)).all():
                for index in np.flatnonzero(~finite.reshape(len(chunk), -1).all(1)).tolist():
                    place = np.argwhere(~finite[index])[0]
                    row, column = place[2:] if canvas.volume else place[:2]
                    problems[start + index] = (
                        f"{self.name(start + index)} has NaN or infinity at row {row}, column {column}. "
                        f"Replace such values or drop the {canvas.noun}."
                    )
            if canvas.volume:
                images = volumes_to_canvas(as_floats(chunk), None, canvas)
                found: Extremes | None = volume_extremes(chunk, canvas, draft=draft)
            else:
                images = to_canvas(chunk, canvas)
                found = None if dtype == canvas.dtype == "uint8" else extremes(chunk, draft=draft)
            yield Chunk(rows, images, checksums(chunk), {}, [dtype] * len(chunk), found).without(problems)

    def sample(self) -> "ArrayImages":
        return ArrayImages(self.array[:: 1 + len(self) // _SAMPLE_SIZE], self.origin)

    def peak(self) -> float:
        """Return the largest absolute pixel value in a sample of the images."""
        return float(np.abs(self.array[:: 1 + len(self) // 256].astype(np.float64)).max())

    def _checked(self, canvas: Canvas) -> Pixels:
        """Return the pixels in the canvas's layout, or raise if they cannot be converted to the canvas."""
        if canvas.volume and not canvas.axes:
            raise AvidityError(f"{self.origin} is {NO_SPACING}.")
        pixels = self.pixels(canvas.axes)
        if pixels.ndim == 5 and not canvas.volume:
            raise AvidityError(
                f"{self.origin} has shape {self.array.shape}, which holds volumes with bands, but the training inputs "
                "have fewer axes. Give an array like theirs."
            )
        if self.array.ndim == 2 and canvas.height > 1:
            raise _flattened(self.origin, self.array.shape, canvas)
        if cause := misfit(pixels.shape[1], canvas):
            raise AvidityError(f"{self.origin}, read as {canvas.axes}, {cause}. Give an array with the same.")
        if not canvas.volume and not bands_convert(pixels.shape[3], canvas):
            raise AvidityError(
                f"{self.origin} has {pixels.shape[3]} band(s) but the training images have {canvas.bands}. "
                f"Give an array with the same bands, in the layout {canvas.input_axes}."
            )
        return pixels


def one_or_many(array: NDArray[Any], origin: str, canvas: Canvas) -> ArrayImages:
    """Wrap an array given for prediction, using the training images' shape to tell one image from a stack of them."""
    if canvas.axes:
        return ArrayImages(array[None] if array.ndim == len(canvas.axes) else array, origin)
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
    return last <= USUAL_BANDS or (last <= MOST_LIKELY_BANDS and 4 * last <= min(first, middle))


def checksums(pixels: Pixels) -> list[int]:
    """Return the checksum of each image's pixels."""
    return [checksum(image.tobytes()) for image in pixels]


def labelled_arrays(images: NDArray[Any], labels: NDArray[Any], origin: str) -> LabelledImages:
    """Pair an array of images with an array of labels. `origin` names them in messages."""
    part = with_labels(ArrayImages(images, origin), labels, origin)
    if len(part.images) != len(part.labels):
        raise AvidityError(f"{origin} has {len(images)} images but {len(labels)} labels. Give one label per image.")
    return part


def with_labels(images: Images, labels: NDArray[Any], origin: str) -> LabelledImages:
    """Pair images with a vector of labels, or with a matrix that has a column for each label."""
    if labels.ndim == 2 and labels.shape[1] > 1:
        rows = list(zip(*(as_labels(column, origin) for column in labels.T), strict=True))
        return LabelledImages(images, rows, label_columns=tuple(map(str, range(labels.shape[1]))))
    if labels.shape[1:] not in ((), (1,)) or not labels.ndim:
        raise AvidityError(f"The labels of {origin} have shape {labels.shape}. Give a label, or a row, for each image.")
    refuse_missing(labels, "Label", origin)
    return LabelledImages(images, as_labels(labels.ravel(), origin), label_columns=("y",))


def refuse_missing(values: Any, kind: str, origin: str) -> None:
    """Raise if any label or group is None or NaN. `kind` and `origin` word the error.

    Pass the values as the user gave them: in a list that also holds strings, NumPy would turn NaN into "nan".
    """
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuSU":
        return
    if isinstance(values, np.ndarray) and values.dtype.kind == "f" and not np.isnan(values).any():
        return
    for (row, *_), value in np.ndenumerate(np.atleast_1d(np.asarray(values, dtype=object))):
        if not isinstance(value, str) and str(value) in ("None", "nan", "NaN", "<NA>", "NaT"):
            raise AvidityError(f"{kind} {row} of {origin} is missing. Give it one, or leave its image out.")


def as_labels(labels: NDArray[Any], origin: str) -> list[Cell]:
    """Convert a vector of labels to a list of plain values. A float that is a whole number becomes an integer."""
    if labels.dtype.kind == "f":
        if np.isinf(labels).any():
            raise AvidityError(f"Label {np.isinf(labels).argmax()} of {origin} is infinite. Correct it.")
        return [int(value) if value.is_integer() else value for value in labels.astype(np.float64).tolist()]
    if labels.dtype.kind == "O":
        inferred = np.array(labels.tolist())
        return as_labels(inferred, origin) if inferred.dtype != object else labels.astype(str).tolist()
    if labels.dtype.kind == "S":
        return np.char.decode(labels, "utf-8").tolist()
    return (labels if labels.dtype.kind in "iu" else labels.astype(str)).tolist()
