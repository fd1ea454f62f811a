"""What the two papers' strategies do alike: augmentation, final training, and saying what was scaled."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator

from avidity.budget import Allowance, Budget
from avidity.data.training_set import TrainingSet
from avidity.engine import Engine, Proposal, Trial
from avidity.ensemble.delivery import seconds_to_close, without_failures
from avidity.ensemble.limits import Limits
from avidity.models import Architecture, cost_of
from avidity.progress import Observer
from avidity.strategies.base import Problem
from avidity.strategies.sizing import augmentation_for, batch_size_for
from avidity.task import VIEWS, Augmentation, Geometry, Symmetry
from avidity.training.loop import steps_per_epoch

Changes = dict[str, tuple[Any, Any]]
"""For each setting that was scaled to the budget, the value that was asked for and the one that is used."""
Amount = Annotated[float, BeforeValidator(lambda value: math.inf if value is None else value)]
"""A quantity in the budget's unit. It may be infinite, which JSON stores as null."""

_PAPER_SIDES = (28, 32)


def pad_and_crop(pixels: int, image: Geometry, symmetry: Symmetry, cutout: float = 0.0) -> Augmentation:
    """Return the papers' augmentation. The padding is in pixels at their image sizes, and in proportion at others."""
    side = min(max(min(image.height, image.width), _PAPER_SIDES[0]), _PAPER_SIDES[1])
    return Augmentation(symmetry, pixels / side, cutout=cutout, padding="zeros")


def fast_augmentation(data: TrainingSet, symmetry: Symmetry, epochs: float) -> Augmentation:
    """These strategies have no probes, so they do not distort images whose labels are measurements."""
    strength = {} if data.target.kind == "regression" else augmentation_for(epochs, len(data.labels))
    return Augmentation(symmetry, **strength)


def with_mirrored_view(member: Proposal, limits: Limits) -> Proposal:
    """With the fast recipe, a member that trains on mirrored images averages its predictions over both views."""
    views = VIEWS[member.recipe.augmentation.symmetry]
    is_wanted = member.recipe.optimiser == "muon" and limits.allow(member.architecture, views)
    return replace(member, views=views) if is_wanted else member


def typical(architectures: Iterable[Architecture]) -> Architecture:
    """Return the architecture of median cost."""
    ranked = sorted(architectures, key=lambda architecture: cost_of(architecture).work)
    return ranked[len(ranked) // 2]


def train_members(problem: Problem, engine: Engine, proposals: Sequence[Proposal], epochs: int) -> list[Trial]:
    """Train the final networks on equal shares of the budget that is left or, without one, for `epochs`."""
    budget, count = problem.budget, len(proposals)
    done = [trial for trial in engine.history.this_round if trial.role == "member"]
    closing = budget.price(seconds=seconds_to_close(engine.history, problem.data, count))

    def with_allowances() -> Iterator[Proposal]:
        # Workers run ahead of the journal, so steps that are promised have not all been charged yet.
        unpromised = budget.left()
        for index, proposal in list(enumerate(proposals))[len(done) :]:
            if (left := min(budget.left(), unpromised) - closing) <= 0 and index:
                return
            problem.observer.phase(f"Training member {index + 1} of {count}")
            at_once = budget.speed_up(problem.costs.workers)
            allowance = budget.allow(left / max(math.ceil(count / at_once) - index // at_once, 1))
            if math.isinf(left):
                epoch = steps_per_epoch(len(proposal.split.training), proposal.recipe.batch_size)
                allowance = Allowance(steps=epochs * epoch)
            unpromised -= budget.price(steps=allowance.steps)
            yield replace(proposal, allowance=allowance)

    return without_failures([*done, *engine.run(with_allowances())])


def final_batch_size(budget: Budget, recipe: str, fixed: int, epochs: float, images: int) -> int:
    """Size the fast recipe's batch to its training. With --steps it is fixed, since a larger one costs no more."""
    return batch_size_for(epochs * images, images) if recipe == "fast" and not budget.is_repeatable else fixed


def changes_between(asked: BaseModel, used: BaseModel) -> Changes:
    changes: Changes = {}
    for name, value in asked:
        if isinstance(value, BaseModel):
            changes |= {f"{name}.{key}": pair for key, pair in changes_between(value, getattr(used, name)).items()}
        elif value != getattr(used, name):
            changes[name] = value, getattr(used, name)
    return changes


def announce(observer: Observer, table: str, scaled: Changes, estimated_seconds: float | None, end: str) -> None:
    """Tell the user which settings of a table were scaled or, without a budget, how long it may take to reach `end`."""
    if scaled:
        changes = (f"{name} {used} (from {asked or 'no limit'})" for name, (asked, used) in scaled.items())
        observer.note(f"The [{table}] settings are scaled to the budget: {', '.join(changes)}.")
    if estimated_seconds:
        units = ((86400, "days"), (3600, "hours"), (60, "minutes"))
        size, unit = next((pair for pair in units if estimated_seconds >= 2 * pair[0]), (1, "seconds"))
        observer.note(
            f"There is no time limit, so this runs to {end}: roughly {estimated_seconds / size:.0f} {unit} here, "
            "and several times that if the networks grow large."
        )
