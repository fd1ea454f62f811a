"""Turns a budget into a plan: how large the networks are, how many there are, and whether to search.

The rules look only at the number and size of the images, and at what the budget can pay for.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from random import Random

import numpy as np

from avidity.errors import AvidityError
from avidity.models import Genome, cost_of
from avidity.models.chain.founders import founder
from avidity.models.chain.genome import ChainGenome
from avidity.models.design import Design, EvolvableGenome
from avidity.models.registry import AnyEvolvable
from avidity.models.trunk.genome import TrunkGenome
from avidity.settings import AugmentationSettings, Settings, TrainingSettings
from avidity.strategies.auto.entrants import Entrant, entrant_for, first_heat, suitable_kinds
from avidity.strategies.auto.harms import known_flips, open_distortions
from avidity.strategies.auto.recipes import founding_recipes
from avidity.strategies.auto.tuning import Tuning
from avidity.strategies.base import Problem
from avidity.strategies.pretrained.evaluator.backbones import BUILT_IN_BACKBONES, BackboneSizes, sizes_of
from avidity.strategies.sizing import (
    SizeOption,
    SizingRules,
    batch_size_for,
    images_needed,
    largest_worthwhile,
    least_batch_size,
    muon_rate_for,
)
from avidity.task import VIEWS, Augmentation
from avidity.training.recipe import Recipe

_TYPICAL_AUGMENTATION = Augmentation("mirror", shift=0.1)
"""The augmentation with which steps are timed."""


@dataclass(frozen=True)
class Plan:
    """What `auto` has decided for one kind of network in one round. Amounts and prices are in the budget's unit."""

    title: str
    """The title of that kind's architectures."""
    founders: tuple[AnyEvolvable, ...]
    """The genomes that lineages start from, in turn."""
    work: int
    """The first founder's work. Other networks must have about as much."""
    step_price: float
    epochs: float
    """How many epochs of the founder the whole budget would buy, on one worker."""
    batch_size: int
    learning_rates: tuple[float, float]
    """Muon's rates without rotation labels, and with them."""
    probe_steps: int
    """The length of the first trial, which shows which augmentation keeps the label. 0 skips it."""
    cycle: float
    """The amount that one cycle gets."""
    cycles: int
    """The number of cycles for each worker."""
    lineage_cycles: int
    refit_share: float
    """The share of a lineage's cycles that train on all images."""
    ends_on_all_images: bool
    """Whether there is only one cycle, so that its last part must train on all images."""
    delivers_one: bool
    """Whether the ensemble can have only one member."""
    searches: bool
    tiled_founder: ChainGenome | None
    tile_price: float
    """The price of reading the images again, to cut their tiles."""
    trunks: tuple[BackboneSizes, ...]
    """The pretrained backbones to try."""
    entrant: Entrant | None = None
    """None if there is no race."""
    rivals: tuple["Plan", ...] = ()
    """The plans for the other kinds of network. Only the round's first plan has any."""
    first_parent: int | None = None
    """The id of the trial whose weights the first founder inherits, if that is not its kind's last in the race."""

    def recipe(self, design: Design) -> Recipe:
        rate = self.learning_rates[design.architecture.rotation_labels > 1]
        return Recipe(self.batch_size, design.augmentation, design.label_smoothing, rate, **SizingRules.optimiser)


def make_plan(problem: Problem, settings: Settings, given: Sequence[Genome]) -> Plan:
    """Genomes that are `given` take the place of the founders, and of the backbones to choose from."""
    task, rng, backbones = problem.data.task, Random(settings.seed), _backbones(problem, settings, given)
    if settings.augmentation.turn and not task.image.is_square:
        raise AvidityError("augmentation.turn needs square images, and these are not. Use mirror and upend instead.")
    plan_for = partial(_plan_for, problem, settings, rng, backbones)
    if starts := [genome for genome in given if isinstance(genome, EvolvableGenome)]:
        titles = [genome.decode(task).architecture.title for genome in starts]
        groups = [list(compress(starts, map(title.__eq__, titles))) for title in dict.fromkeys(titles)]
        groups = groups[: settings.ensemble.max_members]
        first, *others = (plan_for(own[:1], starts=own, share=1 / len(groups)) for own in groups)
        return replace(first, rivals=tuple(others))

    kinds = suitable_kinds(problem, settings.search.families, rng)
    heat, share = first_heat(problem, len(kinds))
    first, *others = (plan_for(sizes, share=share, heat=heat) for sizes in (kinds if heat else kinds[:1]))
    return replace(first, rivals=tuple(others))


def _plan_for(
    problem: Problem,
    settings: Settings,
    rng: Random,
    backbones: tuple[BackboneSizes, ...],
    sizes: Sequence[EvolvableGenome],
    starts: Sequence[EvolvableGenome] = (),
    share: float = 1.0,
    heat: float = 0.0,
) -> Plan:
    """Plan for one kind of network, at one of its `sizes`, as if it had that share of the budget."""
    data, task, budget, limits = problem.data, problem.data.task, problem.budget, problem.limits
    search, workers, images = settings.search, problem.costs.workers, len(data.split(0).training)
    options = _size_options(problem, sizes, settings.training)
    limits.require(options[0].architecture, "The first network" if starts else "The smallest network")
    size, price = _choose_size(problem, options)
    is_alone = settings.ensemble.max_members == 1 or not limits.allow(size.architecture, copies=2)
    is_chain = size.value.kind == "chain"
    may_tile = task.tiles is not None and is_chain and not starts
    tile_price = budget.price(seconds=data.store.seconds_to_read_mosaics) if may_tile else 0.0

    total = max(share * budget.for_one_worker(workers), price)
    epoch_price = price * images / size.batch_size
    epochs, must_search = total / epoch_price, bool(search.share) or not search.final_training or search.keep_searching
    fewest_cycles = max(math.ceil(max(len(starts), data.folds_to_score) / workers), Tuning.lineage_cycles * must_search)
    cycles = max(_cycles_for(total, price, epoch_price, images), fewest_cycles)
    searches = must_search or (cycles >= Tuning.lineage_cycles and search.share is None and not starts)
    probe = _probe_amount(total, price, cycles, epochs, settings.augmentation, needs_rival=bool(backbones) or may_tile)
    # The race finds out all that a probe would, unless there are tiles to compare with.
    probe = 0 if heat and not may_tile else probe
    # A member that holds out a validation part trains on the whole of the training part anyway.
    refits = search.final_training and data.may_train_on_all

    # Flips that suited another task's images may change this one's labels, so they are always found afresh.
    lifetime = epochs / cycles * (2 if search.inherit and cycles > 1 else 1)
    recipes = [{}] if starts else founding_recipes(epochs, total / price, lifetime, images)
    label_bits = images * math.log2(max(task.target.outputs, 2))
    if not starts and cost_of(size.architecture).parameters < Tuning.parameters_for_dropout * label_bits:
        recipes = [recipe | {"dropout": 0.0} for recipe in recipes]
    rate = float(np.interp(epochs / cycles, *Tuning.rate_by_epochs)) * muon_rate_for(images)
    genomes = starts or [size.value]
    founders = [genome.with_recipe(rng, symmetry="none", **recipe) for genome in genomes for recipe in recipes]
    first = founders[0].decode(task).architecture
    suits_rotations = settings.augmentation.poses is not False and task.target.unsuited_traits.get("poses", True)
    may_rotate = suits_rotations and size.batch_size >= first.rotation_labels > 1
    if len(recipes) > 1 and not (may_rotate and limits.allow(first, VIEWS["mirror"])):
        del founders[0], recipes[0]
    elif starts:
        # Without its flips the genome may now express rotation labels, which cost more.
        limits.require(first, "The first network")
    tiled, asked_rate = _tiled_founder(problem, size.work, rng) if may_tile else None, settings.training.learning_rate
    for_a_generation = math.ceil((1 + search.children) / (1 - Tuning.refit_share))
    lineage_cycles = max(Tuning.lineage_cycles, for_a_generation, cycles if is_alone else 0)
    return Plan(
        title=first.title,
        founders=tuple(founders),
        work=size.work,
        step_price=price,
        epochs=epochs,
        batch_size=size.batch_size,
        learning_rates=(asked_rate or rate, asked_rate or Tuning.rate_with_rotations * rate),
        probe_steps=int(probe / price),
        cycle=max(total - probe, price) / cycles,
        cycles=cycles,
        lineage_cycles=max(cycles * workers // len(starts), 1) if starts and not searches else lineage_cycles,
        refit_share=(1 - search.share if search.share else Tuning.refit_share) * refits,
        ends_on_all_images=refits and cycles * workers == 1 and Tuning.tail_share * total >= Tuning.tail_steps * price,
        delivers_one=is_alone,
        searches=searches,
        tiled_founder=tiled and tiled.with_recipe(rng, symmetry="none", **recipes[0] | {"poses": False}),
        tile_price=tile_price,
        trunks=backbones,
        entrant=entrant_for(problem, options, size, price, heat, founders[-1]) if heat else None,
    )


def _size_options(
    problem: Problem, genomes: Sequence[EvolvableGenome], training: TrainingSettings
) -> list[SizeOption[EvolvableGenome]]:
    images, options = len(problem.data.labels), []
    folds = math.ceil(problem.data.folds_to_score / problem.costs.workers)
    for genome in genomes:
        cost = cost_of(architecture := genome.decode(problem.data.task).architecture)
        needed, plenty = images_needed(cost.work), Tuning.plenty_of_epochs * images
        batch_size = training.batch_size or max(batch_size_for(needed, images), least_batch_size(cost, images))
        # Each fold that must be scored gets a network of its own, and every one of them needs its training.
        enough = max(min(needed, (needed * plenty) ** 0.5), folds * min(needed, plenty))
        options.append(SizeOption(genome, architecture, batch_size, enough))
    return options


def _choose_size(
    problem: Problem, options: Sequence[SizeOption[EvolvableGenome]]
) -> tuple[SizeOption[EvolvableGenome], float]:
    """Return the founder to use, and the price of one of its steps."""
    size, price = largest_worthwhile(problem, options, _TYPICAL_AUGMENTATION, Tuning.gap_to_time)
    for views in VIEWS.values():
        # The limits remember these timings, which are made now while no worker is using the cores.
        problem.limits.allow(size.architecture, views[: len(VIEWS[problem.data.task.image.largest_symmetry])])
    return size, price


def _cycles_for(total: float, step_price: float, epoch_price: float, images: int) -> int:
    epochs, power = Tuning.cycle_epochs
    cycles = round(total / max(epochs * (images / 1000) ** power * epoch_price, Tuning.cycle_steps * step_price))
    return max(min(cycles, Tuning.ample_cycles * max(round((cycles / 4 / Tuning.ample_cycles) ** 0.5), 1)), 1)


def _probe_amount(
    total: float, step_price: float, cycles: int, epochs: float, said: AugmentationSettings, *, needs_rival: bool
) -> float:
    """Return what the probe may spend. Backbones and tiles need it as a rival to be measured against."""
    (share, largest_share), (fewest_steps, fewest_epochs) = Tuning.probe_share, Tuning.least_for_probe
    amount = max(min(share * total, total / cycles / 2), fewest_steps * step_price)
    if needs_rival:
        return max(min(amount, largest_share * total), step_price)
    is_all_known = len(known_flips(said)) == len(VIEWS["dihedral"]) and not open_distortions(said)
    return 0 if is_all_known or epochs < fewest_epochs or amount > largest_share * total else amount


def _backbones(problem: Problem, settings: Settings, given: Sequence[Genome]) -> tuple[BackboneSizes, ...]:
    """The user's own backbones come first, so that they are tried even where time is short."""
    own, image = tuple(map(sizes_of, settings.backbones)), problem.data.task.image
    built_in = [sizes for sizes in BUILT_IN_BACKBONES if all(sizes[0].backbone != mine[0].backbone for mine in own)]
    if given:
        names = {genome.backbone for genome in given if isinstance(genome, TrunkGenome)}
        if names and not settings.uses_trunks:
            raise AvidityError("These genomes start from pretrained networks. Leave out --no-pretrained.")
        known = [sizes for sizes in (*own, *built_in) if names & {size.backbone for size in sizes}]
        unknown = sorted(names - {size.backbone for sizes in known for size in sizes})
        return tuple(dict.fromkeys([*own, *known, *map(sizes_of, unknown)]))
    side, seconds, steps = Tuning.least_for_backbones
    can_pay = min(image.height, image.width) >= side and problem.budget.left() >= problem.budget.price(steps, seconds)
    return (
        (*own, *built_in) if settings.uses_trunks and can_pay and not problem.data.task.statistics.are_symbols else own
    )


def _tiled_founder(problem: Problem, work: int, rng: Random) -> ChainGenome | None:
    """Return the founder on tiles whose work is nearest to `work`, if it fits."""
    genomes = [founder(size, problem.data.task, rng, source="tiles") for size in Tuning.sizes]
    options = [(genome, genome.decode(problem.data.task).architecture) for genome in genomes]
    genome, architecture = min(options, key=lambda option: abs(math.log(cost_of(option[1]).work / work)))
    return genome if problem.costs.can_hold_images(architecture.input) and problem.limits.allow(architecture) else None
