"""Recognises what DATA and INPUT are. A part is read only when it is asked for, so `fit` never opens the test part."""

import gzip
import re
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from avidity.data.arrays import ArrayImages, labelled_arrays
from avidity.data.files import FileImages, find_images, is_clutter
from avidity.data.images import Canvas, Images, LabelledImages, Pace
from avidity.errors import AvidityError

Part = Literal["train", "val", "test"]
Source = dict[Part, Callable[[], LabelledImages]]

_KINDS = "a folder of class folders, an .npz file, a folder of IDX files, or 'digits'"
_PART_NAMES: dict[str, Part] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}
_IDX_IMAGES = re.compile(r"(?:.*-)?(train|t10k|test)-images[-.]idx3-ubyte(?:\.gz)?")
_PROBE_BYTES = 1 << 22


def open_source(data: str, pace: Pace = lambda seconds: None) -> Source:
    path = Path(data)
    if path.is_dir():
        return _idx_parts(path) or _folder_parts(path)
    if path.is_file() and path.suffix.lower() == ".npz":
        return _npz_parts(path, pace)
    if data == "digits":
        return {"train": _digits}
    problem = "is not a kind of data that avidity reads" if path.exists() else "does not exist"
    raise AvidityError(f"{data} {problem}. DATA is {_KINDS}.")


def open_inputs(inputs: Sequence[Path], canvas: Canvas) -> list[Images]:
    """Image files, folders of them and .npy arrays, in the order given."""
    paths = []
    for path in inputs:
        if not path.exists():
            raise AvidityError(f"{path} does not exist. INPUT is an image file, a folder of them or an .npy array.")
        if path.suffix.lower() == ".npz":
            raise AvidityError(f"predict takes no .npz. Score {path} with evaluate, or save its images as an .npy.")
        found = find_images(path) if path.is_dir() else [path]
        if not found:
            raise AvidityError(f"There are no image files in {path}. Name a folder that has some, or an .npy array.")
        paths += found
    opened: list[Images] = []
    for is_array, run in groupby(paths, key=lambda path: path.suffix.lower() == ".npy"):
        alike = list(run)
        opened += [_npy(path, canvas) for path in alike] if is_array else [FileImages(alike)]
    return opened


@contextmanager
def _reading(path: Path, cure: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise AvidityError(f"{path} does not fit in memory. Save the images smaller, or as class folders.") from None
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise AvidityError(f"Cannot read {path} ({error}). {cure}") from None


def _digits() -> LabelledImages:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return labelled_arrays(digits.images.astype(np.uint8), digits.target, "digits")


def _npy(path: Path, canvas: Canvas) -> ArrayImages:
    with _reading(path, "Save a numeric array with numpy.save."):
        array = np.lib.format.open_memmap(path, mode="r")
    flat_sizes = {canvas.height * canvas.width * bands for bands in (1, canvas.bands)} - {canvas.width}
    if (
        array.ndim == 2
        and array.shape[1] in flat_sizes
        and array.shape[0] * canvas.width != array.shape[1] * canvas.height
    ):
        raise AvidityError(
            f"{path} has shape {array.shape}, which looks like flattened images. "
            f"Reshape it to ({len(array)}, {canvas.height}, {canvas.width}, -1)."
        )
    # Three axes are a stack of grey images, unless an end axis looks like bands.
    bands = {canvas.bands, 1, 3, 4} - {canvas.width}
    one_image = array.ndim == 2 or (array.ndim == 3 and (array.shape[2] in bands or array.shape[0] == canvas.bands > 1))
    return ArrayImages(array[None] if one_image else array, str(path))


def _npz_parts(path: Path, pace: Pace) -> Source:
    cure = "Save numeric or text arrays, not Python objects, with numpy.savez."
    with _reading(path, cure), zipfile.ZipFile(path) as archive:
        keys = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}

    def load(images: str, labels: str) -> LabelledImages:
        if labels not in keys:
            raise AvidityError(f"{path} has {images} but no {labels}. Add the labels under that key.")
        with _reading(path, cure), np.load(path) as arrays:
            pace(_seconds_to_unpack(arrays.zip, keys[images]))
            return labelled_arrays(arrays[keys[images]], arrays[keys[labels]], f"{path}:{images}")

    parts: Source = {
        part: partial(load, images, labels)
        for name, part in _PART_NAMES.items()
        for images, labels in ((f"x_{name}", f"y_{name}"), (f"{name}_images", f"{name}_labels"))
        if images in keys
    }
    if not parts:
        raise AvidityError(
            f"{path} has the keys {', '.join(keys) or '(none)'}. "
            "It needs x_train and y_train, or train_images and train_labels."
        )
    return parts


def _seconds_to_unpack(archive: zipfile.ZipFile, name: str) -> float:
    started = time.monotonic()
    with archive.open(name) as member:
        sampled = len(member.read(_PROBE_BYTES))
    return (time.monotonic() - started) * archive.getinfo(name).file_size / max(sampled, 1)


def _idx_parts(folder: Path) -> Source:
    def load(images: Path) -> LabelledImages:
        stem = re.sub(r"images([-.])idx3(?=-ubyte)", r"labels\1idx1", images.name.removesuffix(".gz"))
        labels = next((path for path in (folder / stem, folder / f"{stem}.gz") if path.is_file()), None)
        if labels is None:
            raise AvidityError(f"{images} has no labels beside it. Add {stem}.")
        return labelled_arrays(_read_idx(images), _read_idx(labels), str(images))

    parts: Source = {}
    for path in sorted(folder.glob("*idx3-ubyte*")):
        if (match := _IDX_IMAGES.fullmatch(path.name)) and path.is_file() and not is_clutter(path.name):
            parts[_PART_NAMES[match[1]]] = partial(load, path)
    sets = {path.name.rpartition("train-images")[0] for path in folder.glob("[!.]*-train-images*idx3-ubyte*")}
    if len(sets) > 1:
        raise AvidityError(f"{folder} holds the IDX files of several data sets. Give each set a folder of its own.")
    return parts


def _read_idx(path: Path) -> NDArray[Any]:
    with _reading(path, "It is not a whole IDX file of bytes; copy or download it again."):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if len(content) < 4 or content[:3] != b"\0\0\x08":
            raise ValueError("wrong header")
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def _part_named(folder: Path) -> Part | None:
    """Also knows names such as seg_train and test_set."""
    parts = {_PART_NAMES[word] for word in re.findall("[a-z]+", folder.name.lower()) if word in _PART_NAMES}
    return parts.pop() if len(parts) == 1 else None


def _folder_parts(root: Path) -> Source:
    folders = _subfolders(root)
    named = [(part, folder) for folder in folders if (part := _part_named(folder))]
    # A folder called "train" that holds photos of trains is a class, and so is "valid" beside "invalid".
    if not any(_subfolders(folder) for _, folder in named):
        _refuse_hidden_parts(folders)
        return {"train": partial(_class_folders, root)}
    parts: Source = {part: partial(_class_folders, folder) for part, folder in named}
    if len(parts) < len(named):
        raise AvidityError(f"{root} has two folders for one part: {', '.join(f.name for _, f in named)}. Keep one.")
    strays = [folder for folder in folders if not _part_named(folder) and find_images(folder)]
    if strays:
        raise AvidityError(
            f"{root} has both {named[0][1].name}/ and {strays[0].name}/, so it is unclear whether its folders are "
            f"parts or classes. Move {strays[0].name}/ into a part or away, or rename {named[0][1].name}/."
        )
    return parts


def _refuse_hidden_parts(classes: Sequence[Path]) -> None:
    """Reading these layouts as class folders would train on test images."""
    for folder in classes:
        inner = {_part_named(subfolder) for subfolder in _subfolders(folder)}
        if folder.name.lower() in ("test", "testing", "val", "validation") or (
            "train" in inner and inner & {"val", "test"}
        ):
            raise AvidityError(
                f"It is unclear whether {folder} is a class or holds images meant for testing. "
                "Arrange parts as train/CLASS/ and test/CLASS/ or, if it is a class, rename the folders."
            )


def _subfolders(root: Path) -> list[Path]:
    return sorted(path for path in root.iterdir() if path.is_dir() and not is_clutter(path.name))


def _class_folders(root: Path) -> LabelledImages:
    found = [(path, folder.name) for folder in _subfolders(root) for path in find_images(folder)]
    if not found:
        raise AvidityError(f"{root} has no class folders with images in them. DATA is {_KINDS}.")
    paths, labels = zip(*found, strict=True)
    empty = sorted({folder.name for folder in _subfolders(root)} - set(labels))
    notes = (f"These folders in {root} have no images, and are no classes: {', '.join(empty)}.",) if empty else ()
    return LabelledImages(FileImages(paths), labels, notes)
