"""Shrinks the networks and the search until they fit a budget."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

from avidity.data.training_set import TrainingSet
from avidity.nets.build import cost_of
from avidity.search.limits import Limits
from avidity.search.papers import final_split
from avidity.search.sizing import images_deserved, task_of
from avidity.settings import ImmunesSettings
from avidity.spaces.graph import Graph, GraphGenome, add_nodes, decode_graph
from avidity.training.budget import Budget
from avidity.training.recipe import Recipe
from avidity.workers.local import LocalWorker

TRIAL_BATCH = 64
TRIAL_OVERHEAD = 1.4
"""A trial's whole cost, with set-up and scoring, against that of its steps."""
WORK_RANGE = 3
"""How much more than a typical network one may cost."""

_WIDTHS, _RESOLUTION = (16, 24, 32, 48, 64), 32
_PHASES, _GENERATIONS_A_PHASE = 5, 3
"""A typical search: the paper's best networks in the simple space had grown by five layers."""
_SMALLEST_POPULATION = 3
_TRIAL_COUNTS, _TRIAL_STEPS = (12, 120), (40, 160)
"""A growing budget buys 12 trials, then 40 steps each, then 120 trials, then 160 steps each, then a population."""
_WIDTH_CAUTION = 5
"""Short trials pick nearly linear networks, which learn soonest, so a budget is better spent on length than width."""
_SMALLEST_SUBSET, _SMALLEST_VALIDATION = 5000, 1000


@dataclass(frozen=True)
class Scale:
    template: GraphGenome
    work: int
    """A typical network's."""
    price: float
    """Of one of its steps, at TRIAL_BATCH, in the budget's unit."""


def typical_network(data: TrainingSet, genomes: Sequence[GraphGenome]) -> Graph:
    """The one of median cost."""
    graphs = sorted((decode_graph(genome, task_of(data)) for genome in genomes), key=lambda graph: cost_of(graph).work)
    return graphs[len(graphs) // 2]


def smallest_network(data: TrainingSet, template: GraphGenome, settings: ImmunesSettings) -> Graph:
    """Among some random founders."""
    rng, empty = Random(0), replace(template, nodes=())
    graphs = (decode_graph(add_nodes(empty, settings.initial_layers, rng), task_of(data)) for _ in range(20))
    return min(graphs, key=lambda graph: cost_of(graph).parameters)


def halfway_genomes(template: GraphGenome, settings: ImmunesSettings) -> list[GraphGenome]:
    """Random genomes as deep as those of a search that is half over."""
    rng = Random(0)
    return [add_nodes(template, settings.initial_layers + _PHASES // 2 + 1, rng) for _ in range(7)]


def measure_scale(worker: LocalWorker, budget: Budget, genomes: Sequence[GraphGenome]) -> Scale:
    graph = typical_network(worker.data, genomes)
    price = worker.seconds_per_step(graph, Recipe(TRIAL_BATCH)) if budget.unit == "seconds" else 1.0
    return Scale(replace(genomes[0], nodes=()), cost_of(graph).work, price)


def widest_worthwhile(
    worker: LocalWorker, budget: Budget, template: GraphGenome, settings: ImmunesSettings, limits: Limits
) -> Scale:
    """The widest stem at which even the dearest allowed network could be trained amply."""

    def fits(work: int, price: float) -> bool:
        return _WIDTH_CAUTION * images_deserved(WORK_RANGE * work) / TRIAL_BATCH * price <= budget.left()

    widths = [width for width in _WIDTHS if width < template.stem_width] + [template.stem_width]
    resolution = min(template.resolution, _RESOLUTION)
    narrowest, *others = (
        halfway_genomes(replace(template, stem_width=w, resolution=resolution), settings) for w in widths
    )
    if limits.exist:
        limits.require(smallest_network(worker.data, narrowest[0], settings), "A small network of this space")
    best = measure_scale(worker, budget, narrowest)
    for genomes in others:
        # A wider network is no faster, so one that fails at the last price need not be timed.
        typical = typical_network(worker.data, genomes)
        if not (fits(cost_of(typical).work, best.price) and limits.allow(typical)):
            break
        wider = measure_scale(worker, budget, genomes)
        if not fits(wider.work, wider.price):
            break
        best = wider
    return best


def scale_search(settings: ImmunesSettings, data: TrainingSet, steps: float) -> ImmunesSettings:
    """Shortens the trials first. Once they are as short as is useful, the population shrinks."""
    partial, images = settings.partial, len(final_split(data, settings.hold_out).training)
    steps /= TRIAL_OVERHEAD
    lengths = (min(length, steps / count) for count, length in zip(_TRIAL_COUNTS, _TRIAL_STEPS, strict=True))
    trial_steps = max(steps / typical_evaluations(settings), *lengths, 1)
    room = steps / trial_steps / typical_evaluations(settings)
    if room < 0.99:
        population = min(max(round(room * settings.population), _SMALLEST_POPULATION), settings.population)
        # Clones keep gaining from their longer training, so a short search would never stall, and never grow.
        generations = min(settings.phase_generations or settings.patience, settings.patience)
        settings = settings.changed(population=population, phase_generations=generations, wide_opening=False)
        for brood in ("clones", "augmented_clones"):
            while getattr(settings, brood) > 1 and typical_evaluations(settings) > 1.2 * steps / trial_steps:
                settings = settings.changed(**{brood: getattr(settings, brood) - 1})

    shown = trial_steps * TRIAL_BATCH
    validation = min(partial.validation_share, max(_SMALLEST_VALIDATION, shown / 2) / images)
    # A fifth of a small data set is too little to learn from.
    training = max(partial.training_share, min(1 - validation, _SMALLEST_SUBSET / images))
    epochs = min(partial.max_epochs, shown / (training * images))
    partial = partial.changed(
        validation_share=round(validation, 4) or validation,
        training_share=round(training, 4),
        max_epochs=round(epochs, 3) or epochs,
        batch_size=partial.batch_size
        if epochs >= 1 and images >= _SMALLEST_SUBSET
        else min(partial.batch_size, TRIAL_BATCH),
    )
    return settings.changed(partial=partial)


def typical_evaluations(settings: ImmunesSettings) -> int:
    breeders = settings.population + settings.insertions
    generations = settings.phase_generations or _GENERATIONS_A_PHASE
    phase = generations * (breeders * settings.clones + settings.insertions) + breeders * settings.augmented_clones
    return min(settings.population * (1 + settings.augmented_clones) + _PHASES * phase, settings.max_evaluations)
