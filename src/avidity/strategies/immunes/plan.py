"""Takes the paper's values as they are or, where there is a budget, scales them down to fit it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from random import Random

from avidity.data.training_set import TrainingSet
from avidity.errors import AvidityError
from avidity.models import cost_of
from avidity.models.graph.genome import OPERATIONS, STEM_WIDTHS, Graph, GraphGenome, add_nodes, decode_graph
from avidity.settings import ImmunesSettings, Settings
from avidity.strategies.base import Problem
from avidity.strategies.immunes.scaling import partial_split, partial_steps, scale_search, typical_evaluations
from avidity.strategies.immunes.tuning import Tuning
from avidity.strategies.papers import Amount, Changes, changes_between, final_batch_size, typical
from avidity.strategies.sizing import SizeOption, images_needed, largest_worthwhile, muon_rate_for
from avidity.task import Augmentation
from avidity.training.recipe import Recipe


@dataclass(frozen=True)
class Plan:
    """What ImmuNES or one of its baselines has decided for one round."""

    settings: ImmunesSettings
    """The settings after scaling."""
    starts: tuple[GraphGenome, ...]
    template: GraphGenome
    """A genome without nodes, from which random ones are made."""
    max_work: int
    search: Amount
    """What the search may spend, in the budget's unit."""
    final_batch_size: int
    final_epochs: float
    muon_rate: float
    scaled: Changes = field(default_factory=dict)
    estimated_seconds: float | None = None
    """How long a run without a budget is likely to take."""


def make_plan(problem: Problem, settings: Settings, starts: Sequence[GraphGenome]) -> Plan:
    plan, search = _unscaled(problem.data, settings, tuple(starts)), settings.search
    share = (search.share or Tuning.search_share) * bool(plan.search) if search.final_training else 1.0
    if plan.starts:
        problem.limits.require(decode_graph(plan.starts[0], problem.data.task), "The first network")
    if math.isfinite(problem.budget.amount):
        return _scaled(plan, problem, settings, share)
    stops_early = settings.immunes.stop_on_plateau and settings.strategy != "random"
    return replace(plan, estimated_seconds=_estimated_seconds(problem, plan, share, stops_early=stops_early))


def _unscaled(data: TrainingSet, settings: Settings, starts: tuple[GraphGenome, ...]) -> Plan:
    asked, native = settings.immunes, math.ceil(data.task.image.resolution)
    operations = OPERATIONS[asked.space] + asked.extra_operations
    searches = not starts or settings.search.keep_searching
    if starts and searches and starts[0].operations != operations:
        raise AvidityError(
            f"These genomes are made of {', '.join(starts[0].operations)}, and cannot be searched on with other "
            "operations. Leave out the preset, immunes.space or immunes.extra_operations."
        )
    sizes = {name: value for name in ("stem_width", "resolution") if (value := getattr(asked, name))}
    starts = tuple(replace(start, **sizes) for start in starts)
    template = starts[0] if starts else replace(GraphGenome(operations, STEM_WIDTHS[asked.space], native), **sizes)
    template = replace(template, nodes=(), resolution=min(template.resolution, native))
    members = min(asked.final.members, asked.population) if searches else len(starts)
    return Plan(
        settings=_with_sizes(asked, template).changed(final=asked.final.changed(members=members)),
        starts=starts,
        template=template,
        max_work=Tuning.most_work,
        search=math.inf if searches else 0,
        final_batch_size=settings.training.batch_size or asked.partial.batch_size,
        final_epochs=asked.final.epochs,
        muon_rate=settings.training.learning_rate or muon_rate_for(len(data.labels)),
    )


def _scaled(plan: Plan, problem: Problem, settings: Settings, share: float) -> Plan:
    """`share` is the search's share of the budget."""
    asked, images, budget = plan.settings, len(problem.data.labels), problem.budget
    widths = [width for width in Tuning.stem_widths if width < plan.template.stem_width] + [plan.template.stem_width]
    resolution = min(plan.template.resolution, Tuning.resolution)
    templates = [replace(plan.template, stem_width=width, resolution=resolution) for width in widths]
    templates = [plan.template] if plan.starts else templates
    size, price = largest_worthwhile(problem, _size_options(problem, plan, templates), Augmentation())
    used, total = _with_sizes(asked, size.value), max(budget.left(), price)
    workers = budget.speed_up(problem.costs.workers)
    epochs = (1 - share) * workers * total / price * Tuning.trial_batch / images
    members = min(asked.final.members, settings.ensemble.max_members)
    if share:
        # Tournaments run one after another, so more workers do not speed them up.
        used = scale_search(used, problem.data, share * total / price * (1 if settings.strategy == "ga" else workers))
        affordable = workers * max(round(epochs / workers / Tuning.member_epochs), 1) if share < 1 else members
        members = min(members, affordable, used.population)
    used, epochs = used.changed(final=used.final.changed(members=members)), epochs / members
    batch = final_batch_size(budget, used.recipe, used.partial.batch_size, epochs, images)
    batch = settings.training.batch_size or batch
    scaled = changes_between(asked, used) | {"final.epochs": (asked.final.epochs, round(epochs, 1))}
    max_work = Tuning.work_range * size.work
    return Plan(used, plan.starts, size.value, max_work, share * total, batch, epochs, plan.muon_rate, scaled)


def _size_options(problem: Problem, plan: Plan, templates: Sequence[GraphGenome]) -> list[SizeOption[GraphGenome]]:
    """Return each template with its typical network, and refuse limits that even the first template cannot meet."""

    def random_graphs(template: GraphGenome, depth: int, count: int) -> list[Graph]:
        rng = Random(0)
        return [decode_graph(add_nodes(template, depth, rng), problem.data.task) for _ in range(count)]

    if not plan.starts and problem.limits.exist:
        founders = random_graphs(templates[0], plan.settings.initial_layers, 20)
        smallest = min(founders, key=lambda graph: cost_of(graph).parameters)
        problem.limits.require(smallest, "A small network of this space")
    options, halfway = [], plan.settings.initial_layers + Tuning.typical_phases // 2 + 1
    for template in templates:
        given = [decode_graph(start, problem.data.task) for start in plan.starts]
        graph = typical(given or random_graphs(template, halfway, 7))
        # Even the most expensive network that is allowed must be able to train amply.
        needed = Tuning.width_caution * images_needed(Tuning.work_range * cost_of(graph).work)
        options.append(SizeOption(template, graph, Tuning.trial_batch, needed))
    return options


def _with_sizes(settings: ImmunesSettings, template: GraphGenome) -> ImmunesSettings:
    return settings.changed(stem_width=template.stem_width, resolution=template.resolution)


def _estimated_seconds(problem: Problem, plan: Plan, share: float, *, stops_early: bool) -> float:
    """Return the time for a typical search whose trials stop halfway, and for final training."""
    settings, data, (size,) = plan.settings, problem.data, _size_options(problem, plan, [plan.template])
    recipe = Recipe(settings.partial.batch_size, optimiser="muon" if settings.recipe == "fast" else "adam")
    evaluations = typical_evaluations(settings) if stops_early else settings.max_evaluations
    search = Tuning.trial_overhead * evaluations * partial_steps(partial_split(data, settings), settings.partial) / 2
    final = settings.final.members * settings.final.epochs * len(data.labels) / recipe.batch_size
    return problem.costs.step_seconds(size.architecture, recipe) * (search * (share > 0) + final * (share < 1))
