"""Makes the target of each kind of task: from the training labels, or from what a run has saved."""

from collections.abc import Sequence

import numpy as np

from avidity.errors import AvidityError, some
from avidity.settings import Metric, Settings, TaskKind
from avidity.task.arrays import Label, Labels
from avidity.task.classification.target import Classification
from avidity.task.multilabel.target import Multilabel
from avidity.task.ordinal.target import Ordinal
from avidity.task.regression.scale import Scale
from avidity.task.regression.target import Regression
from avidity.task.target import Target

_TARGETS: dict[TaskKind, type[Target]] = {own.kind: own for own in (Classification, Ordinal, Multilabel, Regression)}
_NO_AND_YES = (("0", "1"), ("0.0", "1.0"), ("false", "true"), ("no", "yes"), ("negative", "positive"), ("neg", "pos"))


def fitted_target(kind: TaskKind, names: Sequence[Label], labels: Labels, settings: Settings) -> Target:
    """Return the target for these training labels."""
    if settings.metric not in (None, *(offered := _TARGETS[kind].metrics_offered)):
        raise AvidityError(
            f"--metric {settings.metric} does not suit this {kind} task. Choose from {', '.join(offered)}, "
            "or name another task with --task."
        )
    if (settings.sensitivity or settings.positive is not None) and (kind, len(names)) != ("classification", 2):
        raise AvidityError("--sensitivity and --positive are for a task with exactly two classes. Leave them out.")
    if settings.augmentation.poses and not _TARGETS[kind].has_classes:
        raise AvidityError(f"Rotation labels need classes, and this is a {kind} task. Remove augmentation.poses.")
    if kind == "regression":
        return Regression(names, [Scale.of(column) for column in labels.T.astype(np.float64)], settings.metric)
    if kind == "multilabel":
        return Multilabel(names, ((labels == 1).sum(0) + 0.5) / (np.isfinite(labels).sum(0) + 1), settings.metric)
    counts = np.bincount(labels, minlength=len(names)).clip(min=1)
    if kind == "ordinal":
        return Ordinal(names, counts, settings.metric)
    return Classification(names, counts, settings.metric, _positive(names, settings), settings.sensitivity)


def saved_target(
    kind: TaskKind,
    names: Sequence[Label],
    metric: Metric | None = None,
    scales: Sequence[Scale] = (),
    positive: int = 1,
) -> Target:
    """Return a target that can predict and be evaluated, but knows nothing of the training labels."""
    if kind == "regression":
        return Regression(names, scales, metric)
    if kind == "classification":
        return Classification(names, None, metric, positive)
    return (Ordinal if kind == "ordinal" else Multilabel)(names, None, metric)


def _positive(names: Sequence[Label], settings: Settings) -> int:
    """Return the number of the class that sensitivity is about."""
    texts = [str(name) for name in names]
    if settings.positive is not None:
        if str(settings.positive) not in texts:
            raise AvidityError(f"--positive {settings.positive} is not a class. Choose from {some(texts)}.")
        return texts.index(str(settings.positive))
    folded = [text.casefold() for text in texts]
    if (pair := tuple(sorted(folded))) in _NO_AND_YES:
        return folded.index(pair[1])
    if settings.sensitivity:
        raise AvidityError(f"--sensitivity needs the class to find. Name one of {some(texts)} with --positive.")
    return 1
