"""Reads NIfTI volumes, turned so that every scan lies the same way."""

import gzip
import io
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from avidity.task.volumes import Extent

_GZIP = b"\x1f\x8b"
_MAGIC_1, _MAGIC_2 = (slice(344, 348), b"n+1\0"), (slice(4, 8), b"n+2\0")
"""Where a single-file NIfTI-1 or NIfTI-2 header names its format."""


class Scan(NamedTuple):
    """A volume whose depth runs from foot to head, its rows from back to front, and its columns from left to right."""

    voxels: Extent
    extent: Extent
    bands: int
    """The length of the file's fourth axis, which may hold modalities or times."""
    decode: Callable[[], NDArray[np.float32]]
    """Returns the values as (height, width, bands, depth), with the header's slope and intercept applied."""


def open_nifti(content: bytes) -> Scan | None:
    """Read the header of a .nii or .nii.gz file, given its bytes. Return None for any other file."""
    stream: Any = gzip.GzipFile(fileobj=io.BytesIO(content)) if content.startswith(_GZIP) else io.BytesIO(content)
    header = stream.read(_MAGIC_1[0].stop)
    is_first, is_second = (header[place] == magic for place, magic in (_MAGIC_1, _MAGIC_2))
    if not (is_first or is_second):
        return None
    import nibabel

    stream.seek(0)
    scan = (nibabel.Nifti1Image if is_first else nibabel.Nifti2Image).from_stream(stream)
    if len(scan.shape) < 3 or scan.get_data_dtype().kind not in "buif":
        raise ValueError(f"it holds {scan.get_data_dtype()} in the shape {scan.shape}; save a volume of real numbers")
    orientation, spacing = nibabel.io_orientation(scan.affine), nibabel.affines.voxel_sizes(scan.affine)
    if not np.isfinite(orientation).all():
        raise ValueError("its header's affine gives an axis no direction; repair the header")
    order = np.argsort(orientation[:, 0])[::-1]
    voxels = np.array(scan.shape[:3])[order]

    def decode() -> NDArray[np.float32]:
        values = scan.get_fdata(dtype=np.float32).reshape(*scan.shape[:3], -1)
        return nibabel.apply_orientation(values, orientation).transpose(1, 0, 3, 2)

    extent = np.rint(100 * voxels * spacing[order] / spacing.min()).astype(int)
    return Scan(tuple(voxels.tolist()), tuple(extent.tolist()), math.prod(scan.shape[3:]), decode)
