"""Chooses the size at which ImmuNES searches, and the greater width at which it trains the networks that it finds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

from avidity.models import Architecture, cost_of
from avidity.models.graph.genome import Graph, GraphGenome, add_nodes, decode_graph
from avidity.settings import ImmunesSettings
from avidity.strategies.base import Problem
from avidity.strategies.immunes.tuning import Tuning
from avidity.strategies.papers import typical
from avidity.strategies.sizing import SizeOption, images_needed, largest_worthwhile
from avidity.task import Augmentation, Task


@dataclass(frozen=True)
class MemberSize:
    """The stem width and the work of a typical network that final training can afford."""

    stem_width: int
    work: int
    widths: tuple[int, ...]
    """The stem widths that a member may take. It is empty if members keep the search's width."""

    def relative_work(self, genome: GraphGenome, task: Task) -> float:
        """Return the genome's work at the typical member's width, relative to that member's."""
        return cost_of(decode_graph(replace(genome, stem_width=self.stem_width), task)).work / self.work

    def widened(self, genome: GraphGenome, problem: Problem, members: int) -> GraphGenome:
        """Return the genome at the width nearest to the typical work, if that many of it keep the user's limits."""
        copies = (replace(genome, stem_width=width) for width in self.widths)
        graphs = {copy: decode_graph(copy, problem.data.task) for copy in copies}
        ranked = sorted(graphs, key=lambda copy: abs(math.log(cost_of(graphs[copy]).work / self.work)))
        return next((copy for copy in ranked if problem.limits.allow(graphs[copy], copies=members)), genome)


@dataclass(frozen=True)
class Sizes:
    """The search's template, with a typical network's work and the price of its step, and the same for the members."""

    template: GraphGenome
    work: int
    price: float
    member: MemberSize
    member_price: float


def choose_sizes(
    problem: Problem,
    asked: ImmunesSettings,
    template: GraphGenome,
    starts: Sequence[GraphGenome],
    share: float,
    members: int,
) -> Sizes:
    """Return the largest sizes that the budget can train amply. `share` is the search's share of it."""
    workers, widens = problem.budget.speed_up(problem.costs.workers), asked.widen and 0 < share < 1

    def largest(templates: Sequence[GraphGenome], networks: float) -> tuple[SizeOption[GraphGenome], float]:
        """Return the largest template of which the whole budget could train that many networks amply."""
        graphs = {own: typical_graph(own, starts, asked, problem.data.task) for own in templates}
        needed = {own: networks * images_needed(cost_of(graph).work) for own, graph in graphs.items()}
        options = [SizeOption(own, graphs[own], Tuning.trial_batch, needed[own]) for own in graphs]
        return largest_worthwhile(problem, options, Augmentation())

    widest = (asked.final.stem_width or asked.stem_width or Tuning.stem_widths[-1]) if widens else template.stem_width
    if starts:
        widths = _widths(template.stem_width, max(widest, template.stem_width))
        templates = [replace(template, stem_width=width) for width in widths] if widens else [template]
    else:
        widths = _widths(Tuning.stem_widths[0], widest)
        templates = _templates(template, widths, may_stride=asked.stem_stride is None)
        require_a_small_network(problem, templates[0], asked)
    trials = Tuning.ample_trials / workers
    member, member_price = largest(templates, math.ceil(members / workers) / (1 - share) if share < 1 else trials)
    size, price = member, member_price
    if widens:
        narrower = [width for width in widths if width <= member.value.stem_width][: 1 if starts else None]
        size, price = largest([replace(member.value, stem_width=width) for width in narrower], trials / share)
    member_size = MemberSize(member.value.stem_width, member.work, widths if widens else ())
    return Sizes(size.value, size.work, price, member_size, member_price)


def typical_graph(
    template: GraphGenome, starts: Sequence[GraphGenome], settings: ImmunesSettings, task: Task
) -> Architecture:
    """Return a typical one of the starts or, without any, of the networks halfway through a search."""
    if starts and template.stem_width != starts[0].stem_width:
        starts = [replace(start, stem_width=template.stem_width) for start in starts]
    given = [decode_graph(start, task) for start in starts]
    halfway = settings.initial_layers + Tuning.typical_phases // 2 + 1
    return typical(given or _random_graphs(template, halfway, 7, task, plain=settings.plain_draws))


def require_a_small_network(problem: Problem, template: GraphGenome, settings: ImmunesSettings) -> None:
    """Refuse limits that not even a small random network of this template meets."""
    if problem.limits.exist:
        founders = _random_graphs(template, settings.initial_layers, 20, problem.data.task, plain=settings.plain_draws)
        smallest = min(founders, key=lambda graph: cost_of(graph).parameters)
        problem.limits.require(smallest, "A small network of this space")


def _widths(narrowest: int, widest: int) -> tuple[int, ...]:
    between = (width for width in Tuning.stem_widths if narrowest < width < widest)
    return (narrowest, *between, widest) if narrowest < widest else (widest,)


def _templates(template: GraphGenome, widths: Sequence[int], *, may_stride: bool) -> list[GraphGenome]:
    """Return the sizes to choose from: each width with a strided stem, and then the widest with the paper's stem."""
    small = replace(template, resolution=min(template.resolution, Tuning.resolution))
    strided = replace(small, stem_stride=2) if may_stride and small.resolution >= Tuning.smallest_strided else small
    return [*(replace(strided, stem_width=width) for width in widths), replace(small, stem_width=widths[-1])]


def _random_graphs(template: GraphGenome, depth: int, count: int, task: Task, *, plain: bool) -> list[Graph]:
    rng = Random(0)
    return [decode_graph(add_nodes(template, depth, rng, plain=plain), task) for _ in range(count)]
