"""Reads a CSV or TSV file of image paths and labels, whether a spreadsheet saved it or a person typed it."""

import csv
import io
import os
import re
from collections.abc import Sequence
from pathlib import Path

from avidity.data.columns import Table, heading_key, is_label_heading
from avidity.data.files import ImageFile, is_array_name, is_image_name
from avidity.data.images import reading
from avidity.errors import AvidityError, some

_DELIMITERS = ",;\t|"
_IMAGE_ROW = re.compile(r"\n.*\.(jpe?g|png|tiff?|bmp|webp|npy|nii)\b", re.IGNORECASE)

Rows = dict[int, list[str]]
"""The cells of each non-blank row, by line number."""


def is_spreadsheet(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv", ".txt")


def read_spreadsheet(path: Path) -> Table:
    """Read a CSV or TSV file as a Table, detecting its delimiter, its header and its column of image paths."""
    with reading(path, "Save it as CSV UTF-8."):
        text = path.read_text(encoding="utf-8-sig")
        readings = [_rows(text, delimiter) for delimiter in _DELIMITERS]
    rows = max(readings, key=lambda rows: _delimiter_score(path, rows))
    # Image rows are recognised by their file names, so a title or a note above the header does no harm.
    first = next((line for line, cells in rows.items() if _lists_image(path, cells)), None)
    if first is None:
        raise AvidityError(
            f"{path} names no image file that exists. It needs a column of paths that start from its own folder, "
            "such as photos/001.jpg."
        )
    body = {line: cells for line, cells in rows.items() if line >= first}
    above = [line for line in rows if line < first]
    # Leading rows whose image files are missing are data too, not the header.
    while above and any(map(is_image_name, rows[above[-1]])):
        body = {above[-1]: rows[above.pop()]} | body
    widest = max(map(len, body.values()))
    # A row of units may lie between the header and the images' rows.
    if len(above) > 1 and len(rows[above[-2]]) >= widest > 1:
        upper, lower = (any(map(is_label_heading, rows[line])) for line in above[-2:])
        above = above[:-1] if upper and not lower else above
    header = rows[above[-1]] if above and sum(map(bool, rows[above[-1]])) >= min(2, widest) else []
    return _table(path, header, {line: cells for line, cells in body.items() if cells != header})


def _rows(text: str, delimiter: str) -> Rows:
    reader, rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), {}
    for row in reader:
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows[reader.line_num] = cells
    return rows


def _delimiter_score(path: Path, rows: Rows) -> tuple[int, bool]:
    """Score the rows that one delimiter gives: how many name an existing image file, then whether there is a header."""
    sample = [*rows.values()][:50] + [*rows.values()][50::100]
    has_header = any(is_label_heading(cell) or cell.lower() == "y" for cells in sample[:50] for cell in cells)
    return sum(_lists_image(path, cells) for cells in sample), has_header


def _lists_image(path: Path, cells: Sequence[str]) -> bool:
    return any(_is_image(path, cell) for cell in cells)


def _is_image(path: Path, cell: str) -> bool:
    # Path.is_file raises on a name that is too long, as a whole line can be.
    return is_image_name(cell) and os.path.isfile(_image_path(path, cell))  # noqa: PTH113


def _image_path(path: Path, cell: str) -> Path:
    """Return the path in a cell, resolved against the folder of the spreadsheet at `path`."""
    return path.parent / cell.replace("\\", "/")


def _table(path: Path, header: list[str], body: Rows) -> Table:
    """Build a Table from a spreadsheet's header (which may be empty) and data rows."""
    width = max(len(header), *map(len, body.values()))
    for line, cells in body.items():
        if any("\n" in cell and _IMAGE_ROW.search(cell) for cell in cells):
            raise AvidityError(f"A quote in {path} is not closed, and joins several rows up to line {line}. Close it.")
        if header and len(cells) > len(header):
            raise AvidityError(
                f"Line {line} of {path} has more cells than its header. Put quotes around a cell that holds the "
                "separator, or give every column a heading."
            )
    names = [(header[index] if index < len(header) else "") or f"column {index + 1}" for index in range(width)]
    if len(set(names)) < width:
        raise AvidityError(f"{path} has two columns with one heading: {some(names)}. Rename one.")
    columns = {name: [row[at] if at < len(row) else "" for row in body.values()] for at, name in enumerate(names)}
    samples = {name: cells[:: 1 + len(cells) // 200] for name, cells in columns.items()}
    found = [name for name, cells in samples.items() if any(_is_image(path, cell) for cell in cells)]
    # Arrays beside a column of images are masks or features.
    pictures = [name for name in found if not any(map(is_array_name, samples[name]))]
    found = [name for name in found if heading_key(name) == "image"] or pictures or found
    if len(found) != 1:
        raise AvidityError(f"{path} needs one column of image files, and has {some(found) or 'none'}. Call it image.")
    paths, places = columns.pop(found[0]), [f"Line {line} of {path}" for line in body]
    for place, cell in zip(places, paths, strict=True):
        if not is_image_name(cell):
            raise AvidityError(f"{place} has '{cell}' in place of an image file's name. Correct or remove that line.")
    files = [ImageFile(str(_image_path(path, cell))) for cell in paths]
    used = {name: cells for name, cells in columns.items() if any(cells) or name in header}
    return Table(str(path), files, [cell.replace("\\", "/") for cell in paths], places, used)
