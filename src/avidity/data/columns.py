"""Finds the label columns and the split columns in a table of images that was read from CSV or Parquet."""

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
from avidity.settings import DataSettings
from avidity.task import Label
from avidity.task.numbers import are_answers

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


def table_parts(table: Table, settings: DataSettings) -> Source:
    """Return the splits of a table. Its label columns are detected, unless the settings name them."""
    split_columns = part_columns(table.columns)
    unassigned = [heading for heading in table.columns if heading not in split_columns]
    headings = _named_columns(table, settings.label) if settings.label else _label_columns(table, unassigned, settings)
    split_columns = {heading: column for heading, column in split_columns.items() if heading not in headings}
    parts, notes = assign_parts(split_columns, table.places)
    is_plain = heading_key(headings[0]) == "label" or (is_label_heading(headings[0]) and len(unassigned) == 1)
    if not (settings.label or is_plain or headings[1:]):
        notes.append(f"The labels are taken from {headings[0]}.")
    rows: dict[Part, list[int]] = {}
    for row, part in enumerate(parts):
        rows.setdefault(part, []).append(row)
    load = partial(_labelled, table, headings, tuple(notes), may_be_empty=settings.task == "multilabel")
    return {part: partial(load, part_rows) for part, part_rows in rows.items()}


def _named_columns(table: Table, asked: str | Sequence[str]) -> tuple[str, ...]:
    """Return the headings that --label names. Commas separate them, unless a heading has the commas too."""
    headings, found = list(table.columns), []
    for text in [asked] if isinstance(asked, str) else asked:
        for name in [text] if find_column(headings, text) else map(str.strip, text.split(",")):
            if not (heading := find_column(headings, name)):
                raise _no_labels(table, f"has no column '{name}'" + f", nor one called '{text}'" * (name != text))
            found.append(heading)
    return tuple(dict.fromkeys(found))


def _label_columns(table: Table, unassigned: Sequence[str], settings: DataSettings) -> tuple[str, ...]:
    """Return the headings of the columns that hold the labels. `unassigned` omits the split columns."""
    found = [heading for heading in table.columns if heading_key(heading) == "label"] or _likely_labels(unassigned)
    if len(found) == 1:
        return (found[0],)
    group = find_column(unassigned, settings.group or "")
    rest = [own for own in unassigned if heading_key(own) not in (*_ROW_NUMBERS, *_NEVER_GUESSED) and own != group]
    flags = tuple(heading for heading in rest if are_answers(table.columns[heading]) and not names_individuals(heading))
    if not found and len(flags) > 1 and settings.task != "regression":
        return flags
    raise _no_labels(table, "has no single column that clearly holds the labels")


def _no_labels(table: Table, problem: str) -> AvidityError:
    if not (headings := list(table.columns)):
        return AvidityError(f"{table.origin} has no labels. Add a column called label.")
    return AvidityError(f"{table.origin} {problem}. Call that column label, or name it with --label: {some(headings)}.")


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


def _labelled(
    table: Table, headings: tuple[str, ...], notes: tuple[str, ...], rows: Sequence[int], *, may_be_empty: bool
) -> LabelledImages:
    """Return these rows of a table as labelled images."""
    columns = {name: [cells[row] for row in rows] for name, cells in table.columns.items()}
    files, paths, places = (
        [table.files[row] for row in rows],
        *([own[row] for row in rows] for own in (table.paths, table.places)),
    )
    if not headings[1:] and not (may_be_empty and are_answers(columns[headings[0]])):
        _require_labels(columns[headings[0]], places, may_be_empty=may_be_empty)
    labels = list(zip(*map(columns.__getitem__, headings), strict=True)) if headings[1:] else columns[headings[0]]
    return LabelledImages(FileImages(files), labels, notes, paths, columns, headings, places)


def _require_labels(labels: Sequence[Label], places: Sequence[str], *, may_be_empty: bool) -> None:
    """Raise if a label in a lone column is missing."""
    distinct = set(labels)
    blanks = {label for label in distinct if str(label).lower() in _NO_NUMBER}
    numbers = {label for label in distinct if re.fullmatch(r"-?\d+(\.\d+)?", str(label))}
    are_numbers = len(numbers) > 1 and distinct == numbers | blanks
    for place, label in zip(places, labels, strict=True):
        if (label in _NO_LABEL or (are_numbers and label in blanks)) and not (may_be_empty and label == ""):
            cure = "Give it one, or remove it."
            if set(map(str, distinct)) == {"1", ""}:
                cure = "The column holds only 1s and empty cells; write 0 where the label is absent."
            elif not may_be_empty and any(";" in str(other) for other in distinct):
                cure += " If an image may have several labels or none, add --task multilabel."
            raise AvidityError(f"{place} has no label. {cure}")
