"""Turns the labels as the user gave them into arrays: class numbers, rows of 0 and 1, or rows of numbers."""

import math
import unicodedata
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from avidity.data.columns import find_column
from avidity.data.images import LabelledImages
from avidity.data.limits import MOST_CLASSES
from avidity.data.task_kind import split_labels
from avidity.errors import AvidityError, some
from avidity.settings import TaskKind
from avidity.task import Cell, Indices, Label, Labels
from avidity.task.numbers import THOUSANDS, answers_in, are_answers, numbers_in

_LARGEST = 1e30
_FINEST = 1e-5
"""Networks compute in float32, so a column's values must differ by at least this share of their size."""


def names_in(train: LabelledImages, kind: TaskKind, order: Sequence[Label], origin: str) -> tuple[Label, ...]:
    """Return the names of the classes, the labels or the columns. `order` is that of the grades, if it is given."""
    columns = train.label_columns
    if kind == "regression":
        return columns or ("value",)
    if kind == "multilabel":
        if len(columns) > 1 or are_answers(train.cells()[0]):
            return columns or ("label",)
        return _sorted([label for labels in split_labels(train.cells()[0]).values() for label in labels], origin)
    labels = _one_class_each(train)
    classes = _sorted(labels, origin)
    if len(classes) < 2:
        raise AvidityError(f"{origin} has only one class, '{classes[0]}'. A classifier needs images of two or more.")
    if len(classes) == len(labels):
        raise AvidityError(
            f"Each of the {len(classes):,} images in {origin} has a label of its own. Add more images of each class "
            "or, if the labels are measurements, add --task regression."
        )
    return _in_order(classes, order) if kind == "ordinal" else classes


def encoded(part: LabelledImages, kind: TaskKind, names: Sequence[Label], holder: str | None) -> Labels:
    """Return a part's labels as an array. `names` come from the training part.

    `holder` names this part in the error about a new class. Without it, a new class gets the number -1.
    """
    if kind == "regression":
        return _matrix(part, names, _finite_numbers, "a finite number")
    if kind != "multilabel":
        return number_labels(_one_class_each(part), names, holder)
    if not _has_lists(part, names):
        return _matrix(part, names, answers_in, "1, 0 or, if it is unknown, nothing")
    cells, known = part.cells()[0], list(map(_spelling, names))
    lists = {cell: set(map(_spelling, labels)) for cell, labels in split_labels(cells, known).items()}
    rows = {cell: np.array([name in labels for name in known], np.float32) for cell, labels in lists.items()}
    return np.stack([rows[cell] for cell in cells])


def unseen_labels(parts: Sequence[LabelledImages], kind: TaskKind, names: Sequence[Label]) -> list[str]:
    """Return the labels in cells such as a;b that training did not have. They cannot be predicted or scored."""
    known = set(map(_spelling, names))
    with_lists = (part.cells()[0] for part in parts if kind == "multilabel" and _has_lists(part, names))
    found = {_spelling(label) for cells in with_lists for own in split_labels(cells, known).values() for label in own}
    return sorted(found - known)


def _has_lists(part: LabelledImages, names: Sequence[Label]) -> bool:
    return len(part.label_columns) < 2 and not (len(names) == 1 and are_answers(part.cells()[0]))


def require_variety(train: LabelledImages, labels: Labels, kind: TaskKind, names: Sequence[Label]) -> None:
    """Raise unless each column of the training labels has something to learn."""
    for name, column in zip(names, labels.T, strict=True) if labels.ndim == 2 else ():
        if kind == "regression" and column.min() == column.max():
            raise AvidityError(
                f"{train.place(0)} has {column[0]:g} under {name}, and so has every other training image. "
                "A constant cannot be learned. Check the column."
            )
        if kind == "regression" and np.ptp(column) < _FINEST * np.abs(column).max():
            raise AvidityError(f"The values of {name} differ only after five digits. Subtract a constant from them.")
        if kind == "multilabel" and np.isnan(column).any() and not (column == 0).any():
            raise AvidityError(
                f"{name} holds only 1s and empty cells, and an empty cell could mean no or unknown. "
                "Write 0 where the label is absent."
            )
    if kind == "multilabel" and not ((labels == 0).any(0) & (labels == 1).any(0)).any():
        raise AvidityError("All training images have the same labels, so there is nothing to learn. Check the columns.")


def number_labels(labels: Sequence[Label], classes: Sequence[Label], holder: str | None) -> Indices:
    """Return each label's class number. Labels match by name, so 7 in an array and a folder 7 are one class."""
    known = {_spelling(name): number for number, name in enumerate(classes)}
    numbers = {label: known.get(_spelling(label), None if holder else -1) for label in set(labels)}
    if unknown := sorted(str(label) for label, number in numbers.items() if number is None):
        raise AvidityError(
            f"{holder} has classes that training did not: {some(unknown)}. "
            f"Remove them or rename them to one of: {some(list(known))}."
        )
    return np.array([numbers[label] for label in labels], np.int64)


def _spelling(label: Cell) -> str:
    # macOS and Windows encode an accented letter differently.
    return unicodedata.normalize("NFC", str(label))


def _sorted(labels: Sequence[Label], origin: str) -> tuple[Label, ...]:
    distinct = sorted(set(labels), key=lambda label: (isinstance(label, str), label))
    if len(classes := tuple({_spelling(label): label for label in distinct}.values())) > MOST_CLASSES:
        raise AvidityError(
            f"{origin} has {len(classes):,} classes, and the most is {MOST_CLASSES:,}. "
            "Look whether its labels are really names or measurements."
        )
    return classes


def _in_order(classes: Sequence[Label], order: Sequence[Label]) -> tuple[Label, ...]:
    if order:
        places = {_spelling(name): place for place, name in enumerate(order)}
        if missing := [str(name) for name in classes if _spelling(name) not in places]:
            raise AvidityError(
                f"--order lacks the grades {some(missing)}. List every grade as it is spelled, lowest first."
            )
        if len(order) > len(classes):
            raise AvidityError(f"--order must list each grade once, and no others: {some(list(map(str, classes)))}.")
        return tuple(sorted(classes, key=lambda name: places[_spelling(name)]))
    if len(numbers := _finite_numbers(classes)) < len(classes):
        words = some([str(name) for name in classes if name not in numbers])
        raise AvidityError(f"The grades {words} are not numbers. Give their order, as in --order none,mild,severe.")
    return tuple(sorted(classes, key=numbers.__getitem__))


def _one_class_each(part: LabelledImages) -> list[Label]:
    """Return each image's class. Of several columns, it is the one that holds the 1."""
    if len(part.label_columns) < 2:
        labels = [str(cell) if isinstance(cell, float) else cell for cell in part.cells()[0]]
        distinct = set(labels) if part.places else set()
        if twice := {label for label in distinct if str(label).endswith(".0") and str(label)[:-2] in distinct}:
            label = str(labels[row := min(map(labels.index, twice))])
            raise AvidityError(f"{part.place(row)} has the label {label}, and others {label[:-2]}. Write them alike.")
        return labels
    ones = _matrix(part, part.label_columns, answers_in, "1 or 0") == 1
    if (counts := ones.sum(1)).min() != 1 or counts.max() != 1:
        row = int(np.argmax(counts != 1))
        raise AvidityError(
            f"{part.place(row)} has {counts[row]} classes. Give it exactly one, or add --task multilabel."
        )
    # An array's columns have no names, so its classes are numbers.
    return [part.label_columns[at] if part.places else at for at in ones.argmax(1).tolist()]


def _finite_numbers(cells: Sequence[Cell]) -> dict[Cell, float]:
    return {cell: number for cell, number in numbers_in(cells).items() if math.fabs(number) < _LARGEST}


def _matrix(
    part: LabelledImages, names: Sequence[Label], read: Callable[[Sequence[Cell]], Mapping[Cell, float]], wanted: str
) -> Labels:
    """Return the columns with those names. A single column, or an array's, need not have the same names."""
    headings, columns = part.label_columns or ("the label",), part.cells()
    matches = [find_column(headings, str(name)) for name in names]
    if None in matches and (len(columns) != len(names) or (part.places and len(names) > 1)):
        raise AvidityError(f"The labels are under {some(headings)}, but training had {some(list(map(str, names)))}.")
    found = []
    for heading in headings if None in matches else filter(None, matches):
        values = read(cells := columns[headings.index(heading)])
        if (row := next((row for row, cell in enumerate(cells) if cell not in values), None)) is not None:
            content = f"'{cells[row]}'" if cells[row] != "" else "nothing"
            hint = ", without a separator of thousands" * bool(THOUSANDS.fullmatch(str(cells[row])))
            place = part.place(row) if part.places else f"The label of {part.place(row)}"
            raise AvidityError(f"{place} has {content} under {heading}. Write {wanted}{hint}.")
        found.append([values[cell] for cell in cells])
    return np.ascontiguousarray(np.array(found, np.float32).T)
