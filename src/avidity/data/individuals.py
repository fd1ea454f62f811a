"""Finds the column that says which patient, plate or video an image is of."""

import re
from collections import Counter
from collections.abc import Sequence

from avidity.data.images import LabelledImages
from avidity.data.parts import PART_NAMES
from avidity.task import Label

# Coarsest first. Counting values would not do, since slides are often numbered afresh for each patient.
_LEVELS = (
    "patient|subject|participant|person|individual|volunteer|donor|speaker|writer|signer|animal|mouse|mice",
    "case",
    "plate|video|specimen|study|exam|visit",
    "slide|wsi|lesion|scan|series|clip|recording",
)
_NUMBER = "id|uid|uuid|instanceuid|identifier|no|nr|num|number|idx|index|code|barcode|name"
_HEADINGS = [re.compile(f"(?:metadata|source|anon|id)?(?:{nouns})s?(?:(?:{_NUMBER})s?)?") for nouns in _LEVELS]
_ALSO_KINDS = ("animal", "case", "lesion", "specimen", "study", "exam", "scan", "series")
"""Without "id", these head words such as cat, upper and benign as often as they head individuals."""
_MOST_KINDS = 10
_UNKNOWN = ("", "na", "n/a", "#n/a", "nan", "null", "none", "unknown", "?", "-")
_ANSWERS = {"true", "false", "yes", "no"}


def individuals_column(part: LabelledImages) -> str | None:
    """The heading of a column that plainly names individuals who recur. Of several, the coarsest."""
    ranks = {}
    for heading, cells in part.columns.items():
        if (level := _level(heading)) is not None and list(cells) != list(part.labels):
            counts = Counter(cell for cell in cells if not is_unknown(cell))
            if counts.total() > len(counts) and not _are_kinds(heading, list(counts)):
                groups = len(cells) - counts.total() + len(counts)
                ranks[heading] = (_follows_from_label(cells, part.labels), level, groups)
    return min(ranks, key=ranks.__getitem__, default=None)


def names_individuals(heading: str) -> bool:
    """True of patient and PatientID, but not of patient_age."""
    return _level(heading) is not None


def is_unknown(cell: Label) -> bool:
    """A blank cell, or a word for one. Images that share it need not share an individual."""
    return str(cell).strip().casefold() in _UNKNOWN


def _letters(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).casefold()


def _level(heading: str) -> int | None:
    return next((level for level, pattern in enumerate(_HEADINGS) if pattern.fullmatch(_letters(heading))), None)


def _are_kinds(heading: str, distinct: Sequence[Label]) -> bool:
    words = {str(cell).casefold() for cell in distinct}
    if words <= _ANSWERS or words <= PART_NAMES.keys():
        return True
    return _letters(heading) in _ALSO_KINDS and len(words) <= _MOST_KINDS and not re.search(r"\d", "".join(words))


def _follows_from_label(cells: Sequence[Label], labels: Sequence[Label]) -> bool:
    """With one individual to a class none can be held out, so any other column serves better."""
    return len(set(zip(labels, cells, strict=True))) == len(set(labels))
