"""Which images must stay on one side of every split: copies of each other, and those that --group joins."""

import re
from collections.abc import Sequence

import numpy as np

from avidity.data.columns import find_column
from avidity.data.images import LabelledImages
from avidity.errors import AvidityError, some
from avidity.task import Indices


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


def joined(groups: Indices, names: Sequence[str] | Indices) -> Indices:
    """Images that share a group or a name become one group."""
    _, first, name_of_image = np.unique(names, return_index=True, return_inverse=True)
    return connected(groups, np.stack([np.arange(len(groups)), first[name_of_image]], 1))


def connected(groups: Indices, pairs: Indices) -> Indices:
    """Joins the groups of each pair of images. The groups are numbered in the order of their lowest earlier number."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(pairs), bool), tuple(groups[pairs].T)), shape=(groups.max() + 1,) * 2)
    return connected_components(links, directed=False)[1][groups].astype(np.int64)


def conflicts(duplicates: Indices, labels: Indices) -> list[list[int]]:
    """The rows of each set of identical images that has more than one label."""
    first = np.unique(duplicates, return_index=True)[1]
    sets: dict[int, list[int]] = {}
    for row in np.flatnonzero(np.isin(duplicates, duplicates[labels != labels[first][duplicates]])):
        sets.setdefault(duplicates[row], []).append(int(row))
    return list(sets.values())


def in_groups(groups: Indices) -> int:
    """How many images share their group with another."""
    sizes = np.bincount(groups)
    return int(sizes[sizes > 1].sum())
