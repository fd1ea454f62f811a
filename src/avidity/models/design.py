"""What the families that `auto` evolves have in common: recipe genes, a decoded design, and a search space."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any, ClassVar, Self

from avidity.models.base import Architecture, Genome
from avidity.models.genes import Choices, Genes, choose, draw, express, in_range, perturb
from avidity.task import VIEWS, Augmentation, Direction, Task

RECIPE: Choices = {
    "symmetry": tuple(VIEWS),
    "shift": (0.0, 0.04, 0.08, 0.125, 0.2),
    "rotation": (0.0, 8.0, 15.0, 30.0),
    "zoom": (0.0, 0.1, 0.2, 0.35),
    "warp": (0.0, 0.04, 0.08, 0.12),
    "colour": (0.0, 0.1, 0.25, 0.4),
    "mixing": (0.0, 0.25, 0.5),
    "cutout": (0.0, 0.25, 0.4, 0.55),
    "label_smoothing": (0.0, 0.1, 0.2, 0.3),
    "dropout": (0.0, 0.1, 0.25),
    "poses": (False, True),
    "noise": (0.0, 0.1, 0.25, 0.5),
}
"""The choices of the genes for augmentation and regularisation."""
PLAIN_RECIPE = {name: values[0] for name, values in RECIPE.items()} | {"label_smoothing": 0.2}
"""A founder's recipe before the plan adds augmentation."""
PLANNED_GENES = ("symmetry", "source", "poses", "axes", "parts", "is_linear")
"""The genes that mutation leaves alone, because the probes and the plan decide them."""
_HEAD_INPUT_GENES = ("standardises", "compares")
"""These move the head's inputs, so a child that changed them could not use its parent's head."""


@dataclass(frozen=True)
class Design:
    """What a genome expresses on a task. Genomes with equal designs train alike."""

    architecture: Architecture
    augmentation: Augmentation
    label_smoothing: float


@dataclass(frozen=True, kw_only=True)
class EvolvableGenome(Genome):
    """A genome that `auto` can evolve. A subclass sets `FRAME`, and implements `decode`."""

    FRAME: ClassVar[Choices]
    """The choices of the genes that concern the whole network. Those of a gene are in order of size."""
    LARGE_GENES: ClassVar[tuple[str, ...]] = ()
    """The genes of the frame that can change much what a network learns, in the order in which to try them."""
    frame: Genes
    recipe: Genes

    @classmethod
    def founder(cls, rng: Random, **traits: Any) -> Self:
        """Return a genome with these traits of the frame, and with no augmentation yet."""
        return cls(frame=draw(cls.FRAME, rng, **traits), recipe=draw(RECIPE, rng, **PLAIN_RECIPE))

    @classmethod
    def founders(cls, task: Task, rng: Random) -> list[list[Self]]:
        """Return each kind of network of this family that could suit the task, as its sizes from the smallest up."""
        return []

    def decode(self, task: Task) -> Design:
        """Return the network and the training that this genome stands for on the task."""
        raise NotImplementedError

    def is_valid(self) -> bool:
        groups = (self.frame, self.FRAME), (self.recipe, RECIPE)
        return all(genes and genes.keys() <= choices.keys() and in_range(genes.values()) for genes, choices in groups)

    def mutated(self, rate: float, rng: Random) -> Self:
        """Return a copy with one gene of the frame moved to a neighbouring choice, and with noise on the recipe."""
        name = rng.choice([name for name in self.FRAME if name not in (*PLANNED_GENES, *_HEAD_INPUT_GENES)])
        frame = {**self.frame, name: _stepped(self.frame.get(name, 0), self.FRAME[name], rng.choice((-1, 1)))}
        return replace(self, frame=frame, recipe=perturb_unplanned(self.recipe, RECIPE, rate, rng))

    def large_mutations(self) -> Iterator[Genes]:
        """Yield each large gene moved up and moved down, by two choices where it has room, as a change to the frame."""
        for name in self.LARGE_GENES:
            gene, values = self.frame.get(name, 0), self.FRAME[name]
            moved = (_stepped(gene, values, step) for step in (2, -2))
            yield from ({name: own} for own in moved if choose(own, values) != choose(gene, values))

    def grown(self, rng: Random) -> Self:
        """Return a copy with one more layer, where the family has a gene for its depth."""
        if "depth" not in self.FRAME:
            return self
        return replace(
            self, frame={**self.frame, "depth": _stepped(self.frame.get("depth", 0), self.FRAME["depth"], 1)}
        )

    def newcomer(self, rng: Random) -> Self:
        """Return a random genome with the same planned genes."""

        def redrawn(genes: Genes, choices: Choices) -> Genes:
            return {**draw(choices, rng), **{name: genes[name] for name in PLANNED_GENES if name in genes}}

        return replace(self, frame=redrawn(self.frame, self.FRAME), recipe=redrawn(self.recipe, RECIPE))

    def with_recipe(self, rng: Random, **traits: Any) -> Self:
        """Return a copy whose recipe genes express these traits."""
        return replace(self, recipe={**self.recipe, **draw({name: RECIPE[name] for name in traits}, rng, **traits)})

    def with_other_strength(self, rng: Random) -> Self:
        """Weaken or strengthen all augmentation at once, which is a step large enough to show on few images."""
        step, kinds = rng.choice((-1, 1)), ("shift", "rotation", "zoom", "warp", "colour", "mixing")
        moved = {kind: _stepped(self.recipe.get(kind, 0), RECIPE[kind], step) for kind in kinds}
        return replace(self, recipe={**self.recipe, **moved})

    @property
    def dropout(self) -> float:
        return express(self.recipe, RECIPE)["dropout"]

    def design(self, architecture: Architecture, along: Direction = "both") -> Design:
        """Return the architecture with this genome's training, whose distortions are kept to that direction."""
        recipe = express(self.recipe, RECIPE)
        label_smoothing, *_ = map(recipe.pop, ("label_smoothing", "dropout", "poses"))
        recipe["symmetry"] = architecture.input.usable_symmetry(recipe["symmetry"])
        return Design(architecture, Augmentation(**recipe).kept_to(along), label_smoothing)


def perturb_unplanned(genes: Genes, choices: Choices, sigma: float, rng: Random) -> Genes:
    unplanned = {name: values for name, values in choices.items() if name not in PLANNED_GENES}
    return {**genes, **perturb(genes, unplanned, sigma, rng)}


def _stepped(gene: float, values: Sequence[Any], step: int) -> float:
    return min(max(gene + step / len(values), 0), 1)
