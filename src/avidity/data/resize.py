"""The one resize. The store, training and prediction all use it, and it exports to ONNX."""

import torch.nn.functional as F
from torch import Tensor


def resize(images: Tensor, height: int, width: int) -> Tensor:
    """Stretches float or uint8 images of (batch, bands, height, width) to the size. Nothing is cropped away."""
    # While exporting, a size may be a symbol, and comparing it would fix it.
    if all(isinstance(side, int) for side in images.shape[2:]) and images.shape[2:] == (height, width):
        return images
    return F.interpolate(images, (height, width), mode="bilinear", antialias=True)
