"""Reads the cells of a column as numbers, or as yes and no."""

import math
import re
from collections.abc import Sequence

from avidity.task.arrays import Cell

_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)", re.IGNORECASE)
_COMMA_THAT_IS_NO_THOUSANDS = re.compile(r"[+-]?(\d+,(\d{1,2}|\d{4,})|(0|\d{4,}),\d{3})(e[+-]?\d+)?", re.IGNORECASE)
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,]\d{3})+")
"""Matches what may be a number with separators of thousands."""
_ANSWERS = dict.fromkeys(("1", "1.0", "true", "yes", "y"), 1.0) | dict.fromkeys(("0", "0.0", "false", "no", "n"), 0.0)
_UNKNOWN = ("", "nan", "na", "n/a", "#n/a", "<na>", "null")


def numbers_in(cells: Sequence[Cell]) -> dict[Cell, float]:
    """Return the number that each distinct cell holds. Cells that hold none are left out.

    A comma is a decimal mark where some cell shows that it must be, as 12,5 does. A per cent sign is dropped if
    every number has one. 2.110 is no number beside 249 if every point could separate thousands.
    """
    texts = {cell: str(cell).replace("\N{MINUS SIGN}", "-") for cell in set(cells)}
    if all(text.endswith("%") for text in texts.values() if any(map(str.isdigit, text))):
        texts = {cell: text.removesuffix("%").strip() for cell, text in texts.items()}
    with_points = [text for text in texts.values() if "." in text]
    # A program that writes 249 without decimals would write 2.11 for 2.110.
    has_zeros = any(text.endswith("0") for text in with_points) and any(map(str.isdigit, texts.values()))
    if has_zeros and all(map(THOUSANDS.fullmatch, with_points)):
        texts = {cell: text for cell, text in texts.items() if "." not in text}
    if not with_points and any(map(_COMMA_THAT_IS_NO_THOUSANDS.fullmatch, texts.values())):
        texts = {cell: text.replace(",", ".") for cell, text in texts.items()}
    return {cell: float(text) for cell, text in texts.items() if _NUMBER.fullmatch(text)}


def answers_in(cells: Sequence[Cell]) -> dict[Cell, float]:
    """Return 1 or 0 for each distinct cell that says yes or no, and NaN for an empty one. Others are left out."""
    meanings = _ANSWERS | dict.fromkeys(_UNKNOWN, math.nan)
    return {cell: meanings[text] for cell in set(cells) if (text := str(cell).lower()) in meanings}


def are_answers(cells: Sequence[Cell]) -> bool:
    """Return whether over 90% of the cells that are not empty say yes or no, which allows for a few typos."""
    answers = answers_in(cells)
    filled = [cell in answers for cell in cells if not math.isnan(answers.get(cell, 0))]
    return sum(filled) > 0.9 * len(filled)
