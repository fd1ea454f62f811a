"""Recognises which kind of data the DATA and INPUT arguments are, and opens them."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import cast

import numpy as np

from avidity.data.archives import is_archive, list_archive, unwrapped
from avidity.data.array_files import idx_parts, npz_inputs, npz_parts
from avidity.data.arrays import one_or_many
from avidity.data.columns import table_parts
from avidity.data.files import FileImages, ImageFile
from avidity.data.folders import Folder, folder_parts, list_folder, without_side_arrays
from avidity.data.images import Canvas, Images, LabelledImages, Pace, reading, unhurried
from avidity.data.named import named_parts
from avidity.data.parquet import find_shards, parquet_parts, read_parquet
from avidity.data.parts import KINDS, Source
from avidity.data.spreadsheets import is_spreadsheet, read_spreadsheet
from avidity.errors import AvidityError
from avidity.settings import DataSettings


@dataclass(frozen=True)
class InMemory:
    """Labelled images that a Python caller passed directly, in place of a path."""

    part: LabelledImages

    def __str__(self) -> str:
        return "X"


Data = str | InMemory
"""A labelled data set: a path, the name of a public data set, or images in memory."""


@dataclass(frozen=True)
class Unread:
    """A prediction input that was not read, with the message to show in place of a prediction."""

    message: str
    is_error: bool = True
    """False for a non-image file that merely lies in a folder of images, such as a licence."""


def open_source(data: Data, settings: DataSettings, pace: Pace = unhurried) -> Source:
    """Recognise the format of a labelled data set, and return a loader for each of its splits."""
    if isinstance(data, InMemory):
        return {"train": lambda: data.part}
    path = Path(data)
    if not path.exists():
        if parts := named_parts(data):
            return parts
        raise AvidityError(f"{data} does not exist. DATA is {KINDS}.")
    if path.is_dir():
        if parts := idx_parts(path):
            return parts
        folder = without_side_arrays(list_folder(str(path)))
        if any(part.has_images() for part in folder.folders.values()) or not find_shards(path):
            return folder_parts(folder)
    if shards := find_shards(path):
        return parquet_parts(path, shards, settings, pace)
    if path.suffix.lower() == ".npz":
        return npz_parts(path, settings.group, pace)
    if is_archive(path):
        return folder_parts(unwrapped(without_side_arrays(list_archive(path, pace))))
    if is_spreadsheet(path):
        return table_parts(read_spreadsheet(path), settings)
    raise AvidityError(f"{data} is not a kind of data that avidity reads. DATA is {KINDS}.")


def open_inputs(inputs: Sequence[Path], canvas: Canvas) -> list[Images]:
    """Open prediction inputs for a Python caller, who needs a prediction for every image or else an error.

    Non-image files in a folder only cause a warning.
    """
    opened = list(open_each(inputs, canvas))
    unread = [entry for entry in opened if isinstance(entry, Unread)]
    if errors := [entry.message for entry in unread if entry.is_error]:
        raise AvidityError(errors[0])
    if unread:
        warnings.warn(f"{len(unread)} file(s) have no answer. {unread[0].message}", stacklevel=4)
    return [entry for entry in opened if not isinstance(entry, Unread)]


def open_each(inputs: Sequence[Path], canvas: Canvas) -> Iterator[Images | Unread]:
    """Yield the images of each prediction input in order, or an Unread for what cannot be opened.

    Consecutive image files are combined into one FileImages, so that they are read together.
    """
    opened = (entry for path in inputs for entry in _opened_or_unread(path, canvas))
    for are_files, run in groupby(opened, lambda entry: isinstance(entry, ImageFile)):
        if are_files:
            yield FileImages(cast(list[ImageFile], list(run)))
        else:
            yield from cast(Iterator[Images | Unread], run)


def _opened_or_unread(path: Path, canvas: Canvas) -> Sequence[ImageFile | Images | Unread]:
    try:
        return _opened(path, canvas)
    except AvidityError as error:
        return [Unread(str(error))]
    except OSError as error:
        return [Unread(f"Cannot read {error.filename or path}: {error.strerror}.")]


def _opened(path: Path, canvas: Canvas) -> Sequence[ImageFile | Images | Unread]:
    if not path.exists():
        raise AvidityError(
            f"{path} does not exist. INPUT is an image, a volume, an array, or a folder, archive or table of them."
        )
    if path.is_dir() or is_archive(path):
        folder = without_side_arrays(list_folder(str(path)) if path.is_dir() else list_archive(path, unhurried))
        if folder.has_images() or not find_shards(path):
            return _contents(folder, is_on_disk=path.is_dir())
    if path.suffix.lower() == ".npz":
        return [one_or_many(array, name, canvas) for name, array in npz_inputs(path).items()]
    if path.suffix.lower() == ".npy":
        with reading(path, "Save a numeric array with numpy.save."):
            array = np.lib.format.open_memmap(path, mode="r")
        is_one = canvas.axes is not None and array.ndim == len(canvas.axes)
        return [ImageFile(str(path)) if is_one else one_or_many(array, str(path), canvas)]
    if shards := find_shards(path):
        files = read_parquet(shards, unhurried).files
    else:
        files = read_spreadsheet(path).files if is_spreadsheet(path) else [ImageFile(str(path))]
    return files or [Unread(f"{path} lists no images. Add a row for each.")]


def _contents(folder: Folder, *, is_on_disk: bool) -> list[ImageFile | Unread]:
    """Return a folder's images, and an Unread for each other file, since it may be an image with the wrong suffix."""
    found: list[ImageFile | Unread] = [file for _, file in folder.walk()]
    if not found:
        found = [Unread(f"There are no image files in {folder.path}. Name a folder that has some, or an .npy array.")]
    advice = "give it as an INPUT of its own" if is_on_disk else "unpack it and give it as an INPUT of its own"
    return found + [
        Unread(f"{name} does not have an image's suffix. If it is an image or an array, {advice}.", is_error=False)
        for name in _other_files(folder)
    ]


def _other_files(folder: Folder) -> Iterator[str]:
    yield from (str(Path(folder.path, name)) for name in sorted(folder.others))
    for name in sorted(folder.folders):
        yield from _other_files(folder.folders[name])
