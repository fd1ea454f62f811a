"""A table of images, from CSV or Parquet: which of its columns holds the labels, and which the parts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from avidity.data.files import FileImages, ImageFile
from avidity.data.images import Label, LabelledImages
from avidity.data.parts import PART_NAMES, Part, Source
from avidity.errors import AvidityError, some

_LABEL_HEADINGS = ("label", "labels", "class", "classes", "classname", "classlabel", "category", "target", "y")
_FORMULA_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!")
_PART_HEADINGS = ("split", "subset", "partition")


@dataclass(frozen=True)
class Table:
    origin: str
    files: Sequence[ImageFile]
    paths: Sequence[str]
    """As written in it."""
    places: Sequence[str]
    """What to call each row in a message."""
    columns: Mapping[str, Sequence[Label]]
    """All but the images. An empty cell is an empty string."""


def heading_key(heading: str) -> str:
    return re.sub(r"[\s_-]", "", heading).casefold()


def is_label_heading(heading: str) -> bool:
    return heading_key(heading) in _LABEL_HEADINGS


def find_column(headings: Sequence[str], wanted: str) -> str | None:
    return next((heading for heading in headings if heading_key(heading) == heading_key(wanted)), None)


def table_parts(table: Table, label: str | None) -> Source:
    label_column = _label_column(table, label)
    rows: dict[Part, list[int]] = {}
    for row, part in enumerate(_parts(table, label_column)):
        rows.setdefault(part, []).append(row)
    return {part: partial(_labelled, table, label_column, bool(label), own) for part, own in rows.items()}


def _label_column(table: Table, asked: str | None) -> str:
    headings = list(table.columns)
    if asked:
        found = [heading for heading in [find_column(headings, asked)] if heading]
    else:
        known = [heading for heading in headings if is_label_heading(heading)]
        found = [heading for heading in known if heading_key(heading) == "label"] or known
        found = found or [heading for heading in headings if not _names_parts(heading, table.columns[heading])]
    if len(found) == 1:
        return found[0]
    if not headings:
        raise AvidityError(f"{table.origin} has no labels. Add a column called label.")
    problem = f"has no column '{asked}'" if asked else "has no one column that clearly holds the labels"
    raise AvidityError(f"{table.origin} {problem}. Call that column label, or name it with --label: {some(headings)}.")


def _names_parts(heading: str, cells: Sequence[Label]) -> bool:
    parts = {PART_NAMES.get(str(cell).lower()) for cell in set(cells) - {""}}
    return heading_key(heading) in _PART_HEADINGS or (parts > {"train"} and None not in parts)


def _parts(table: Table, label_column: str) -> list[Part]:
    """A column that says train and test is obeyed whatever it is called, or test images would be trained on."""
    found = [name for name, cells in table.columns.items() if name != label_column and _names_parts(name, cells)]
    if len(found) > 1:
        raise AvidityError(f"{table.origin} has several columns that assign parts: {some(found)}. Keep one.")
    cells = table.columns[found[0]] if found else ["train"] * len(table.files)
    for place, cell in zip(table.places, cells, strict=True):
        if str(cell).lower() not in PART_NAMES:
            raise AvidityError(f"{place} has '{cell}' under {found[0]}. Write train, val or test.")
    return [PART_NAMES[str(cell).lower()] for cell in cells]


def _labelled(table: Table, label_column: str, is_named: bool, rows: Sequence[int]) -> LabelledImages:
    columns = {name: [cells[row] for row in rows] for name, cells in table.columns.items()}
    labels = columns[label_column]
    distinct = set(labels)
    for row, label in zip(rows, labels, strict=True):
        if label == "" or label in _FORMULA_ERRORS:
            raise AvidityError(f"{table.places[row]} has no label. Give it one, or remove it.")
        if isinstance(label, str) and label.endswith(".0") and label[:-2] in distinct:
            raise AvidityError(f"{table.places[row]} has the label {label}, and others {label[:-2]}. Write them alike.")
    files, paths = [table.files[row] for row in rows], [table.paths[row] for row in rows]
    is_guess = not (is_named or is_label_heading(label_column))
    notes = (f"The labels are taken from {label_column}.",) if is_guess else ()
    return LabelledImages(FileImages(files), labels, notes, paths, columns)
