"""What SI-ENAS saves of each generation. Its fitness goes stale, so the journal cannot hold it."""

from dataclasses import dataclass

from avidity.search.population import SearchState


@dataclass(frozen=True)
class Generation:
    """Of its survivors."""

    stage: int
    """Section VI-D: from 1, and one more after each drop of the learning rate."""
    best: int
    best_fitness: float
    mean_fitness: float
    distinct: int
    steps: int


@dataclass(frozen=True)
class CellSearchState(SearchState):
    history: tuple[Generation, ...] = ()

    def best_of_stages(self) -> dict[int, int]:
        """Journal ids. Stage 0's is the first founder, which was drawn at random."""
        return {0: 0} | {generation.stage: generation.best for generation in self.history}
