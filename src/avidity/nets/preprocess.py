"""From pixels on the canvas to a network's input, alike in training and prediction."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from avidity.data.mosaic import tiles_of
from avidity.data.resize import resize
from avidity.spaces.shapes import Shape


class Preprocess(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, shape: Shape, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.shape = shape
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        """For a shape with tiles it takes mosaics, and gives an axis more."""
        shape = self.shape
        images = tiles_of(images, shape.height) if shape.tiles else resize(images, shape.height, shape.width)
        return (images - self.mean) / self.std
