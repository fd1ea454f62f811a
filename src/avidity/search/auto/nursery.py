"""Trains the default space's genomes by the plan's recipe."""

from dataclasses import dataclass, replace

from avidity.search.auto.plan import Plan
from avidity.search.candidate import Candidate, Origin
from avidity.search.sizing import task_of
from avidity.search.trials import Trials
from avidity.spaces.augmentation import VIEWS
from avidity.spaces.macro import Design, Genome, decode
from avidity.training.budget import Allowance
from avidity.workers.job import Job

PROBE_IMAGES = 1000


@dataclass(frozen=True)
class Seedling:
    """A genome to train, and the candidate that it came from."""

    genome: Genome
    parent: Candidate | None

    @classmethod
    def of(cls, candidate: Candidate) -> "Seedling":
        assert isinstance(candidate.genome, Genome)
        return cls(candidate.genome, candidate)


class Nursery:
    def __init__(self, trials: Trials, plan: Plan, *, is_delivered: bool) -> None:
        """`is_delivered` says that the search's own networks will be the members."""
        self._spares_validation_part = is_delivered and trials.data.has_validation_part
        self.trials, self.plan, self.task = trials, plan, task_of(trials.data)
        self.tried: set[Design] = set()

    def train(self, seedling: Seedling, origin: Origin, generation: int, allowance: Allowance, fold: int) -> Candidate:
        design, data = decode(seedling.genome, self.task), self.trials.data
        self.tried.add(design)
        split, symmetry = data.split(fold), design.augmentation.symmetry
        if origin == "probe":
            split, symmetry = (
                data.split(fold, PROBE_IMAGES),
                "dihedral" if design.architecture.input.is_square else "flips",
            )
        if self._spares_validation_part:
            split = replace(split, training=split.training[data.folds[split.training] != 0])
        job = Job(design.architecture, self.plan.recipe(design), split, allowance, VIEWS[symmetry])
        return self.trials.train(
            job, seedling.genome, origin, generation, seedling.parent, self.trials.objective.smooth_score
        )
