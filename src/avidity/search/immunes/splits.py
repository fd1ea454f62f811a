"""Which images partial training uses, and for how long."""

from avidity.data.training_set import Split, TrainingSet
from avidity.search.papers import final_split, inner_split
from avidity.settings import ImmunesSettings
from avidity.training.loop import steps_per_epoch


def partial_split(data: TrainingSet, settings: ImmunesSettings) -> Split:
    """Section III-D."""
    partial = settings.partial
    return inner_split(data, final_split(data, settings.hold_out), partial.validation_share, partial.training_share)


def partial_steps(split: Split, settings: ImmunesSettings) -> int:
    return max(
        1, round(settings.partial.max_epochs * steps_per_epoch(len(split.training), settings.partial.batch_size))
    )
