"""A table of images, from CSV or Parquet: which of its columns holds the labels, and which the parts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from avidity.data.files import FileImages, ImageFile
from avidity.data.images import LabelledImages
from avidity.data.individuals import names_individuals
from avidity.data.part_columns import assign_parts, part_columns
from avidity.data.parts import Part, Source
from avidity.errors import AvidityError, some
from avidity.task import Label

_LABEL_HEADINGS = ("label", "labels", "class", "classes", "classname", "classlabel", "category", "target")
_NO_LABEL = ("", "NaN", "<NA>", "#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!")
_NO_NUMBER = ("na", "n/a", "nan", "null")
"""Among numbers these mean no label. Among words, NA may be North America."""
_ROW_NUMBERS = ("id", "imageid", "index", "column1", "unnamed:0", "indexlevel0")
_NEVER_GUESSED = ("x", "width", "height", "fold", "kfold", "patient", "patientid")
_OTHER_RANKS = {"kingdom", "phylum", "genus"}
"""Beside these, "class" is one rank of a taxonomy."""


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
    alike = (heading for heading in headings if heading_key(heading) == heading_key(wanted))
    return wanted if wanted in headings else next(alike, None)


def table_parts(table: Table, label: str | None) -> Source:
    assigning = part_columns(table.columns)
    label_column = _label_column(table, label, [heading for heading in table.columns if heading not in assigning])
    assigning.pop(label_column, None)
    parts, notes = assign_parts(assigning, table.places)
    is_only = len(table.columns) == len(assigning) + 1
    if not (label or heading_key(label_column) == "label" or (is_label_heading(label_column) and is_only)):
        notes.append(f"The labels are taken from {label_column}.")
    rows: dict[Part, list[int]] = {}
    for row, part in enumerate(parts):
        rows.setdefault(part, []).append(row)
    return {part: partial(_labelled, table, label_column, tuple(notes), own) for part, own in rows.items()}


def _label_column(table: Table, asked: str | None, unassigned: Sequence[str]) -> str:
    """`unassigned` are the columns that assign no parts."""
    headings = list(table.columns)
    if asked:
        found = [heading for heading in [find_column(headings, asked)] if heading]
    else:
        found = [heading for heading in headings if heading_key(heading) == "label"] or _likely_labels(unassigned)
    if len(found) == 1:
        return found[0]
    if not headings:
        raise AvidityError(f"{table.origin} has no labels. Add a column called label.")
    problem = f"has no column '{asked}'" if asked else "has no one column that clearly holds the labels"
    raise AvidityError(f"{table.origin} {problem}. Call that column label, or name it with --label: {some(headings)}.")


def _likely_labels(headings: Sequence[str]) -> list[str]:
    keys = {heading: heading_key(heading) for heading in headings}
    if known := [heading for heading in headings if is_label_heading(heading)]:
        return [] if "class" in keys.values() and _OTHER_RANKS.intersection(keys.values()) else known
    if len(headings) == 1:
        return [heading for heading, key in keys.items() if key not in _NEVER_GUESSED]
    # Beside x, or anything that could be a label, y may be a coordinate.
    rest = [heading for heading, key in keys.items() if key not in _ROW_NUMBERS and not names_individuals(heading)]
    return rest if [keys[heading] for heading in rest] == ["y"] else []


def _labelled(table: Table, label_column: str, notes: tuple[str, ...], rows: Sequence[int]) -> LabelledImages:
    columns = {name: [cells[row] for row in rows] for name, cells in table.columns.items()}
    labels = columns[label_column]
    distinct = set(labels)
    blanks = {label for label in distinct if str(label).lower() in _NO_NUMBER}
    numbers = {label for label in distinct if re.fullmatch(r"-?\d+(\.\d+)?", str(label))}
    are_numbers = len(numbers) > 1 and distinct == numbers | blanks
    for row, label in zip(rows, labels, strict=True):
        if label in _NO_LABEL or (are_numbers and label in blanks):
            raise AvidityError(f"{table.places[row]} has no label. Give it one, or remove it.")
        if isinstance(label, str) and label.endswith(".0") and label[:-2] in distinct:
            raise AvidityError(f"{table.places[row]} has the label {label}, and others {label[:-2]}. Write them alike.")
    files, paths = [table.files[row] for row in rows], [table.paths[row] for row in rows]
    return LabelledImages(FileImages(files), labels, notes, paths, columns)
