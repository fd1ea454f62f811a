"""The description of a task: what is predicted, and the geometry of an input."""

from avidity.task.arrays import Cell, Indices, Label, Labels, Mask, Numbers, Predictions, standard_error
from avidity.task.augmentation import DISTORTIONS, VIEWS, Augmentation, Direction, Distortion, Symmetry, View
from avidity.task.axes import AxisStatistics
from avidity.task.description import Task
from avidity.task.estimate import Estimate
from avidity.task.geometry import Geometry, Shape
from avidity.task.intervals import Figure, Scored
from avidity.task.resize import resize
from avidity.task.target import BaseCalibration, Target
