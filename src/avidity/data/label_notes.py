"""Notes for the user on classes and labels that are rare, lopsided or perhaps mistyped."""

from collections.abc import Sequence

import numpy as np

from avidity.errors import some
from avidity.task import Indices, Label, Labels

_LIKE_BLANKS = ("na", "n/a", "nan", "null", "?")
_LOPSIDED = 5


def notes_on_classes(classes: Sequence[Label], counts: Indices, metric: str) -> list[str]:
    notes, folded = [], [str(name).casefold() for name in classes]
    if tiny := [str(name) for name, count in zip(classes, counts, strict=True) if count <= 2]:
        notes.append(f"Classes with one or two training images are kept, but may not be learned: {some(tiny)}.")
    if counts.max() >= _LOPSIDED * counts.min() and not tiny and metric == "accuracy":
        notes.append(
            f"The classes have from {counts.min():,} to {counts.max():,} images. If the rare ones matter as much as "
            "the others, add --metric balanced-accuracy."
        )
    if blanks := [str(name) for name, key in zip(classes, folded, strict=True) if key in _LIKE_BLANKS]:
        notes.append(f"These are taken as classes: {some(blanks)}. If they mean no label, remove their images.")
    # Where many differ in case, as with letters, it is meant.
    if 0 < len(folded) - len(set(folded)) <= 3:
        alike = [str(name) for name, key in zip(classes, folded, strict=True) if folded.count(key) > 1]
        notes.append(f"These differ only in case, and are taken as separate classes: {some(alike)}.")
    return notes


def notes_on_labels(names: Sequence[Label], labels: Labels, unseen: Sequence[str]) -> list[str]:
    texts, folded = list(map(str, names)), [str(name).casefold() for name in names]
    rare = [text for text, count in zip(texts, (labels == 1).sum(0), strict=True) if count <= 2]
    alike = [text for text in texts if folded.count(text.casefold()) > 1]
    blanks = [text for text in texts if text.casefold() in ("none", *_LIKE_BLANKS)]
    found = {
        "Labels with under three training images are kept, but may not be learned": rare,
        "These differ only in case, and are taken as separate labels": alike,
        "These are taken as labels, so empty their cells if they mean none": blanks,
        "These labels are only in the validation part, and are left out": unseen,
    }
    return [f"{text}: {some(own)}." for text, own in found.items() if own]


def notes_on_unscored(classes: Sequence[Label], labels: Indices, folds: Indices) -> list[str]:
    # Classes of one or two images have a note already.
    unscored = (np.bincount(labels[folds >= 0], minlength=len(classes)) == 0) & (np.bincount(labels) > 2)
    names = [str(classes[label]) for label in np.flatnonzero(unscored).tolist()]
    note = f"These classes have too few groups to hold one out, so the expected accuracy omits them: {some(names)}."
    return [note] * bool(names)
