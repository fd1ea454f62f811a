"""How training images are varied, as plain data."""

from dataclasses import dataclass
from typing import Literal

Symmetry = Literal["none", "mirror", "flips", "dihedral"]
"""Which turns keep an image's label: none, left-right, up-down too, or all eight of a square."""

View = Literal["plain", "mirrored", "upended", "transposed"]

VIEWS: dict[Symmetry, tuple[View, ...]] = {
    "none": ("plain",),
    "mirror": ("plain", "mirrored"),
    "flips": ("plain", "mirrored", "upended"),
    "dihedral": ("plain", "mirrored", "upended", "transposed"),
}
"""The views that generate each symmetry. A network trained with it votes over them."""


@dataclass(frozen=True)
class Augmentation:
    symmetry: Symmetry = "none"
    shift: float = 0.0
    """The largest translation, as a share of the side."""
    rotation: float = 0.0
    """The largest, in degrees."""
    zoom: float = 0.0
    """The largest change of scale, as a natural logarithm."""
    colour: float = 0.0
    """The largest change of contrast and brightness, in standard deviations of the data."""
    cutout: float = 0.0
    """The side of an erased square, as a share of the image's."""
    padding: Literal["reflection", "zeros"] = "reflection"
    """What comes in from beyond the edge. Zero is the data's mean."""
