"""Reads the kind of task from the training labels, and refuses where they could mean either of two."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from avidity.data.images import LabelledImages
from avidity.errors import AvidityError, some
from avidity.settings import DataSettings, TaskKind
from avidity.task import Cell
from avidity.task.numbers import THOUSANDS, answers_in, are_answers, numbers_in

_SELDOM = 2
"""A value seldom recurs if at most this many images have it."""
_SURELY_CLASSES = 5
"""Up to this many distinct values are classes, however few images each has."""
_MANY_VALUES = 20
_MOSTLY = 0.8
"""A column is one of numbers if this share of its cells are, so that a typo in it gets an error."""


def task_kind(train: LabelledImages, settings: DataSettings) -> tuple[TaskKind, list[str]]:
    """Return the kind of task, and notes that say what was chosen."""
    if len(train.label_columns) > 1 and (settings.order or settings.task == "ordinal"):
        raise AvidityError("Grades must be in one column. Name it with --label.")
    if settings.task != "auto":
        return settings.task, []
    if settings.order:
        return "ordinal", []
    if len(train.label_columns) > 1:
        return _kind_of_several(train, settings)
    if settings.prefer_classes or not train.label_columns:
        return "classification", []
    cells, column = train.cells()[0], train.label_columns[0]
    # Separators of thousands get their error later, if these are measurements.
    numbers = {cell: float(re.sub("[.,]", "", str(cell))) for cell in set(cells) if THOUSANDS.fullmatch(str(cell))}
    numbers |= numbers_in(cells)
    if sum(cell in numbers for cell in cells) >= _MOSTLY * len(cells):
        return _kind_of_numbers(Counter(numbers[cell] for cell in cells if cell in numbers), column)
    if rows := _rows_with_lists(cells):
        raise AvidityError(
            f"{train.place(rows[0])} has '{cells[rows[0]]}', which could be one class or several labels. "
            "Add --task multilabel or --task classification."
        )
    return "classification", []


def split_labels(cells: Sequence[Cell], known: Collection[str] = ()) -> dict[Cell, list[str]]:
    """Return the labels in each distinct cell, such as a;b, a|b, "a, b" or ['a', 'b'].

    A column has one separator, and no `known` label holds it.
    """
    texts = {cell: str(cell).strip("[]") if str(cell).startswith("[") else str(cell) for cell in set(cells)}
    usable = (mark for mark in ";|," if not any(mark in label for label in known))
    separator = next((mark for mark in usable if any(mark in text for text in texts.values())), ";")
    pieces = {cell: (piece.strip().strip("'\"") for piece in text.split(separator)) for cell, text in texts.items()}
    return {cell: list(filter(None, own)) for cell, own in pieces.items()}


def _rows_with_lists(cells: Sequence[Cell]) -> list[int]:
    """A comma or a bar is common in a class's name, so it counts only if a label beside it also stands alone."""
    pieces = split_labels(cells)
    alone = {own[0] for own in pieces.values() if len(own) == 1}
    lists = {cell for cell, own in pieces.items() if len(own) > 1 and (";" in str(cell) or alone.intersection(own))}
    return [row for row, cell in enumerate(cells) if cell in lists]


def _kind_of_numbers(counts: Counter[float], column: str) -> tuple[TaskKind, list[str]]:
    rare = sum(count <= _SELDOM for count in counts.values())
    are_mostly_rare = 2 * rare > len(counts) > _SURELY_CLASSES
    if any(value % 1 > 0 for value in counts):
        if are_mostly_rare or (rare and len(counts) > _MANY_VALUES):
            return "regression", [f"The task is regression, since {column} holds fractions that seldom recur."]
    elif are_mostly_rare:
        raise AvidityError(
            f"Most of the {len(counts):,} whole numbers in {column} occur only once or twice, so they could be "
            "measurements or classes. Add --task regression or --task classification."
        )
    is_a_numbering = sorted(counts) in (list(range(len(counts))), list(range(1, len(counts) + 1)))
    is_plain = len(counts) <= 2 or (is_a_numbering and not rare and column in ("y", "label"))
    advice = "If they are measurements or grades, add --task regression or --task ordinal."
    return "classification", [] if is_plain else [
        f"The {len(counts):,} numbers in {column} are taken as classes. {advice}"
    ]


def _kind_of_several(train: LabelledImages, settings: DataSettings) -> tuple[TaskKind, list[str]]:
    columns, listed = train.cells(), some(train.label_columns)
    flags = [name for name, cells in zip(train.label_columns, columns, strict=True) if are_answers(cells)]
    if len(flags) == len(columns):
        answers = answers_in([cell for cells in columns for cell in cells])
        if all(sum(answers.get(cell, 2) for cell in row) == 1 for row in zip(*columns, strict=True)):
            return "classification", [f"Each image has exactly one of {listed}, so they are classes."] * bool(
                train.places
            )
        return "multilabel", [f"The task is multilabel, with the labels {listed}."]
    if settings.prefer_classes:
        raise AvidityError("Several columns of labels must hold only 0 and 1. For numbers, use ImageRegressor.")
    if flags:
        raise AvidityError(
            f"Of the columns {listed}, only {some(flags)} hold 0 and 1. Name columns of one kind with --label, or add "
            "--task regression."
        )
    if not all(len(numbers_in(cells)) > len(set(cells)) / 2 for cells in columns):
        raise AvidityError(f"The columns {listed} must hold either numbers, or 1 and 0 for yes and no.")
    return "regression", [f"The task is regression, on the columns {listed}."]
