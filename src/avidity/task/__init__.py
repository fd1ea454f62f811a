"""The description of a task: what is predicted, and the geometry of an input."""

from avidity.task.arrays import Indices, Label, Mask, Numbers, Predictions, standard_error
from avidity.task.augmentation import DISTORTIONS, VIEWS, Augmentation, Direction, Distortion, Symmetry, View
from avidity.task.axes import AxisStatistics
from avidity.task.classification.calibration import Calibration
from avidity.task.classification.estimate import Estimate
from avidity.task.description import Target, Task
from avidity.task.geometry import Geometry, Shape
from avidity.task.resize import resize
