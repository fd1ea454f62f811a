"""Reads data sets with one folder per class, on disk or in an archive, optionally inside one folder per split."""

import os
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import PurePath

from avidity.data.files import FileImages, ImageFile, is_array_name, is_image_name
from avidity.data.images import LabelledImages
from avidity.data.parts import KINDS, Source, part_named, parts_named, surely_held_out, unlabelled
from avidity.errors import AvidityError, some

_CLUTTER = ("__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir")


@dataclass
class Folder:
    """A recursive listing of a folder on disk or in an archive, without hidden and system files."""

    path: str
    folders: dict[str, "Folder"] = field(default_factory=dict)
    images: dict[str, ImageFile] = field(default_factory=dict)
    others: list[str] = field(default_factory=list)
    """The names of the files directly in this folder that are not images."""

    def walk(self, prefix: str = "") -> Iterator[tuple[str, ImageFile]]:
        """Yield the relative path and the file of every image in this folder at any depth, in a fixed order."""
        for name in sorted([*self.images, *self.folders]):
            if name in self.images:
                yield prefix + name, self.images[name]
            else:
                yield from self.folders[name].walk(f"{prefix}{name}/")

    def has_images(self) -> bool:
        return any(self.walk())

    def all_others(self) -> list[str]:
        """Return the names of the non-image files in this folder at any depth."""
        return self.others + [name for folder in self.folders.values() for name in folder.all_others()]


def is_clutter(name: str) -> bool:
    """Return whether a file or folder is hidden or was left by the operating system, such as Thumbs.db."""
    return name.startswith(".") or name in _CLUTTER


def list_folder(path: str, within: tuple[str, ...] = ()) -> Folder:
    """List a folder on disk recursively. `within` holds the real paths of the folders above it."""
    folder, real = Folder(path), os.path.realpath(path)
    # A symbolic link to a folder above would repeat its images endlessly.
    for entry in os.scandir(path) if real not in within else ():
        if is_clutter(entry.name):
            continue
        if entry.is_dir():
            folder.folders[entry.name] = list_folder(entry.path, (*within, real))
        elif is_image_name(entry.name):
            folder.images[entry.name] = ImageFile(entry.path.removeprefix(f".{os.sep}"))
        else:
            folder.others.append(entry.name)
    return folder


def without_side_arrays(root: Folder) -> Folder:
    """Return the listing with its .npy files counted as other files, unless they are over two thirds of its inputs.

    Arrays that lie beside images are masks or features, and not inputs.
    """
    are_arrays = [is_array_name(name) for name, _ in root.walk()]
    return _without_arrays(root) if 0 < 3 * sum(are_arrays) <= 2 * len(are_arrays) else root


def _without_arrays(folder: Folder) -> Folder:
    images = {name: file for name, file in folder.images.items() if not is_array_name(name)}
    folders = {name: _without_arrays(inner) for name, inner in folder.folders.items()}
    return Folder(folder.path, folders, images, [*folder.others, *filter(is_array_name, folder.images)])


def folder_parts(root: Folder) -> Source:
    """Return the splits of a folder that is laid out as CLASS/image or as SPLIT/CLASS/image."""
    kept, notes = _without_unlabelled(root)
    named = parts_named(kept.folders)
    # A folder called "train" that holds photos of trains is a class, and so is "valid" beside "invalid".
    if not any(root.folders[name].folders for name in named):
        _refuse_misplaced_splits(root)
        return {"train": partial(_class_folders, root)}
    if len(set(named.values())) < len(named):
        raise AvidityError(f"{root.path} has two folders for one part: {', '.join(sorted(named))}. Keep one.")
    if strays := sorted(name for name, folder in kept.folders.items() if name not in named and folder.has_images()):
        raise AvidityError(
            f"{root.path} has both {min(named)}/ and {strays[0]}/, so it is unclear whether its folders are "
            f"parts or classes. Move {strays[0]}/ into a part or away, or rename {min(named)}/."
        )
    folders = {part: root.folders[name] for name, part in named.items()}
    if "train" in folders:
        # A folder name that also occurs in another split is a class, even if it is "test".
        classes = {name for part, folder in folders.items() if part != "train" for name in folder.folders}
        _refuse_misplaced_splits(folders["train"], classes)
    return {part: partial(_class_folders, folder, notes) for part, folder in folders.items()}


def _without_unlabelled(root: Folder) -> tuple[Folder, tuple[str, ...]]:
    """Return `root` without its folders of unlabelled images, and a note that names any that were left out."""
    # "unlabeled" beside "labeled" is a class: the photos may show bottles.
    opposites = {f"un{name.lower()}" for name, folder in root.folders.items() if not folder.folders}
    if not (left_out := [name for name in unlabelled(root.folders) if name.lower() not in opposites]):
        return root, ()
    note = (
        f"These folders in {root.path} are taken to hold images without labels, and are left out: {some(left_out)}. "
        "Rename any that is a class."
    )
    return replace(root, folders={name: sub for name, sub in root.folders.items() if name not in left_out}), (note,)


def _refuse_misplaced_splits(root: Folder, classes: Collection[str] = ()) -> None:
    """Raise if a validation or test folder lies among or inside the class folders, where it would be trained on."""
    beside = [root.folders[name] for name in surely_held_out(root.folders) if name not in classes]
    inside = [hidden for folder in root.folders.values() for hidden in _held_out_folders_inside(folder)]
    if found := [folder for folder in beside + inside if folder.has_images()]:
        raise AvidityError(
            f"It is unclear whether {found[0].path} belongs to the classes or holds images meant for testing. "
            "Move it away, arrange parts as train/CLASS/ and test/CLASS/ or, if it is to be trained on, rename it. "
            "If a CSV holds the labels, give that file as DATA."
        )


def _held_out_folders_inside(folder: Folder) -> Iterator[Folder]:
    """Yield the folders at any depth inside a class folder whose names mean a validation or test set."""
    has_training = "train" in map(part_named, folder.folders)
    for name in surely_held_out(folder.folders):
        # Inside a class, test1/ and test2/ with no train/ are runs of an experiment.
        if has_training or not any(map(str.isdigit, name)):
            yield folder.folders[name]
    for inner in folder.folders.values():
        yield from _held_out_folders_inside(inner)


def _class_folders(whole: Folder, earlier_notes: tuple[str, ...] = ()) -> LabelledImages:
    """Return the images in a folder of class folders, labelled by folder name, with notes on what was left out."""
    root, left_out = _without_unlabelled(whole)
    found = [(name, *image) for name in sorted(root.folders) for image in root.folders[name].walk(f"{name}/")]
    tables = [name for name in sorted(root.others) if name.lower().endswith((".csv", ".tsv"))]
    if left_out and len({label for label, _, _ in found}) < 2 and not tables:
        raise AvidityError(f"{root.path} has fewer than two class folders. {left_out[0]}")
    if not found or (tables and len({label for label, _, _ in found}) == 1):
        advice = f"If {tables[0]} holds the labels, give that file as DATA." if tables else f"DATA is {KINDS}."
        advice = "If it is one class, give the folder above it." if root.images and not tables else advice
        raise AvidityError(f"{root.path} has no class folders with images in them. {advice}")
    labels, paths, files = zip(*found, strict=True)
    notes = [f"The folders' names are taken as the labels, and {tables[0]} is not read."] if tables else []
    if empty := sorted(root.folders.keys() - set(labels)):
        notes.append(f"These folders in {root.path} have no images, so they are not classes: {some(empty)}.")
    if tests := sorted(name for name, part in parts_named(set(labels)).items() if part == "test"):
        notes.append(f"These folders are taken as classes: {some(tests)}. Move away any that is meant for testing.")
    if root.images:
        notes.append(f"These images lie beside the class folders, and are left out: {some(sorted(root.images))}.")
    others = Counter(PurePath(name).suffix for folder in root.folders.values() for name in folder.all_others())
    if others:
        kinds = [f"{count} {suffix or 'without a suffix'}" for suffix, count in others.most_common()]
        notes.append(f"The class folders also hold files that are not images, and are left out: {some(kinds)}.")
    return LabelledImages(FileImages(files), labels, (*earlier_notes, *left_out, *notes), paths)
