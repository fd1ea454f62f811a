"""Class folders, perhaps in parts, on the disk or in an archive."""

import os
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import PurePath

from avidity.data.files import FileImages, ImageFile, is_image_name
from avidity.data.images import LabelledImages
from avidity.data.parts import KINDS, Source, part_named, parts_named, surely_held_out, unlabelled
from avidity.errors import AvidityError, some

_CLUTTER = ("__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir")


@dataclass
class Folder:
    """A listing, without clutter."""

    path: str
    folders: dict[str, "Folder"] = field(default_factory=dict)
    images: dict[str, ImageFile] = field(default_factory=dict)
    others: list[str] = field(default_factory=list)

    def walk(self, prefix: str = "") -> Iterator[tuple[str, ImageFile]]:
        """The images at any depth, in a fixed order, each with its path from here."""
        for name in sorted([*self.images, *self.folders]):
            if name in self.images:
                yield prefix + name, self.images[name]
            else:
                yield from self.folders[name].walk(f"{prefix}{name}/")

    def has_images(self) -> bool:
        return any(self.walk())

    def all_others(self) -> list[str]:
        return self.others + [name for folder in self.folders.values() for name in folder.all_others()]


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER


def list_folder(path: str, within: tuple[str, ...] = ()) -> Folder:
    folder, real = Folder(path), os.path.realpath(path)
    # A link back to a folder above would repeat its images without end.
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


def folder_parts(root: Folder) -> Source:
    kept, notes = _without_unlabelled(root)
    named = parts_named(kept.folders)
    # A folder called "train" that holds photos of trains is a class, and so is "valid" beside "invalid".
    if not any(root.folders[name].folders for name in named):
        _refuse_hidden_parts(root)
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
        # A name that another part has too is a class, even if it is "test".
        classes = {name for part, folder in folders.items() if part != "train" for name in folder.folders}
        _refuse_hidden_parts(folders["train"], classes)
    return {part: partial(_class_folders, folder, notes) for part, folder in folders.items()}


def _without_unlabelled(root: Folder) -> tuple[Folder, tuple[str, ...]]:
    """With a note on what was left out."""
    # Bottles may be sorted into "labeled" and "unlabeled".
    opposites = {f"un{name.lower()}" for name, folder in root.folders.items() if not folder.folders}
    if not (left_out := [name for name in unlabelled(root.folders) if name.lower() not in opposites]):
        return root, ()
    note = (
        f"These folders in {root.path} are taken to hold images without labels, and are left out: {some(left_out)}. "
        "Rename any that is a class."
    )
    return replace(root, folders={name: one for name, one in root.folders.items() if name not in left_out}), (note,)


def _refuse_hidden_parts(root: Folder, classes: Collection[str] = ()) -> None:
    """Reading these layouts as class folders would train on test images."""
    beside = [root.folders[name] for name in surely_held_out(root.folders) if name not in classes]
    inside = [hidden for folder in root.folders.values() for hidden in _parts_inside(folder)]
    if found := [folder for folder in beside + inside if folder.has_images()]:
        raise AvidityError(
            f"It is unclear whether {found[0].path} belongs to the classes or holds images meant for testing. "
            "Move it away, arrange parts as train/CLASS/ and test/CLASS/ or, if it is to be trained on, rename it. "
            "If a CSV holds the labels, give that file as DATA."
        )


def _parts_inside(folder: Folder) -> Iterator[Folder]:
    has_training = "train" in map(part_named, folder.folders)
    for name in surely_held_out(folder.folders):
        # Inside a class, test1/ and test2/ with no train/ are runs of an experiment.
        if has_training or not any(map(str.isdigit, name)):
            yield folder.folders[name]
    for inner in folder.folders.values():
        yield from _parts_inside(inner)


def _class_folders(whole: Folder, earlier_notes: tuple[str, ...] = ()) -> LabelledImages:
    root, left_out = _without_unlabelled(whole)
    found = [(name, *image) for name in sorted(root.folders) for image in root.folders[name].walk(f"{name}/")]
    tables = [name for name in sorted(root.others) if name.lower().endswith((".csv", ".tsv"))]
    if left_out and len({label for label, _, _ in found}) < 2 and not tables:
        raise AvidityError(f"{root.path} has fewer than two class folders. {left_out[0]}")
    if not found or (tables and len({label for label, _, _ in found}) == 1):
        cure = f"If {tables[0]} holds the labels, give that file as DATA." if tables else f"DATA is {KINDS}."
        cure = "If it is one class, give the folder above it." if root.images and not tables else cure
        raise AvidityError(f"{root.path} has no class folders with images in them. {cure}")
    labels, paths, files = zip(*found, strict=True)
    notes = [f"The folders' names are taken as the labels, and {tables[0]} is not read."] if tables else []
    if empty := sorted(root.folders.keys() - set(labels)):
        notes.append(f"These folders in {root.path} have no images, and are no classes: {some(empty)}.")
    if alike := sorted(name for name, part in parts_named(set(labels)).items() if part == "test"):
        notes.append(f"These folders are taken as classes: {some(alike)}. Move away any that is meant for testing.")
    if root.images:
        notes.append(f"These images lie beside the class folders, and are left out: {some(sorted(root.images))}.")
    others = Counter(PurePath(name).suffix for folder in root.folders.values() for name in folder.all_others())
    if others:
        kinds = [f"{count} {suffix or 'without a suffix'}" for suffix, count in others.most_common()]
        notes.append(f"The class folders also hold files that are no images, and are left out: {some(kinds)}.")
    return LabelledImages(FileImages(files), labels, (*earlier_notes, *left_out, *notes), paths)
