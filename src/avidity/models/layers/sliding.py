"""Arranges an input for convolutions that slide along some of its axes. The other axes become their channels."""

from dataclasses import replace
from typing import Literal

from torch import Tensor

from avidity.models.layers.conv_stack import Sizes
from avidity.task import Geometry, Task

Axes = Literal["columns", "rows", "plane", "volume"]
"""What the convolutions slide along."""

_SHORTEST_AXIS = 4
_MOST_CHANNELS = 512


def input_for(task: Task, axes: Axes) -> Geometry:
    """Return the task's geometry as a network that slides along those axes reads it."""
    if axes in ("rows", "columns"):
        return replace(task.image, scaled_lines=task.lines_to_scale("rows" if axes == "columns" else "columns"))
    return replace(task.image, is_volume=axes == "volume" or task.image.is_volume)


def first_map(image: Geometry, axes: Axes) -> tuple[int, Sizes]:
    """Return the channels and the size of the map that the first convolution reads."""
    bands, height, width = image.channels, image.height, image.width
    return {
        "columns": (bands * height, (1, width)),
        "rows": (bands * width, (1, height)),
        "plane": (bands, (height, width)),
        "volume": (image.volume_bands, (image.depth, height, width)),
    }[axes]


def usable_lines(image: Geometry) -> list[Axes]:
    """Return the single axes that are long enough to slide along, and leave few enough channels."""
    lines: tuple[Axes, ...] = "columns", "rows"
    maps = {axes: first_map(image, axes) for axes in lines}
    return [
        axes for axes, (channels, sizes) in maps.items() if channels <= _MOST_CHANNELS and sizes[1] >= _SHORTEST_AXIS
    ]


def for_sliding(inputs: Tensor, image: Geometry, axes: Axes) -> Tensor:
    """Turn (batch, bands, height, width) into (batch, channels, the axes to slide along)."""
    match axes:
        case "columns":
            return inputs.flatten(1, 2).unsqueeze(2)
        case "rows":
            return inputs.transpose(2, 3).flatten(1, 2).unsqueeze(2)
        case "volume":
            return inputs.unflatten(1, (image.volume_bands, -1))
        case "plane":
            return inputs
