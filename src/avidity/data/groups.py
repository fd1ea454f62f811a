"""Which images must stay on one side of every split: copies of each other, and those that --group joins."""

import re
from collections.abc import Sequence

import numpy as np

from avidity.data.columns import find_column
from avidity.data.folds import Indices
from avidity.data.images import LabelledImages
from avidity.errors import AvidityError, some


def group_names(part: LabelledImages, group: str) -> list[str]:
    """`group` is a column, or a pattern whose captures, or whole match, in an image's path name its group."""
    if column := find_column(list(part.columns), group):
        names = [str(cell) for cell in part.columns[column]]
        if "" in names:
            raise AvidityError(f"{part.images.name(names.index(''))} has nothing under {column}. Give it a group.")
        return names
    columns = f" The columns are: {some(list(part.columns))}." if part.columns else ""
    if not any(part.paths):
        cure = columns or f" In an .npz, add an array called {group}_train."
        raise AvidityError(f"--group {group} is no column, and these images have no paths to match.{cure}")
    try:
        matches = list(map(re.compile(group).search, part.paths))
    except re.error as error:
        raise AvidityError(
            f"--group {group} is neither a column nor a regular expression ({error}).{columns}"
        ) from None
    if None in matches:
        path = part.paths[matches.index(None)]
        raise AvidityError(f"--group {group} is no column, and as a pattern it does not match {path}.{columns}")
    return [repr(match.groups() or match[0]) for match in matches if match]


def grouping_hint(part: LabelledImages) -> list[str]:
    if part.columns or not (nested := next((path for path in part.paths if path.count("/") > 1), None)):
        return []
    return [
        f"The class folders have folders inside, as in {nested}. If each holds one patient, plate or video, add "
        "--group '^[^/]+/([^/]+)' to keep it on one side of every split, or the expected accuracy will be too high."
    ]


def joined(duplicates: Indices, names: Sequence[str]) -> Indices:
    """Groups that share a copy of an image become one."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    named = np.unique(names, return_inverse=True)[1] + len(duplicates)
    links = coo_array((np.ones(len(named), bool), (duplicates, named)), shape=(2 * len(named),) * 2)
    return connected_components(links, directed=False)[1][duplicates].astype(np.int64)


def conflicts(duplicates: Indices, labels: Indices) -> list[list[int]]:
    """The rows of each set of identical images that has more than one label."""
    first = np.unique(duplicates, return_index=True)[1]
    sets: dict[int, list[int]] = {}
    for row in np.flatnonzero(np.isin(duplicates, duplicates[labels != labels[first][duplicates]])):
        sets.setdefault(duplicates[row], []).append(int(row))
    return list(sets.values())
