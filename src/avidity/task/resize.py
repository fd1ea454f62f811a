"""The one resize. The store, training and prediction all use it, and it exports to ONNX."""

from collections.abc import Sequence
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor


def resize(images: Tensor, height: int, width: int) -> Tensor:
    """Stretches float or uint8 images of (batch, bands, height, width) to the size. Nothing is cropped away."""
    # While exporting, a size may be a symbol, and comparing it would fix it.
    if all(isinstance(side, int) for side in images.shape[2:]) and images.shape[2:] == (height, width):
        return images
    return F.interpolate(images, (height, width), mode="bilinear", antialias=True)


def size_within(size: Sequence[int], height: int, width: int) -> tuple[int, int]:
    """Return the largest size of the same proportions that fits. The sides may be symbolic, during an export."""
    rows, columns = size
    inner_height = torch.sym_max(1, torch.sym_min(height, (rows * width + columns // 2) // columns))
    inner_width = torch.sym_max(1, torch.sym_min(width, (columns * height + rows // 2) // rows))
    return cast(tuple[int, int], (inner_height, inner_width))


def pad(images: Tensor, height: int, width: int, fill: Sequence[float]) -> Tensor:
    """Centres the images in the size. `fill` has a value for each band."""
    rows, columns = height - images.shape[2], width - images.shape[3]
    margins = (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2)
    if len(set(fill)) == 1:
        return F.pad(images, margins, value=fill[0])
    return torch.cat([F.pad(images[:, band : band + 1], margins, value=value) for band, value in enumerate(fill)], 1)
