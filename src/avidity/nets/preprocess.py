"""From pixels on the canvas to a network's input, alike in training and prediction."""

import torch
from torch import Tensor, nn

from avidity.data.resize import resize
from avidity.data.store import PixelFormat
from avidity.spaces.architecture import Shape


class Preprocess(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, shape: Shape, pixels: PixelFormat) -> None:
        super().__init__()
        self.shape = shape
        self.register_buffer("mean", torch.tensor(pixels.mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(pixels.std).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (resize(images, self.shape.height, self.shape.width) - self.mean) / self.std
