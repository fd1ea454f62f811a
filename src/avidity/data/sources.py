"""Recognises what DATA and INPUT are."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from avidity.data.archives import is_archive, list_archive, unwrapped
from avidity.data.array_files import idx_parts, npz_parts, read_npy
from avidity.data.columns import table_parts
from avidity.data.files import FileImages, ImageFile
from avidity.data.folders import folder_parts, list_folder
from avidity.data.images import Canvas, Images, LabelledImages, Pace, unhurried
from avidity.data.named import named_parts
from avidity.data.parquet import find_shards, parquet_parts, read_parquet
from avidity.data.parts import KINDS, Source
from avidity.data.spreadsheets import is_spreadsheet, read_spreadsheet
from avidity.errors import AvidityError
from avidity.settings import DataSettings


@dataclass(frozen=True)
class InMemory:
    """Labelled images that a Python caller holds."""

    part: LabelledImages

    def __str__(self) -> str:
        return "X"


Data = str | InMemory


def open_source(data: Data, settings: DataSettings, pace: Pace = unhurried) -> Source:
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
        folder = list_folder(str(path))
        if any(part.has_images() for part in folder.folders.values()) or not find_shards(path):
            return folder_parts(folder)
    if shards := find_shards(path):
        return parquet_parts(path, shards, settings.label, pace)
    if path.suffix.lower() == ".npz":
        return npz_parts(path, settings.group, pace)
    if is_archive(path):
        return folder_parts(unwrapped(list_archive(path, pace)))
    if is_spreadsheet(path):
        return table_parts(read_spreadsheet(path), settings.label)
    raise AvidityError(f"{data} is not a kind of data that avidity reads. DATA is {KINDS}.")


def open_inputs(inputs: Sequence[Path], canvas: Canvas) -> list[Images]:
    """In the order given."""
    opened: list[Images] = []
    for path in inputs:
        if not path.exists():
            raise AvidityError(
                f"{path} does not exist. INPUT is an image, an .npy array, or a folder, archive or table of images."
            )
        if path.suffix.lower() == ".npz":
            raise AvidityError(f"predict takes no .npz. Score {path} with evaluate, or save its images as an .npy.")
        if path.suffix.lower() == ".npy":
            opened.append(read_npy(path, canvas))
        elif not (files := _files_in(path)):
            raise AvidityError(f"There are no image files in {path}. Name a folder that has some, or an .npy array.")
        elif opened and isinstance(opened[-1], FileImages):
            opened[-1].files += files
        else:
            opened.append(FileImages(files))
    return opened


def _files_in(path: Path) -> Sequence[ImageFile]:
    if path.is_dir() or is_archive(path):
        folder = list_folder(str(path)) if path.is_dir() else list_archive(path, unhurried)
        if files := [file for _, file in folder.walk()]:
            return files
    if shards := find_shards(path):
        return read_parquet(shards, unhurried).files
    if path.is_dir() or is_archive(path):
        return []
    return read_spreadsheet(path).files if is_spreadsheet(path) else [ImageFile(str(path))]
