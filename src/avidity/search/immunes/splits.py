"""Which images partial and final training use."""

from avidity.data.folds import stratified_order
from avidity.data.training_set import Split, TrainingSet
from avidity.errors import AvidityError
from avidity.settings import ImmunesSettings
from avidity.training.loop import steps_per_epoch


def final_split(data: TrainingSet, settings: ImmunesSettings) -> Split:
    return data.split(0 if settings.hold_out or data.has_validation_part else None)


def partial_split(data: TrainingSet, settings: ImmunesSettings) -> Split:
    """Two disjoint, stratified parts of what final training will use (section III-D)."""
    whole = final_split(data, settings)
    rows = whole.training[stratified_order(data.labels[whole.training], data.groups[whole.training])]
    scored = max(1, round(settings.partial.validation_share * len(rows)))
    rest = rows[scored:][data.groups[rows[scored:]] != data.groups[rows[scored - 1]]]
    if not len(rest):
        raise AvidityError("There are too few different images to both train and score on. Add more images.")
    return Split(whole.fold, rest[: max(1, round(settings.partial.training_share * len(rows)))], rows[:scored])


def partial_steps(split: Split, settings: ImmunesSettings) -> int:
    return max(
        1, round(settings.partial.max_epochs * steps_per_epoch(len(split.training), settings.partial.batch_size))
    )
