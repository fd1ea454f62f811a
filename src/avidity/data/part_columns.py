"""Finds the columns of a table that assign its rows to the training, validation and test splits."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from avidity.data.parts import PART_NAMES, Part, other_words, part_named, parts_named, surely_held_out, words_in
from avidity.errors import AvidityError, some
from avidity.task import Label

_PART_HEADINGS = ("split", "subset", "partition")
_LISTING_HEADINGS = ("traintest", "trainortest", "traintestsplit", "trainvaltest")
_LIKELY_HEADING_WORDS = {*_PART_HEADINGS, "splits", "set", "dataset", "usage", "fold", "part", "phase", "stage"}
_FLAG_HEADING_WORDS = {"is", "in", "use", "used", "as", "flag"}
_MOST_NAMES = 200
"""A column with more distinct values than this is not a split column, and would be slow to search for split names."""
_YES, _NO = {"1", "1.0", "true", "t", "yes", "y", "x"}, {"0", "0.0", "false", "f", "no", "n"}
"""The lower-case cell values that mean yes (`_YES`) and no (`_NO`) in a flag column such as is_test."""
_PREFERENCE: tuple[Part, ...] = ("train", "test", "val")
"""A row goes to the first of these splits that its cells allow, so is_test=0 means train and is_train=0 means test."""

Columns = Mapping[str, Sequence[Label]]
"""A table's cells, by column heading."""


@dataclass(frozen=True)
class PartColumn:
    """A table column that assigns rows to splits, either by name (split=train) or as a flag (is_test=1)."""

    cells: Sequence[Label]
    meanings: Mapping[Label, set[Part]]
    """For each cell value, the splits that its row may be in. A value that is not listed here is an error."""
    cure: str
    """The advice that ends the error message about an unrecognised cell value."""


def part_columns(columns: Columns) -> dict[str, PartColumn]:
    """Return the columns that assign rows to splits, by heading.

    Cell values count for more than headings, because overlooking such a column would train on test images.
    """
    named = {heading: column for heading, cells in columns.items() if (column := _split_name_column(heading, cells))}
    has_test = any({"test"} in column.meanings.values() for column in named.values())
    rest = [heading for heading in columns if not (has_test and _is_ambiguous_flag(heading))]
    return {heading: column for heading in rest if (column := _split_flag_column(heading, columns))} | named


def assign_parts(columns: Mapping[str, PartColumn], places: Sequence[str]) -> tuple[list[Part], list[str]]:
    """Return each row's split, and notes on how values other than train, val and test were interpreted.

    `places` names each row for error messages.
    """
    # A column that says train in every row only records where the rows came from, so it overrules no other.
    columns = {
        heading: column
        for heading, column in columns.items()
        if any(column.meanings.get(cell) != {"train"} for cell in set(column.cells))
    }
    if not columns:
        return ["train"] * len(places), []
    rows = list(zip(*(column.cells for column in columns.values()), strict=True))
    parts: dict[tuple[Label, ...], Part] = {}
    for cells, place in zip(rows, places, strict=True):
        if cells not in parts:
            parts[cells] = _part_of_row(columns, cells, place)
    readings = [
        f"{'/'.join(map(repr, cells))} is {part}"
        for cells, part in parts.items()
        if any(str(cell).lower() not in PART_NAMES for cell in cells)
    ]
    notes = [f"The parts are taken from {'/'.join(columns)}: {some(readings)}."] if readings else []
    return [parts[cells] for cells in rows], notes


def _part_of_row(columns: Mapping[str, PartColumn], cells: Sequence[Label], place: str) -> Part:
    """Return the split of one row, given its cell in each of the split columns."""
    allowed = set(_PREFERENCE)
    for (heading, column), cell in zip(columns.items(), cells, strict=True):
        if cell not in column.meanings:
            content = f"'{cell}'" if cell != "" else "nothing"
            raise AvidityError(f"{place} has {content} under {heading}. {column.cure}")
        allowed &= column.meanings[cell]
    if not allowed:
        raise AvidityError(f"{place} is put in different parts by the columns {some(list(columns))}. Keep one.")
    return min(allowed, key=_PREFERENCE.index)


def _split_name_column(heading: str, cells: Sequence[Label]) -> PartColumn | None:
    """Parse a column of split names, such as train and test. Return None if the column holds something else."""
    counts, words = Counter(map(str, cells)), words_in(heading)
    has_blanks = bool(counts.pop("", 0))
    named = parts_named(counts) if len(counts) <= _MOST_NAMES else {}
    is_likely = bool(_LIKELY_HEADING_WORDS.intersection(words))
    is_sure = "".join(words) in (*_PART_HEADINGS, *_LISTING_HEADINGS) and not any(map(str.isdigit, heading))
    if not is_sure:
        held_out, parts = surely_held_out(named), set(named.values())
        has_train = any(part == "train" and not other_words(name) for name, part in named.items())
        is_whole = len(named) == len(counts)
        is_most = 2 * len(named) > len(counts) or 2 * sum(counts[name] for name in named) > counts.total()
        if not (
            (is_likely and (held_out or has_train or (is_whole and len(parts) > 1)))
            or (held_out and is_most and len(parts) > 1)  # train, test and a typo
            or (held_out and is_whole and has_blanks)  # Only the test rows are marked.
            or (has_train and is_whole and len(parts) > 1)  # train and test_unseen
        ):
            return None
    # The column is now known to assign splits, so "dev" counts as one even without "train" beside it.
    meanings = {cell: {part} for cell in set(cells) if (part := named.get(str(cell)) or part_named(str(cell)))}
    return PartColumn(cells, meanings, "Write train, val or test or, if it does not assign parts, remove that column.")


def _is_ambiguous_flag(heading: str) -> bool:
    """Return whether a flag's heading is ambiguous: "train" may mark photos of trains, and "is_valid" good data."""
    words = words_in(heading)
    return words == ["is", "valid"] or (len(words) == 1 and words[0] not in ("holdout", "heldout"))


def _split_flag_column(heading: str, columns: Columns) -> PartColumn | None:
    """Parse a yes/no column that assigns a split, such as is_test. Return None if the column is something else."""
    part, cells = part_named(heading), columns[heading]
    if not part or not _FLAG_HEADING_WORDS.issuperset(other_words(heading)):
        return None
    answers = Counter(str(cell).lower() for cell in cells)
    yes, no = (sum(answers[word] for word in words) for words in (_YES, _NO))
    if _is_ambiguous_flag(heading):
        is_one_of_many = sum(_are_flags(other) for name, other in columns.items() if not part_named(name)) > 1
        if (
            len(columns) == 1
            or not _are_flags(cells)
            or (part == "val" and 2 * yes >= len(cells))
            or (part == "train" and 2 * yes < len(cells) and is_one_of_many)
            or yes in (0, len(cells))
        ):
            return None
    elif "is" not in words_in(heading) and not _are_flags(cells):
        return None
    # A blank cell means no only if the column has no explicit no.
    meanings = {word: {part} if word in _YES else set(_PREFERENCE) - {part} for word in _YES | (_NO if no else {""})}
    known = {cell: meanings[str(cell).lower()] for cell in set(cells) if str(cell).lower() in meanings}
    return PartColumn(cells, known, "Write 1 or 0 or, if it does not assign parts, rename that column.")


def _are_flags(cells: Sequence[Label]) -> bool:
    """Return whether over 90% of the non-blank cells say yes or no, which allows for a few typos."""
    filled = [str(cell).lower() for cell in cells if cell != ""]
    return sum(cell in _YES or cell in _NO for cell in filled) > 0.9 * len(filled)
