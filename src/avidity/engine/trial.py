"""A strategy's proposal for a trial, and the record of a finished one."""

from dataclasses import dataclass
from typing import Literal

from avidity.budget import Allowance
from avidity.data.training_set import Split
from avidity.models import AnyArchitecture, AnyGenome, Architecture, Genome
from avidity.task import VIEWS, Distortion, View
from avidity.training.job import Failure, Weights
from avidity.training.patience import Patience
from avidity.training.recipe import Recipe

Origin = Literal["probe", "founder", "sibling", "clone", "growth", "newcomer", "offspring", "survivor", "final"]
"""How a trial's genome came about."""
Role = Literal["race", "probe", "search", "interim", "member", "refit"]
"""What a trial is for.

- race: a short training run that compares its kind of network with others.
- probe: a short training run that informs the plan.
- search: scored only to steer a search.
- interim: the first part of a learning-rate schedule, which a refit finishes.
- member: trained in full, and may join the ensemble.
- refit: a member that trains on all images. Its last scored ancestor's predictions are used in place of its own.
"""


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One line of the journal: a network that was trained or scored. docs/run-folder.md explains the fields."""

    id: int
    role: Role
    origin: Origin
    generation: int
    parent: int | None
    fold: int | None
    inherited: float = 0.0
    score: float = 0.0
    accuracy: float = 0.0
    scored_images: int
    diverged: bool = False
    parameters: int
    multiply_adds: int
    steps: int = 0
    images_seen: int = 0
    seconds: float = 0.0
    training_seconds: float = 0.0
    round: int = 1
    lineage: int | None = None
    turns: int = 1
    failure: Failure | None = None
    budget_left: float | None = None
    views: tuple[View, ...]
    genome: AnyGenome
    architecture: AnyArchitecture
    recipe: Recipe

    @property
    def is_from_search(self) -> bool:
        """Whether its genome belongs to a generation of a search."""
        return self.origin not in ("probe", "final")

    @property
    def may_be_member(self) -> bool:
        return self.role in ("member", "refit") and not self.failure


@dataclass(frozen=True, eq=False)
class Proposal:
    """A strategy's request for one trial. Fields that Trial or Job also has mean the same there."""

    genome: Genome
    architecture: Architecture
    recipe: Recipe
    split: Split
    allowance: Allowance | None = None
    """How long to train. None for a network that an evaluator scores without training it."""
    role: Role = "member"
    origin: Origin = "final"
    generation: int = 0
    parent: Trial | None = None
    inheritance: Literal["overlap", "whole layers", "none"] = "overlap"
    """Which of the parent's weights it starts from: all that fit, only those of unchanged layers, or none."""
    smooth_score: bool = False
    """Whether its score is the target's smooth score rather than the metric itself."""
    views: tuple[View, ...] = ("plain",)
    early_stopping: Patience | None = None
    distortions: tuple[Distortion, ...] = ()
    initial_weights: Weights | None = None
    teachers: tuple[Trial, ...] = ()
    lineage: int | None = None
    cycles: int = 1

    @property
    def trained_views(self) -> tuple[View, ...]:
        """The views that the delivered network averages over. Others are predicted only to test whether they harm."""
        return tuple(view for view in self.views if view in VIEWS[self.recipe.augmentation.symmetry])
