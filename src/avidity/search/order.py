"""What a strategy asks to have trained."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from avidity.data.folds import Indices
from avidity.ensemble.calibration import Probabilities
from avidity.search.candidate import AnyGenome, Candidate, Origin
from avidity.workers.job import Job

Inheritance = Literal["overlap", "whole layers", "none"]
Scorer = Callable[[Probabilities, Indices], float]


@dataclass(frozen=True, eq=False)
class Order:
    job: Job
    genome: AnyGenome
    origin: Origin
    generation: int
    parent: Candidate | None
    scorer: Scorer
    inheritance: Inheritance = "overlap"
    lineage: int | None = None
    teachers: tuple[Candidate, ...] = ()
    turns: int = 1

    @property
    def inherits(self) -> bool:
        # Weights that trained with another fold held out have seen this fold's labels.
        is_fair = self.parent is not None and self.parent.is_sound and self.job.split.fold in (None, self.parent.fold)
        return is_fair and self.inheritance != "none"
