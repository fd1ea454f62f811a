"""What a finished fit says of itself. docs/commands.md explains the fields."""

from dataclasses import dataclass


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

    @property
    def has_groups(self) -> bool:
        """Whether the expected accuracy rests on fewer groups than images."""
        return self.held_out_groups not in (None, self.held_out_images)
