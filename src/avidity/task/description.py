"""All that a genome, a trainer or a strategy needs to know about the user's task."""

from dataclasses import dataclass, field

from avidity.task.axes import AxisStatistics
from avidity.task.classification.target import Classification
from avidity.task.geometry import Geometry

Target = Classification
"""What is predicted. A new kind of target has Classification's methods, and joins this alias as a union."""


@dataclass(frozen=True)
class Task:
    image: Geometry
    """The geometry of the stored training images."""
    target: Target
    tiles: Geometry | None = None
    """The geometry of tiles cut from the original images, where those show more detail than the stored images."""
    statistics: AxisStatistics = field(default_factory=AxisStatistics)
