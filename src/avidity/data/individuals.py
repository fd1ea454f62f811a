"""Finds the column that says which individual (a patient, plate or video, say) each image comes from."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence

from avidity.data.images import LabelledImages
from avidity.data.parts import PART_NAMES
from avidity.task import Label

# Nouns for individuals, from the coarsest level to the finest. Counting distinct values would not give this order,
# since slide numbers often restart for each patient.
_LEVELS = (
    "patient|subject|participant|person|individual|volunteer|donor|speaker|writer|signer|animal|mouse|mice",
    "case",
    "plate|video|specimen|study|exam|visit",
    "slide|wsi|lesion|scan|series|clip|recording",
)
_ID_WORDS = "id|uid|uuid|instanceuid|identifier|no|nr|num|number|idx|index|code|barcode|name"
_HEADINGS = [re.compile(f"(?:metadata|source|anon|id)?(?:{nouns})s?(?:(?:{_ID_WORDS})s?)?") for nouns in _LEVELS]
_AMBIGUOUS = ("animal", "case", "lesion", "specimen", "study", "exam", "scan", "series")
"""Headings that, without "id", stand over categories (cat, upper, benign) as often as over individuals."""
_MOST_KINDS = 10
"""The most distinct values that a column with an ambiguous heading may have and still be taken for categories."""
_UNKNOWN = ("", "na", "n/a", "#n/a", "nan", "null", "none", "unknown", "?", "-")
_ANSWERS = {"true", "false", "yes", "no"}


def individuals_column(part: LabelledImages, *, has_classes: bool = True) -> str | None:
    """Return the heading of a column that clearly identifies individuals, some with several images, or None.

    If several columns qualify, the coarsest is chosen: patient rather than slide.
    """
    ranks = {}
    for heading, cells in part.columns.items():
        if (
            (level := _level(heading)) is not None
            and heading not in part.label_columns
            and not (has_classes and list(cells) == list(part.labels))
        ):
            counts = Counter(cell for cell in cells if not is_unknown(cell))
            if counts.total() > len(counts) and not _are_kinds(heading, list(counts)):
                groups = len(cells) - counts.total() + len(counts)
                ranks[heading] = (has_classes and _has_one_individual_per_class(cells, part.labels), level, groups)
    return min(ranks, key=ranks.__getitem__, default=None)


def names_individuals(heading: str) -> bool:
    """Return whether a column heading identifies individuals, as patient and PatientID do but patient_age does not."""
    return _level(heading) is not None


def is_unknown(cell: Label) -> bool:
    """Return whether a cell is blank or a placeholder such as "n/a", and so identifies no individual."""
    return str(cell).strip().casefold() in _UNKNOWN


def _letters(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).casefold()


def _level(heading: str) -> int | None:
    """Return the index in `_LEVELS` of the noun in a heading (0 is the coarsest), or None if it has no such noun."""
    return next((level for level, pattern in enumerate(_HEADINGS) if pattern.fullmatch(_letters(heading))), None)


def _are_kinds(heading: str, distinct: Sequence[Label]) -> bool:
    """Return whether a column's distinct values are categories, yes/no answers or split names, not identifiers."""
    words = {str(cell).casefold() for cell in distinct}
    if words <= _ANSWERS or words <= PART_NAMES.keys():
        return True
    return _letters(heading) in _AMBIGUOUS and len(words) <= _MOST_KINDS and not re.search(r"\d", "".join(words))


def _has_one_individual_per_class(cells: Sequence[Label], labels: Sequence[Hashable]) -> bool:
    """Return whether each class has a single individual. None can then be held out, so any other column is better."""
    return len(set(zip(labels, cells, strict=True))) == len(set(labels))
