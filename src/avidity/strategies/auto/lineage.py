"""A lineage: some trials that hold out one fold, where they can be compared, and the best of them refitted."""

from collections.abc import Sequence
from dataclasses import dataclass

from avidity.data.training_set import TrainingSet
from avidity.engine import History, Trial


@dataclass(frozen=True)
class Lineage:
    number: int
    trials: Sequence[Trial] = ()

    @property
    def trained(self) -> list[Trial]:
        """Its trials without probes and failures."""
        return [trial for trial in self.trials if trial.role != "probe" and not trial.failure]

    @property
    def scored(self) -> list[Trial]:
        """The trained trials that have held-out predictions."""
        return [trial for trial in self.trained if trial.role != "refit"]

    @property
    def generation(self) -> int:
        return self.trained[-1].generation

    def fold(self, data: TrainingSet) -> int:
        return self.number % data.fold_count

    @classmethod
    def of(cls, history: History, title: str, number: int) -> "Lineage":
        return cls(number, [t for t in history.this_round if (t.lineage, t.architecture.title) == (number, title)])


def lineages_of(history: History, title: str) -> list[Lineage]:
    """Return this round's lineages of the kind of network with that title, in the order in which they began."""
    numbers = dict.fromkeys(trial.lineage for trial in history.this_round if trial.architecture.title == title)
    return [Lineage.of(history, title, number) for number in numbers if number is not None]
