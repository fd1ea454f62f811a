"""What a finished fit says of itself. docs/commands.md explains the fields."""

from dataclasses import dataclass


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

    @property
    def race_in_words(self) -> list[str]:
        """Sentences that say which kinds of network were tried, and which won. There are none without a race."""
        sentences, last = [], max((kind.heats for kind in self.race), default=0)
        for stayed, opening in (
            (True, "After a short race, the accuracies were"),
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
