"""Plans the race: which kinds of network enter it, at what size, and for how long."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

from avidity.errors import AvidityError
from avidity.models import Architecture
from avidity.models.chain.founders import founder
from avidity.models.design import EvolvableGenome
from avidity.models.registry import FAMILIES, AnyEvolvable
from avidity.strategies.auto.tuning import Tuning
from avidity.strategies.base import Problem
from avidity.strategies.sizing import SizeOption, batch_size_for


@dataclass(frozen=True)
class Entrant:
    """The small network with which one kind enters the race."""

    genome: AnyEvolvable
    batch_size: int
    heat: float
    """The amount that it gets in the first heat."""
    clone: float = 0.0
    """The amount that each of its clones gets, if it wins. 0 where its large genes are not evolved."""


def suitable_kinds(problem: Problem, names: Sequence[str] | None, rng: Random) -> list[Sequence[EvolvableGenome]]:
    """Return the sizes of each kind of network that suits the data and keeps the limits. The chain comes first."""
    task, genomes = problem.data.task, {name: family.genome for name, family in FAMILIES.items()}
    evolvable = {name: genome for name, genome in genomes.items() if issubclass(genome, EvolvableGenome)}
    names = names or list(evolvable)
    if unknown := set(names) - evolvable.keys():
        raise AvidityError(f"search.families has no choice '{min(unknown)}'. Choose from {', '.join(evolvable)}.")
    kinds: list[Sequence[EvolvableGenome]] = []
    if "chain" in names:
        kinds.append([founder(size, task, rng) for size in Tuning.sizes])
    kinds += [sizes for name in evolvable if name in names for sizes in evolvable[name].founders(task, rng)]
    if not kinds:
        raise AvidityError(f"No network of {' or '.join(names)} suits this data. Add 'chain' to search.families.")

    def fits(smallest: Architecture) -> bool:
        has_room = problem.costs.can_hold_images(smallest.input)
        return has_room and problem.costs.has_room_for(smallest, Tuning.usual_batch) and problem.limits.allow(smallest)

    # If none fits, the first one's plan says why.
    return [sizes for sizes in kinds if len(kinds) > 1 and fits(sizes[0].decode(task).architecture)] or kinds[:1]


def first_heat(problem: Problem, entrants: int) -> tuple[float, float]:
    """Return what each entrant spends in the race's first heat, and the share of the budget that the race leaves.

    The heat is 0 where there is no race, for lack of entrants, images or budget.
    """
    budget, workers = problem.budget, problem.costs.workers
    total = budget.for_one_worker(workers)
    heats = math.ceil(entrants / workers) + Tuning.second_heat * math.ceil(second_heat_entrants(entrants) / workers)
    share = min(Tuning.heat_share, Tuning.race_share / heats)
    share /= _damping(total, budget.price(*Tuning.ample_for_race))
    is_too_short = share * total < budget.price(*Tuning.least_for_heat)
    if entrants < 2 or is_too_short or len(problem.data.split(0).training) < Tuning.fewest_for_race:
        return 0.0, 1.0
    return share * total, 1 - share * heats


def second_heat_entrants(entrants: int) -> int:
    return max(math.ceil(entrants / 2), 2)


def entrant_for(
    problem: Problem,
    options: Sequence[SizeOption[EvolvableGenome]],
    size: SizeOption[EvolvableGenome],
    price: float,
    heat: float,
    recipe_of: EvolvableGenome,
) -> Entrant:
    """Return the size that is worthwhile in the race's two heats. At the founder's size it would learn too little."""
    seconds_per_work, both_heats = price / size.batch_size / size.work, heat * (1 + Tuning.second_heat)

    def is_worthwhile(option: SizeOption[EvolvableGenome]) -> bool:
        step_price = problem.budget.price(steps=1, seconds=seconds_per_work * option.work * option.batch_size)
        return option.images_needed / option.batch_size * step_price <= both_heats

    smaller = [option for option in options if option.work <= size.work and is_worthwhile(option)]
    chosen = max(smaller, key=lambda option: option.work, default=options[0])
    batch_size = chosen.batch_size
    if not smaller:
        # Even the smallest network is too large for the heats, and its usual batch would leave it too few steps.
        step_price = problem.budget.price(steps=1, seconds=seconds_per_work * chosen.work * batch_size)
        batch_size = min(batch_size, batch_size_for(both_heats / step_price * batch_size, len(problem.data.labels)))
    return Entrant(
        replace(chosen.value, recipe=recipe_of.recipe), batch_size, heat, _clone_amount(problem, chosen.value)
    )


def _damping(total: float, ample: float) -> float:
    """Return the divisor by which a share of the budget grows only with its square root, once the budget is ample."""
    return max(total / ample, 1) ** 0.5


def _clone_amount(problem: Problem, genome: EvolvableGenome) -> float:
    """Return what each clone spends, or 0 if that would be too little to tell clones apart."""
    budget = problem.budget
    total = budget.for_one_worker(problem.costs.workers)
    amount = Tuning.clone_share * total / _damping(total, budget.price(*Tuning.ample_for_clones))
    return amount if genome.LARGE_GENES and amount >= budget.price(*Tuning.least_for_clone) else 0.0
