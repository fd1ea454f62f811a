"""The groups that `fit` finds unasked: near copies, and individuals that a column or a folder names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from avidity.data.copies.search import find_near_copies
from avidity.data.groups import in_groups
from avidity.data.images import LabelledImages
from avidity.data.individuals import individuals_column, is_unknown
from avidity.data.store import ImageStore
from avidity.task import Indices

_SHARE_OF_TIME = 0.1
_FEWEST_FOLDERS = 5


@dataclass(frozen=True)
class FoundGroups:
    groups: Indices
    subject: str
    """What a message calls them."""
    note: str
    """Says that they are kept together."""


def near_copy_groups(
    store: ImageStore, labels: Indices, names: Sequence[str], time_limit: float, notes: list[str]
) -> FoundGroups | None:
    found = find_near_copies(store.pixels, labels, store.duplicate_groups, _SHARE_OF_TIME * time_limit)
    if found.is_cut_short:
        notes.append(
            "The search for near copies ran out of time. It may have missed some, which would make the expected "
            "accuracy too high. A longer --time gives the search more."
        )
    groups, first = found.groups, np.unique(found.groups, return_index=True)[1]
    if not len(near := np.flatnonzero(store.duplicate_groups != store.duplicate_groups[first[groups]])):
        return None
    sets = np.count_nonzero(np.bincount(groups) > 1)
    note = (
        f"{in_groups(groups):,} images are near copies or shots of one scene, such as {names[first[groups[near[0]]]]} "
        f"and {names[near[0]]}. They form {sets:,} group(s), and each group stays in one fold."
    )
    return FoundGroups(groups, "The groups of near copies", note)


def individual_groups(parts: Sequence[LabelledImages], rows: Indices, notes: list[str]) -> FoundGroups | None:
    """`rows` are those of the parts, end to end, that could be read."""
    if column := individuals_column(parts[0]):
        source = f"the column {column}"
        cells = [str(cell) for part in parts for cell in part.columns.get(column, [""] * len(part.labels))]
    else:
        source, cells = "the folders inside the class folders", _inner_folders(parts, notes)
    if not any(cells):
        return None
    # An image whose individual is not known is a group of its own.
    keys = [f"row {row}" if is_unknown(cells[row]) else f"name {cells[row].strip().casefold()}" for row in rows]
    distinct, groups = np.unique(keys, return_inverse=True)
    note = (
        f"The images are grouped by {source} ({len(distinct):,} groups), and each group stays in one fold. "
        "--no-auto-group turns that off."
    )
    return FoundGroups(groups, f"The {len(distinct):,} group(s) in {source}", note)


def _inner_folders(parts: Sequence[LabelledImages], notes: list[str]) -> list[str]:
    """Numbered folders, such as p017 or video_3, name individuals. Others are as likely to be kinds within a class."""
    if parts[0].columns:
        return []
    paths = [path for part in parts for path in part.paths]
    folders = [path.split("/")[1] if path.count("/") > 1 else "" for path in paths]
    distinct = set(folders) - {""}
    if len(distinct) >= _FEWEST_FOLDERS and all(re.search(r"\d", name) for name in distinct):
        return folders
    if distinct:
        nested = next(path for path, folder in zip(paths, folders, strict=True) if folder)
        notes.append(
            f"The class folders have folders inside, as in {nested}. If each holds one patient, plate or video, add "
            "--group '^[^/]+/([^/]+)' to keep it on one side of every split, or the expected accuracy will be too high."
        )
    return []
