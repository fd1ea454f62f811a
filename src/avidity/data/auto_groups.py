"""Finds the groups that `fit` uses without --group: near duplicates, and individuals named by a column or folder."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from avidity.data.copies.search import find_near_copies
from avidity.data.groups import in_groups, joined
from avidity.data.images import LabelledImages
from avidity.data.individuals import individuals_column, is_unknown
from avidity.data.store import ImageStore
from avidity.task import Indices

_SHARE_OF_TIME = 0.1
"""The share of a fit's time limit that the search for near duplicates may take."""
_LARGEST_GRID = 64
"""Larger inputs are searched even if neighbouring values are unrelated, since they may be very noisy pictures."""
_FEWEST_FOLDERS = 5
"""The fewest distinct subfolder names within the class folders that are taken to identify individuals."""


@dataclass(frozen=True)
class FoundGroups:
    """A grouping of the images that was found automatically, with the wording that reports it to the user."""

    groups: Indices
    """The group number of each image."""
    subject: str
    """A phrase for these groups that can begin a sentence, such as "The groups of near copies"."""
    note: str
    """The message that tells the user that each of these groups stays in one fold."""


def near_copy_groups(
    store: ImageStore, divisions: Sequence[Indices], names: Sequence[str], time_limit: float, notes: list[str]
) -> FoundGroups | None:
    """Group the near duplicates among the stored images, or return None if there are none.

    Images are compared only if they share a class, or a band of values, in one of the `divisions`.
    `time_limit` is that of the whole fit, in seconds. If the search runs out of time, a warning is added to `notes`.
    """
    if max(store.pixels.shape[1:3]) <= _LARGEST_GRID and not store.statistics.has_smooth_side:
        # These are no pictures. All values count as fine detail, so inputs of one class would pass for copies.
        return None
    seconds = _SHARE_OF_TIME * time_limit / len(divisions)
    searches = [find_near_copies(store.pixels, labels, store.duplicate_groups, seconds) for labels in divisions]
    if any(search.is_cut_short for search in searches):
        notes.append(
            "The search for near copies ran out of time. It may have missed some, which would make the expected "
            "accuracy too high. A longer --time gives the search more."
        )
    groups = reduce(joined, (search.groups for search in searches))
    first = np.unique(groups, return_index=True)[1]
    if not len(near := np.flatnonzero(store.duplicate_groups != store.duplicate_groups[first[groups]])):
        return None
    sets = np.count_nonzero(np.bincount(groups) > 1)
    note = (
        f"{in_groups(groups):,} images are near copies or shots of one scene, such as {names[first[groups[near[0]]]]} "
        f"and {names[near[0]]}. They form {sets:,} group(s), and each group stays in one fold."
    )
    return FoundGroups(groups, "The groups of near copies", note)


def individual_groups(
    parts: Sequence[LabelledImages], rows: Indices, notes: list[str], *, has_classes: bool
) -> FoundGroups | None:
    """Group the images by the individual that a column or subfolder names, or return None if none does.

    `rows` are the indices of the readable images within the concatenated splits. Advice may be added to `notes`.
    """
    if column := individuals_column(parts[0], has_classes=has_classes):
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
    """Return each image's subfolder within its class folder if the subfolders identify individuals, or else [].

    Numbered folders, such as p017 or video_3, identify individuals. Others are as likely to be subcategories of a
    class.
    """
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
