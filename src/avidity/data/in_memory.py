"""What a Python caller may give as X: arrays, tensors, paths, PIL images or a torch Dataset."""

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from torch.utils.data import Dataset, IterableDataset

from avidity.data.array_files import idx_parts
from avidity.data.arrays import ArrayImages, as_labels, channels_last
from avidity.data.files import FileImages, ImageFile
from avidity.data.images import Canvas, Images, LabelledImages
from avidity.data.pictures import picture_of
from avidity.data.scratch import Spool
from avidity.data.sources import Data, InMemory, open_inputs, open_source
from avidity.errors import AvidityError
from avidity.settings import DataSettings

GROUPS = "groups"
"""The column that holds fit's groups."""


def as_data(X: Any, y: ArrayLike | None, groups: ArrayLike | None) -> Data:
    if isinstance(X, str | os.PathLike):
        if y is not None or groups is not None:
            raise AvidityError(
                f"{X} carries its own labels and groups. Leave out y and groups, or give a list of image paths."
            )
        return os.fspath(X)
    images, own_labels = _images_and_labels(X)
    if y is None and not own_labels:
        raise AvidityError("There are no labels. Give y, or a Dataset of (image, label) pairs.")
    columns = {"y": as_labels(_numbers(own_labels if y is None else y), "y")}
    if groups is not None:
        columns[GROUPS] = [str(group) for group in _numbers(groups).tolist()]
    for name, column in columns.items():
        if len(column) != len(images):
            raise AvidityError(f"X has {len(images)} images but {name} has {len(column)} entries. Give one an image.")
    part = LabelledImages(images, columns.pop("y"), paths=[images.name(row) for row in range(len(images))])
    return InMemory(replace(part, columns=columns))


def as_inputs(X: Any, canvas: Canvas) -> list[Images]:
    """Of data in parts that only `fit` and `evaluate` take, the test part."""
    if isinstance(X, Image.Image):
        X = [X]
    if not isinstance(X, str | os.PathLike):
        return [_images_and_labels(X)[0]]
    path = Path(X)
    if path.suffix.lower() == ".npz" or (path.is_dir() and idx_parts(path)) or not (path.exists() or path.suffix):
        source = open_source(os.fspath(X), DataSettings())
        return [source["test"]().images] if "test" in source else [load().images for load in source.values()]
    return open_inputs([path], canvas)


def _images_and_labels(X: Any) -> tuple[Images, list[Any]]:
    if isinstance(X, torch.Tensor) or hasattr(X, "__array__"):
        X = _numbers(X)
        if X.dtype.kind not in "OU":
            return ArrayImages(X, "X"), []
        X = X[:, 0] if X.ndim == 2 and X.shape[1] == 1 else X
    if not isinstance(X, Iterable | Dataset):
        raise AvidityError(f"X is a {type(X).__name__}. Give an array, a list of paths or images, or a Dataset.")
    # A Dataset may be larger than memory.
    spool, files, labels = Spool() if isinstance(X, Dataset) else None, [], []
    for row, item in enumerate(_items(X)):
        if isinstance(item, tuple | list) and len(item) in (1, 2) and np.ndim(item[-1]) != 1:
            item, *label = item
            labels += label
        if isinstance(item, str | os.PathLike):
            files.append(ImageFile(os.fspath(item)))
        else:
            content = _as_npy(item, row)
            files.append(ImageFile(f"X[{row}]", spool.add(content) if spool else io.BytesIO(content).getvalue))
    if not files:
        raise AvidityError("X is empty. Give at least one image.")
    return FileImages(files), labels


def _items(X: Any) -> Iterator[Any]:
    by_index = isinstance(X, Dataset) and not isinstance(X, IterableDataset)
    return (X[row] for row in range(len(X))) if by_index else iter(X)


def _as_npy(item: Any, row: int) -> bytes:
    pixels = picture_of(item).decode(None) if isinstance(item, Image.Image) else _numbers(item)
    if pixels.dtype.kind not in "buif" or pixels.ndim not in (2, 3) or not pixels.size:
        raise AvidityError(f"X[{row}] is not a path, a PIL image, or an array of (height, width[, bands]).")
    if not isinstance(item, Image.Image):
        pixels = pixels[..., None] if pixels.ndim == 2 else channels_last(pixels[None])[0]
    np.save(file := io.BytesIO(), pixels)
    return file.getvalue()


def _numbers(values: Any | Sequence[Any]) -> NDArray[Any]:
    if isinstance(values, torch.Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    return np.asarray(values)
