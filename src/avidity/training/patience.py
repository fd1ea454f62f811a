"""The stopping rule of ImmuNES's two search loops and of its partial training."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Patience:
    """Runs out after `limit` scores in a row that are not more than `threshold` above the last real gain."""

    limit: int
    threshold: float
    reference: float = -1.0
    stalls: int = 0

    def after(self, score: float) -> "Patience":
        if score > self.reference + self.threshold:
            return replace(self, reference=score, stalls=0)
        return replace(self, stalls=self.stalls + 1)

    @property
    def is_over(self) -> bool:
        return self.stalls >= self.limit
