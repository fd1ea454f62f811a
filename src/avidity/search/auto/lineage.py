"""A few candidates that hold out one fold, where they can be compared, and the best of them trained on all images."""

from collections.abc import Sequence
from dataclasses import dataclass

from avidity.search.candidate import Candidate
from avidity.search.trials import Trials


@dataclass(frozen=True)
class Lineage:
    number: int
    fold: int
    candidates: Sequence[Candidate]

    @property
    def trained(self) -> list[Candidate]:
        return [one for one in self.candidates if one.origin != "probe" and one.is_sound]

    @property
    def scored(self) -> list[Candidate]:
        return [one for one in self.trained if one.fold is not None]

    @property
    def generation(self) -> int:
        return self.trained[-1].generation

    @classmethod
    def of(cls, trials: Trials, number: int) -> "Lineage":
        own = [one for one in trials.of_this_round if one.lineage == number]
        return cls(number, number % trials.data.fold_count, own)


def lineages_of(trials: Trials) -> list[Lineage]:
    """Those of this round, in the order in which they began."""
    numbers = dict.fromkeys(one.lineage for one in trials.of_this_round)
    return [Lineage.of(trials, number) for number in numbers if number is not None]
