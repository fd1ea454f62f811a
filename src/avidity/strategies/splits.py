"""Splits that keep the images on which a search chooses apart from those that give the expected accuracy."""

from avidity.data.training_set import Split, TrainingSet
from avidity.errors import AvidityError


def final_split(data: TrainingSet, hold_out: bool) -> Split:
    """Return the split for final training. It holds out fold 0 if that is asked for, or is a validation part."""
    return data.split(None if data.may_train_on_all and not hold_out else 0)


def search_split(data: TrainingSet, hold_out: bool, validation_share: float, training_share: float = 1.0) -> Split:
    """Return two disjoint, stratified parts of final training's images, for a search to train and to score on."""
    whole = final_split(data, hold_out)
    rows = data.stratified(whole.training, by_group=True)
    scored = max(1, round(validation_share * len(rows)))
    rest = rows[scored:][data.groups[rows[scored:]] != data.groups[rows[scored - 1]]]
    # Where one group is all that is left, a search on it is still better than none.
    rest = rest if len(rest) else rows[scored:]
    if not len(rest):
        raise AvidityError("There are too few different images to both train and score on. Add more images.")
    return Split(whole.fold, rest[: max(1, round(training_share * len(rows)))], rows[:scored])
