"""Finds the label column and the split columns in a table of images that was read from CSV or Parquet."""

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
"""Values that mean a missing label only if the other labels are numbers. Among words, NA may be North America."""
_ROW_NUMBERS = ("id", "imageid", "index", "column1", "unnamed:0", "indexlevel0")
_NEVER_GUESSED = ("x", "width", "height", "fold", "kfold", "patient", "patientid")
_OTHER_RANKS = {"kingdom", "phylum", "genus"}
"""Beside any of these headings, "class" is a taxonomic rank and not necessarily the label."""


@dataclass(frozen=True)
class Table:
    """A table with one image per row, read from CSV or Parquet."""

    origin: str
    """The name of the table's file, for messages."""
    files: Sequence[ImageFile]
    paths: Sequence[str]
    """Each image's path as the table gives it."""
    places: Sequence[str]
    """The name of each row in messages, such as "Line 3 of labels.csv"."""
    columns: Mapping[str, Sequence[Label]]
    """The cells of every column except the image column, by heading. An empty cell is an empty string."""


def heading_key(heading: str) -> str:
    """Normalise a column heading for comparison: lower case, without spaces, underscores and hyphens."""
    return re.sub(r"[\s_-]", "", heading).casefold()


def is_label_heading(heading: str) -> bool:
    """Return whether a column heading is a usual one for labels, such as label, class or target."""
    return heading_key(heading) in _LABEL_HEADINGS


def find_column(headings: Sequence[str], wanted: str) -> str | None:
    """Return the heading that equals `wanted`, or else one that differs only in case and separators, or else None."""
    alike = (heading for heading in headings if heading_key(heading) == heading_key(wanted))
    return wanted if wanted in headings else next(alike, None)


def table_parts(table: Table, label: str | None) -> Source:
    """Return the splits of a table. `label` is the heading of the label column, or None to detect it."""
    split_columns = part_columns(table.columns)
    label_column = _label_column(table, label, [heading for heading in table.columns if heading not in split_columns])
    split_columns.pop(label_column, None)
    parts, notes = assign_parts(split_columns, table.places)
    is_only_candidate = len(table.columns) == len(split_columns) + 1
    if not (label or heading_key(label_column) == "label" or (is_label_heading(label_column) and is_only_candidate)):
        notes.append(f"The labels are taken from {label_column}.")
    rows: dict[Part, list[int]] = {}
    for row, part in enumerate(parts):
        rows.setdefault(part, []).append(row)
    return {part: partial(_labelled, table, label_column, tuple(notes), part_rows) for part, part_rows in rows.items()}


def _label_column(table: Table, asked: str | None, unassigned: Sequence[str]) -> str:
    """Return the heading of the label column. `asked` is the --label option; `unassigned` omits the split columns."""
    headings = list(table.columns)
    if asked:
        found = [heading for heading in [find_column(headings, asked)] if heading]
    else:
        found = [heading for heading in headings if heading_key(heading) == "label"] or _likely_labels(unassigned)
    if len(found) == 1:
        return found[0]
    if not headings:
        raise AvidityError(f"{table.origin} has no labels. Add a column called label.")
    problem = f"has no column '{asked}'" if asked else "has no single column that clearly holds the labels"
    raise AvidityError(f"{table.origin} {problem}. Call that column label, or name it with --label: {some(headings)}.")


def _likely_labels(headings: Sequence[str]) -> list[str]:
    """Return the headings that probably hold the labels, for a table with no column called label."""
    keys = {heading: heading_key(heading) for heading in headings}
    if known := [heading for heading in headings if is_label_heading(heading)]:
        return [] if "class" in keys.values() and _OTHER_RANKS.intersection(keys.values()) else known
    if len(headings) == 1:
        return [heading for heading, key in keys.items() if key not in _NEVER_GUESSED]
    # y is the label only if no other column could be, since beside x it may be a coordinate.
    rest = [heading for heading, key in keys.items() if key not in _ROW_NUMBERS and not names_individuals(heading)]
    return rest if [keys[heading] for heading in rest] == ["y"] else []


def _labelled(table: Table, label_column: str, notes: tuple[str, ...], rows: Sequence[int]) -> LabelledImages:
    """Return these rows of a table as labelled images. Raise if a label is missing or is spelled in two ways."""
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
