"""The columns of a table that say which rows are for training, validation and testing."""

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
"""A column with more distinct cells holds something else, and is slow to look through."""
_YES, _NO = {"1", "1.0", "true", "t", "yes", "y", "x"}, {"0", "0.0", "false", "f", "no", "n"}
_PREFERENCE: tuple[Part, ...] = ("train", "test", "val")
"""A row takes the first that its cells allow, so is_test=0 trains and is_train=0 tests."""

Columns = Mapping[str, Sequence[Label]]


@dataclass(frozen=True)
class PartColumn:
    cells: Sequence[Label]
    meanings: Mapping[Label, set[Part]]
    """The parts that a cell allows its row. A cell that is missing here is an error."""
    cure: str


def part_columns(columns: Columns) -> dict[str, PartColumn]:
    """Known by their cells more than by their headings, since one that is missed has test images trained on."""
    named = {heading: column for heading, cells in columns.items() if (column := _of_names(heading, cells))}
    has_test = any({"test"} in column.meanings.values() for column in named.values())
    rest = [heading for heading in columns if not (has_test and _is_doubtful(heading))]
    return {heading: column for heading in rest if (column := _of_flags(heading, columns))} | named


def assign_parts(columns: Mapping[str, PartColumn], places: Sequence[str]) -> tuple[list[Part], list[str]]:
    """Each row's part, and notes on how cells other than train, val and test were taken."""
    # A column that says train throughout overrules no other: it only tells where the rows came from.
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
    allowed = set(_PREFERENCE)
    for (heading, column), cell in zip(columns.items(), cells, strict=True):
        if cell not in column.meanings:
            content = f"'{cell}'" if cell != "" else "nothing"
            raise AvidityError(f"{place} has {content} under {heading}. {column.cure}")
        allowed &= column.meanings[cell]
    if not allowed:
        raise AvidityError(f"{place} is put in different parts by the columns {some(list(columns))}. Keep one.")
    return min(allowed, key=_PREFERENCE.index)


def _of_names(heading: str, cells: Sequence[Label]) -> PartColumn | None:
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
    # Here dev needs no train beside it.
    meanings = {cell: {part} for cell in set(cells) if (part := named.get(str(cell)) or part_named(str(cell)))}
    return PartColumn(cells, meanings, "Write train, val or test or, if it does not assign parts, remove that column.")


def _is_doubtful(heading: str) -> bool:
    """Such a flag may as well say that a photo shows a train, or that a measurement is valid."""
    words = words_in(heading)
    return words == ["is", "valid"] or (len(words) == 1 and words[0] not in ("holdout", "heldout"))


def _of_flags(heading: str, columns: Columns) -> PartColumn | None:
    """A column such as is_test."""
    part, cells = part_named(heading), columns[heading]
    if not part or not _FLAG_HEADING_WORDS.issuperset(other_words(heading)):
        return None
    answers = Counter(str(cell).lower() for cell in cells)
    yes, no = (sum(answers[word] for word in words) for words in (_YES, _NO))
    if _is_doubtful(heading):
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
    # A blank means no only where nothing else does.
    meanings = {word: {part} if word in _YES else set(_PREFERENCE) - {part} for word in _YES | (_NO if no else {""})}
    known = {cell: meanings[str(cell).lower()] for cell in set(cells) if str(cell).lower() in meanings}
    return PartColumn(cells, known, "Write 1 or 0 or, if it does not assign parts, rename that column.")


def _are_flags(cells: Sequence[Label]) -> bool:
    """Whether the cells say yes or no, but for the odd typo."""
    filled = [str(cell).lower() for cell in cells if cell != ""]
    return sum(cell in _YES or cell in _NO for cell in filled) > 0.9 * len(filled)
