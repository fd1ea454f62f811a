"""Groups of images that must stay on the same side of every split: duplicates, and images that --group joins."""

import re
from collections.abc import Sequence

import numpy as np

from avidity.data.columns import find_column
from avidity.data.images import LabelledImages
from avidity.errors import AvidityError, some
from avidity.task import Indices, Labels


def group_names(part: LabelledImages, group: str) -> list[str]:
    """Return the name of each image's group, as the --group option defines it.

    `group` is a column heading or a regular expression. An expression is searched for in each image's path, and its
    captures (or its whole match, if it has none) name the group.
    """
    if column := find_column(list(part.columns), group):
        names = [str(cell) for cell in part.columns[column]]
        if "" in names:
            raise AvidityError(f"{part.images.name(names.index(''))} has nothing under {column}. Give it a group.")
        return names
    columns = f" The columns are: {some(list(part.columns))}." if part.columns else ""
    if not any(part.paths):
        advice = columns or f" In an .npz, add an array called {group}_train."
        raise AvidityError(f"--group {group} is not a column, and these images have no paths to match.{advice}")
    try:
        matches = list(map(re.compile(group).search, part.paths))
    except re.error as error:
        raise AvidityError(
            f"--group {group} is neither a column nor a regular expression ({error}).{columns}"
        ) from None
    if None in matches:
        path = part.paths[matches.index(None)]
        raise AvidityError(f"--group {group} is not a column, and as a pattern it does not match {path}.{columns}")
    return [repr(match.groups() or match[0]) for match in matches if match]


def joined(groups: Indices, names: Sequence[str] | Indices) -> Indices:
    """Return a group number for each image, after merging the `groups` of images with the same entry in `names`."""
    _, first, name_of_image = np.unique(names, return_index=True, return_inverse=True)
    return connected(groups, np.stack([np.arange(len(groups)), first[name_of_image]], 1))


def connected(groups: Indices, pairs: Indices) -> Indices:
    """Return a group number for each image, after merging the groups of the two images in each of `pairs`.

    The merged groups are numbered in the order of their lowest number in `groups`.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(pairs), bool), tuple(groups[pairs].T)), shape=(groups.max() + 1,) * 2)
    return connected_components(links, directed=False)[1][groups].astype(np.int64)


def conflicts(duplicates: Indices, labels: Labels) -> list[list[int]]:
    """Return the rows of each set of identical images whose labels differ. `duplicates` gives each image's set."""
    first = np.unique(duplicates, return_index=True)[1]
    sets: dict[int, list[int]] = {}
    # An unknown label, which is NaN, differs from no other.
    differs = (np.abs(labels - labels[first][duplicates]) > 0).reshape(len(labels), -1).any(1)
    for row in np.flatnonzero(np.isin(duplicates, duplicates[differs])):
        sets.setdefault(duplicates[row], []).append(int(row))
    return list(sets.values())


def in_groups(groups: Indices) -> int:
    """Return the number of images that share their group with another image."""
    sizes = np.bincount(groups)
    return int(sizes[sizes > 1].sum())
