"""Runs trials, and owns the history and resuming. The names here are all that a strategy may use."""

from avidity.engine.costs import CostModel
from avidity.engine.engine import Engine
from avidity.engine.history import HeldOut, History, Round, SearchState
from avidity.engine.trial import Origin, Proposal, Role, Trial
