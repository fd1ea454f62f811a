"""Converts what a Python caller may pass as X: arrays, tensors, paths, PIL images or a torch Dataset."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from torch.utils.data import Dataset, IterableDataset

from avidity.data.array_files import idx_parts
from avidity.data.arrays import ArrayImages, one_or_many, refuse_missing, with_labels
from avidity.data.files import FileImages, ImageFile
from avidity.data.images import Canvas, Images
from avidity.data.pictures import picture_of
from avidity.data.scratch import Spool
from avidity.data.sources import Data, InMemory, open_inputs, open_source
from avidity.errors import AvidityError
from avidity.settings import DataSettings

GROUPS = "groups"
"""The heading of the column that holds the `groups` argument of `fit`."""


def as_data(X: Any, y: ArrayLike | None, groups: ArrayLike | None) -> Data:
    """Convert the estimator's X, y and groups arguments to a data set: either its path, or images in memory."""
    if isinstance(X, str | os.PathLike):
        if y is not None or groups is not None:
            raise AvidityError(
                f"{X} carries its own labels and groups. Leave out y and groups, or give a list of image paths."
            )
        return os.fspath(X)
    images, own_labels = _images_and_labels(X)
    if y is None and not own_labels:
        raise AvidityError("There are no labels. Give y, or a Dataset of (image, label) pairs.")
    part, columns = with_labels(images, as_label_array(own_labels if y is None else y), "y"), {}
    if len(headings := tuple(map(str, getattr(y, "columns", ())))) == len(part.label_columns):  # A data frame
        part = replace(part, label_columns=headings)
    if isinstance(groups, str):
        raise AvidityError("groups is a single string. Give a list with each image's patient, plate or video.")
    if groups is not None:
        columns[GROUPS] = [str(group) for group in as_column(groups, "Group", "groups").tolist()]
    for name, column in {"y": part.labels, **columns}.items():
        if len(column) != len(images):
            raise AvidityError(f"X has {len(images)} images but {name} has {len(column)} entries. Give one per image.")
    return InMemory(replace(part, columns=columns))


def as_inputs(X: Any, canvas: Canvas) -> list[Images]:
    """Convert X to images for prediction.

    If X names a data set in a form that only `fit` and `evaluate` otherwise take (IDX files or a public data set),
    its test set is used, or all of its splits if it has no test set.
    """
    if isinstance(X, Image.Image):
        X = [X]
    if isinstance(X, list) and _holds_numbers(X):
        with suppress(ValueError):  # Images of several sizes stay a list.
            X = np.array(X)
    if hasattr(X, "__array__") and (X := as_array(X)).dtype.kind not in "OU":
        return [one_or_many(X, "X", canvas)]
    if not isinstance(X, str | os.PathLike):
        return [_images_and_labels(X)[0]]
    path = Path(X)
    if (path.is_dir() and idx_parts(path)) or not (path.exists() or path.suffix):
        source = open_source(os.fspath(X), DataSettings())
        return [source["test"]().images] if "test" in source else [load().images for load in source.values()]
    return open_inputs([path], canvas)


def _holds_numbers(values: Any) -> bool:
    """Return whether `values` is a number or a nested list of numbers, judging by the first element."""
    return bool(values) and _holds_numbers(values[0]) if isinstance(values, list) else isinstance(values, int | float)


def _images_and_labels(X: Any) -> tuple[Images, list[Any]]:
    """Return the images in X, and the labels too if its items are (image, label) pairs."""
    if isinstance(X, torch.Tensor) or hasattr(X, "__array__"):
        X = as_array(X)
        if X.dtype.kind not in "OU":
            return ArrayImages(X, "X"), []
        X = X[:, 0] if X.ndim == 2 and X.shape[1] == 1 else X
    if not isinstance(X, Iterable | Dataset):
        raise AvidityError(f"X is a {type(X).__name__}. Give an array, a list of paths or images, or a Dataset.")
    # Take the file paths of a torchvision ImageFolder, since avidity reads the files faster itself.
    if type(X).__name__ == "ImageFolder" and not (vars(X)["transform"] or vars(X)["target_transform"]):
        X = vars(X)["samples"]
    # A Dataset's images go to disk, as it may be larger than memory and may return a different image on each access.
    spool, files = Spool() if isinstance(X, Dataset) else None, []
    labels: list[NDArray[Any]] = []
    for row, item in enumerate(_items(X)):
        if isinstance(item, tuple | list) and item and not isinstance(item[0], list | int | float):
            item, *rest = item
            labels += map(as_array, rest[:1])
        if isinstance(item, str | os.PathLike):
            files.append(ImageFile(os.fspath(item)))
        else:
            is_picture = isinstance(item, Image.Image)
            load = partial(_as_npy, item if is_picture else _as_input_array(item, row))
            content = spool.add(load()) if spool else load
            files.append(ImageFile(f"X[{row}]", content, "picture" if is_picture else "array"))
    if not files:
        raise AvidityError("X is empty. Give at least one image.")
    return FileImages(files), labels


def _items(X: Any) -> Iterator[Any]:
    by_index = isinstance(X, Dataset) and not isinstance(X, IterableDataset)
    return (X[row] for row in range(len(X))) if by_index else iter(X)


def _as_input_array(item: Any, row: int) -> NDArray[Any]:
    values = as_array(item)
    if values.dtype.kind not in "buif" or not 1 <= values.ndim <= 4 or not values.size:
        raise AvidityError(f"X[{row}] is not a path, a PIL image, or an array of one signal, image or volume.")
    return values


def _as_npy(image: Image.Image | NDArray[Any]) -> bytes:
    pixels = picture_of(image).decode(None) if isinstance(image, Image.Image) else image
    np.save(file := io.BytesIO(), pixels)
    return file.getvalue()


def as_label_array(y: Any) -> NDArray[Any]:
    """Return labels as an array. Only one of several columns may be missing, which then means unknown."""
    advice = (
        "y must have a label, or a row of the same length, for each image. For several labels give rows of 0 and 1."
    )
    try:
        values = as_array(y)
    except ValueError:
        raise AvidityError(advice) from None
    if values.dtype == object and any(isinstance(cell, set | frozenset | list | tuple) for cell in values.flat):
        raise AvidityError(advice)
    return values if values.ndim == 2 and values.shape[1] > 1 else as_column(y, "Label", "y")


def as_column(values: Any, kind: str, origin: str) -> NDArray[Any]:
    """Return labels or groups as an array, and raise if any is missing. `kind` and `origin` word the error."""
    refuse_missing(as_array(values) if isinstance(values, torch.Tensor) else values, kind, origin)
    return as_array(values)


def as_array(values: Any) -> NDArray[Any]:
    """Convert a tensor on any device, or anything array-like, to a NumPy array."""
    if isinstance(values, torch.Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    return np.asarray(values)
