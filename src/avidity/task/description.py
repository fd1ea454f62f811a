"""All that a genome, a trainer or a strategy needs to know about the user's task."""

from dataclasses import dataclass, field
from typing import Literal

from avidity.task.axes import AxisStatistics
from avidity.task.geometry import Geometry
from avidity.task.target import Target


@dataclass(frozen=True)
class Task:
    image: Geometry
    """The geometry of the stored training images."""
    target: Target
    tiles: Geometry | None = None
    """The geometry of tiles cut from the original images, where those show more detail than the stored images."""
    statistics: AxisStatistics = field(default_factory=AxisStatistics)

    def lines_to_scale(self, axis: Literal["rows", "columns"]) -> Literal["rows", "columns"] | None:
        """Return that axis if each of its lines needs a scale of its own. A volume's lines are no sensors."""
        return None if self.image.is_volume else self.statistics.lines_to_scale(axis)
