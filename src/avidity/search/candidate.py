"""One line of the journal. docs/run-folder.md explains the fields."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from avidity.nets.build import Architecture
from avidity.spaces.augmentation import View
from avidity.spaces.cells import CellGenome
from avidity.spaces.graph import GraphGenome
from avidity.spaces.macro import Genome
from avidity.spaces.transfer import TrunkGenome
from avidity.training.recipe import Recipe
from avidity.workers.job import Failure

AnyGenome = Annotated[Genome | GraphGenome | CellGenome | TrunkGenome, Field(discriminator="kind")]
Origin = Literal["probe", "founder", "sibling", "clone", "growth", "newcomer", "offspring", "survivor", "final"]


@dataclass(frozen=True, kw_only=True)
class Candidate:
    id: int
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
    architecture: Architecture
    recipe: Recipe

    @property
    def is_from_search(self) -> bool:
        return self.origin not in ("probe", "final")

    @property
    def is_annealed(self) -> bool:
        return self.recipe.span[1] == 1

    @property
    def may_vote(self) -> bool:
        """Whether it was trained in full."""
        return self.is_annealed and (self.origin == "final" or (self.lineage is not None and self.origin != "probe"))

    @property
    def is_sound(self) -> bool:
        return not (self.diverged or self.failure)
