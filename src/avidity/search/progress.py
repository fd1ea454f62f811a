"""What a fit tells whoever is watching."""


class Observer:
    """Ignores everything. A front end overrides what it shows."""

    def phase(self, description: str) -> None:
        pass

    def note(self, text: str) -> None:
        pass

    def scores(self, generation: int, best: float, mean: float, distinct: int | None = None) -> None:
        pass
