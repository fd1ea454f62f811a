"""What a finished fit says of itself. docs/commands.md explains the fields."""

from dataclasses import asdict, dataclass, field
from typing import Any

from avidity.settings import TaskKind
from avidity.task.intervals import Figure, flattened


@dataclass(frozen=True)
class RacedKind:
    """How one kind of network did in `auto`'s race."""

    title: str
    heats: int
    """The number of heats that it ran before it dropped out, or the race ended."""
    accuracy: float
    """Its accuracy after its last heat. The heats are short, so this is far below what the kind can reach."""
    weight: float
    """Its weight in the delivered ensemble."""


@dataclass(frozen=True, kw_only=True)
class Summary:
    run: str
    expected_accuracy: float | None
    expected_accuracy_interval: tuple[float, float] | None
    expected_balanced_accuracy: float | None
    at_chance: bool
    held_out_accuracy: float | None
    held_out_images: int
    held_out_groups: int | None
    input_kind: str
    """What one input is: an image, a signal or a volume."""
    images: int
    skipped_images: int
    classes: tuple[int | str, ...]
    members: int
    parameters: int
    latency_ms: float | None
    candidates: int
    generations: int
    search_stopped_by: str | None
    steps: int
    seconds: float
    device: str
    race: tuple[RacedKind, ...]
    task: TaskKind = "classification"
    expected: dict[str, Figure] = field(default_factory=dict)
    """The task's metrics other than accuracy, by the names that `evaluate` gives them."""

    def as_json(self) -> dict[str, Any]:
        """Return what --json prints, where each expected metric is also a number at the top level."""
        return asdict(self) | flattened(self.expected, "expected_")

    @property
    def has_classes(self) -> bool:
        return self.task in ("classification", "ordinal")

    @property
    def task_in_words(self) -> str:
        """What the inputs are labelled with, as in "images of 3 classes"."""
        count = len(self.classes)
        words = {"classification": f"of {count} classes", "ordinal": f"of {count} grades"}
        return words.get(
            self.task, f"with {count} {'label' if self.task == 'multilabel' else 'number'}{'s' * (count > 1)}"
        )

    @property
    def race_in_words(self) -> list[str]:
        """Sentences that say which kinds of network were tried, and which won. There are none without a race."""
        sentences, last = [], max((kind.heats for kind in self.race), default=0)
        for stayed, opening in (
            (True, f"After a short race, the {'accuracies' if self.has_classes else 'values of R²'} were"),
            (False, "These dropped out earlier"),
        ):
            kinds = (kind for kind in self.race if (kind.heats == last) == stayed)
            if scores := [f"{kind.accuracy:.0%} for {kind.title}" for kind in kinds]:
                sentences.append(f"{opening}: {', '.join(scores)}.")
        weights = {kind.title: kind.weight for kind in self.race}
        weights["pretrained networks"] = 1 - sum(weights.values()) if self.race else 0
        if winners := [title for title in sorted(weights, key=lambda title: -weights[title]) if weights[title] > 1e-6]:
            sentences.append(f"The ensemble uses {' and '.join(winners)}.")
        return sentences

    @property
    def has_groups(self) -> bool:
        """Whether the expected accuracy rests on fewer groups than images."""
        return self.held_out_groups not in (None, self.held_out_images)
