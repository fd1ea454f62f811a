"""How training images are varied, as plain data."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

Symmetry = Literal["none", "upend", "mirror", "flips", "dihedral"]
"""The flips that keep an image's label: none, up-down, left-right, both, or all eight of a square's."""

View = Literal["plain", "mirrored", "upended", "transposed"]
"""An image as it is, or flipped in one way, for test-time augmentation."""

VIEWS: dict[Symmetry, tuple[View, ...]] = {
    "none": ("plain",),
    "upend": ("plain", "upended"),
    "mirror": ("plain", "mirrored"),
    "flips": ("plain", "mirrored", "upended"),
    "dihedral": ("plain", "mirrored", "upended", "transposed"),
}
"""The views that generate each symmetry. A network that trained with a symmetry averages over its views."""

Distortion = Literal["shift", "rotation", "zoom", "warp", "colour"]
"""Kinds of augmentation that suit photos, but change a label that grades place, angle, size, shape or colour."""
DISTORTIONS: tuple[Distortion, ...] = get_args(Distortion)

Direction = Literal["both", "columns", "rows", "neither"]
"""The axes along which values may be moved. A signal may move in time, but not from one channel to the next."""


@dataclass(frozen=True)
class Augmentation:
    """The kinds and strengths of augmentation for one network's training."""

    symmetry: Symmetry = "none"
    shift: float = 0.0
    """The largest translation, as a share of the side."""
    rotation: float = 0.0
    """The largest rotation, in degrees."""
    zoom: float = 0.0
    """The largest change of scale, as a natural logarithm."""
    colour: float = 0.0
    """The largest change of contrast, brightness and saturation, in standard deviations of the data."""
    cutout: float = 0.0
    """The side of an erased square, as a share of the image's."""
    padding: Literal["reflection", "zeros"] = "reflection"
    """What comes in from beyond the edge. Zero is the data's mean."""
    warp: float = 0.0
    """The typical displacement of a smooth distortion, as a share of half the side."""
    mixing: float = 0.0
    """The share of the images that are blended with another, labels and all."""
    along: Direction = "both"
    noise: float = 0.0
    """The largest standard deviation of added Gaussian noise, in standard deviations of the data."""

    def kept_to(self, along: Direction) -> "Augmentation":
        """Return this augmentation without what would move values along other axes."""
        dropped = {"both": (), "neither": ("rotation", "shift", "zoom", "warp", "cutout")}.get(along, ("rotation",))
        return replace(self, along=along, **dict.fromkeys(dropped, 0.0))  # type: ignore[arg-type]

    def only(self, kind: Distortion) -> "Augmentation":
        """Return an augmentation that has only this one's distortion of that kind."""
        return Augmentation(padding=self.padding, along=self.along, **{kind: getattr(self, kind)})
