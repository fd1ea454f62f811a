"""Reads data sets that are stored as arrays on disk: .npy, .npz and IDX files."""

import gzip
import math
import re
import zipfile
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avidity.data.arrays import labelled_arrays, refuse_missing
from avidity.data.columns import heading_key
from avidity.data.folders import is_clutter
from avidity.data.images import LabelledImages, Pace, Pacer, reading, unhurried
from avidity.data.individuals import names_individuals
from avidity.data.parts import PART_NAMES, Part, Source, other_words, parts_named
from avidity.data.scratch import Spool
from avidity.errors import AvidityError, some

_IDX_IMAGES = re.compile(r"(?:.*-)?(train|t10k|test)-images[-.]idx3-ubyte(?:\.gz)?")
_NPZ_IMAGES = re.compile("x_(.+)|(.+)_images")
_PIECE_BYTES = 1 << 22
_NPZ_ADVICE = "Save numeric or text arrays, not Python objects, with numpy.savez."


def npz_parts(path: Path, group: str | None, pace: Pace) -> Source:
    """Return the splits of an .npz file. `group` names the array that holds each image's group, if any."""
    with reading(path, _NPZ_ADVICE), zipfile.ZipFile(path) as archive:
        keys = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}

    if not (parts := _npz_keys(keys)):
        raise AvidityError(
            f"{path} has the keys {', '.join(keys) or '(none)'}. "
            "It needs x_train and y_train, or train_images and train_labels."
        )
    unread = sorted({key for key in keys if _NPZ_IMAGES.fullmatch(key)} - {images for _, images, _ in parts.values()})
    notes = (f"These arrays in {path} are not read: {some(unread)}.",) if unread else ()

    def load(name: str, images: str, labels: str) -> LabelledImages:
        if labels not in keys:
            raise AvidityError(f"{path} has {images} but no {labels}. Add the labels under that key.")
        with reading(path, _NPZ_ADVICE), np.load(path) as arrays:
            part = labelled_arrays(_unpack(arrays.zip, keys[images], pace), arrays[keys[labels]], f"{path}:{images}")
        extras = {
            heading: member
            for key, member in keys.items()
            if (heading := key.removesuffix(f"_{name}").removeprefix(f"{name}_")) != key or len(parts) == 1
        }
        return _with_columns(replace(part, notes=part.notes + notes), path, extras, group)

    return {part: partial(load, *names) for part, names in parts.items()}


def npz_inputs(path: Path) -> dict[str, NDArray[Any]]:
    """Return the arrays of an .npz file that are to be predicted, by the name that output gives them.

    These are its test inputs, or else the inputs of all its parts, or else its only array. None needs labels.
    """
    with reading(path, _NPZ_ADVICE), zipfile.ZipFile(path) as archive:
        keys = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}
        parts = {part: images for part, (_, images, _) in _npz_keys(keys).items()}
        chosen = [parts["test"]] if "test" in parts else list(parts.values())
        chosen = chosen or [key for key in keys if key in ("x", "images") or len(keys) == 1][:1]
        if not chosen:
            raise AvidityError(
                f"{path} has the keys {', '.join(keys) or '(none)'}, so it is unclear which to predict. "
                "Call that array x or x_test, or save it alone."
            )
        return {f"{path}:{key}": _unpack(archive, keys[key], unhurried) for key in chosen}


def _npz_keys(keys: Collection[str]) -> dict[Part, tuple[str, str, str]]:
    """Return, for each split, its name as the .npz file spells it and the keys of its images and its labels."""
    names = {match[1] or match[2] for key in keys if (match := _NPZ_IMAGES.fullmatch(key))}
    others = {name: part for name, part in parts_named(sorted(names)).items() if not other_words(name)}
    found = {}
    # The standard names come last, so that they take precedence.
    for name, part in [*others.items(), *PART_NAMES.items()]:
        for images, labels in ((f"x_{name}", f"y_{name}"), (f"{name}_images", f"{name}_labels")):
            if images in keys and (labels in keys or name in PART_NAMES):
                found[part] = name, images, labels
    return {part: found[part] for part in PART_NAMES.values() if part in found}


def _with_columns(part: LabelledImages, path: Path, extras: Mapping[str, str], group: str | None) -> LabelledImages:
    """Return `part` with the arrays that group its images added as columns.

    These are the array that --group names, which must be usable, or without --group the arrays that identify
    individuals. `extras` maps each possible heading to its member of the .npz file.
    """
    columns, notes = {}, list(part.notes)
    for heading, member in extras.items():
        if not (heading_key(heading) == heading_key(group) if group else names_individuals(heading)):
            continue
        try:
            with reading(path, _NPZ_ADVICE), np.load(path) as arrays:
                cells = np.ravel(arrays[member])
            if len(cells) != len(part.labels):
                raise AvidityError(f"It has {len(cells)} groups for {len(part.labels)} images. Give one per image.")
            if cells.dtype.kind == "V":
                raise AvidityError(f"It holds records. {_NPZ_ADVICE}")
            if group:
                refuse_missing(cells, "Group", heading)
            columns[heading] = cells.tolist()
        except AvidityError as error:
            problem = f"{path}:{member.removesuffix('.npy')} cannot group the images. {error}"
            if group:
                raise AvidityError(problem) from None
            notes.append(problem)
    return replace(part, columns=columns, notes=tuple(notes))


def _unpack(archive: zipfile.ZipFile, name: str, pace: Pace) -> NDArray[Any]:
    """Unpack one array of an .npz file into a memory-mapped temporary file, since it may be larger than memory."""
    with archive.open(name) as member:
        is_first_version = np.lib.format.read_magic(member) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, is_fortran, dtype = read_header(member)
        if dtype.hasobject:
            raise ValueError("it holds Python objects")
        size = archive.getinfo(name).file_size
        if math.prod(shape) * dtype.itemsize > size - member.tell():
            raise EOFError("it ends too soon")
        spool, pacer = Spool(size), Pacer(pace, size)
        while piece := member.read(_PIECE_BYTES):
            spool.add(piece)
            pacer.reached(member.tell())
    array = spool.as_array(shape[::-1] if is_fortran else shape, dtype)
    return array.T if is_fortran else array


def idx_parts(folder: Path) -> Source:
    """Return the splits of a folder of IDX files (MNIST's format), or an empty dict if it has none."""

    def load(images: Path) -> LabelledImages:
        stem = re.sub(r"images([-.])idx3(?=-ubyte)", r"labels\1idx1", images.name.removesuffix(".gz"))
        labels = next((path for path in (folder / stem, folder / f"{stem}.gz") if path.is_file()), None)
        if labels is None:
            raise AvidityError(f"{images} has no labels beside it. Add {stem}.")
        return labelled_arrays(_read_idx(images), _read_idx(labels), str(images))

    parts: Source = {}
    for path in sorted(folder.glob("*idx3-ubyte*")):
        if (match := _IDX_IMAGES.fullmatch(path.name)) and path.is_file() and not is_clutter(path.name):
            parts[PART_NAMES[match[1]]] = partial(load, path)
    sets = {path.name.rpartition("train-images")[0] for path in folder.glob("[!.]*-train-images*idx3-ubyte*")}
    if len(sets) > 1:
        raise AvidityError(f"{folder} holds the IDX files of several data sets. Give each set a folder of its own.")
    return parts


def _read_idx(path: Path) -> NDArray[Any]:
    with reading(path, "It is not a whole IDX file of bytes; copy or download it again."):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if len(content) < 4 or content[:3] != b"\0\0\x08":
            raise ValueError("wrong header")
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)
