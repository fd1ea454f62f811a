"""What the report shows of the ensemble's out-of-fold answers, for each kind of task."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from avidity.ensemble.out_of_fold import OutOfFold
from avidity.report import answer_charts as charts
from avidity.report.charts import Figure
from avidity.report.thumbnails import MISTAKES, as_url
from avidity.task import Target
from avidity.task.classification.metrics import expected_calibration_error
from avidity.task.classification.target import Classification
from avidity.task.multilabel.target import Multilabel

_MOST_CONFUSIONS, _MOST_CURVES, _MOST_COLUMNS = 10, 8, 6

Section = tuple[dict[str, Figure], dict[str, Any]]
"""Charts by their id in the page, and values for the template."""


def describe_answers(
    answers: OutOfFold, target: Target, names: Sequence[str], thumbnails: Mapping[int, Tensor]
) -> Section:
    if isinstance(target, Classification):
        figures, values = _of_classes(answers, target)
    else:
        figures, values = (
            _of_labels(answers, target) if isinstance(target, Multilabel) else _of_numbers(answers, target)
        )
    folder, decisions = os.path.commonprefix(names).rpartition(os.sep)[0], target.decide(answers.predictions)  # noqa: RUF071 - they need not be paths
    mistakes = [
        {
            "url": as_url(thumbnails[row]) if (row := int(answers.rows[place])) in thumbnails else None,
            "name": names[row].removeprefix(folder + os.sep),
            "label": target.label_text(answers.labels[place]),
            "answer": target.label_text(decisions[place]),
            "confidence": float(answers.mistakes[place]) if target.kind == "classification" else None,
        }
        for place in answers.surest_mistakes(MISTAKES)
    ]
    return figures, {"images": len(answers.rows), "mistakes": mistakes, "columns": (), "labels": ()} | values


def _of_classes(answers: OutOfFold, target: Classification) -> Section:
    classes, predicted, confidence = (
        target.names,
        target.decide(answers.predictions),
        target.confidence(answers.predictions),
    )
    is_right = predicted == answers.labels
    figures = {"confusion": charts.confusion_matrix(answers, predicted, classes)}
    figures["calibration"] = charts.calibration(confidence, is_right)
    if len(classes) == 2:
        own = target.positive
        figures |= charts.curves({classes[own]: (answers.predictions[:, own], answers.labels == own, predicted == own)})
    pairs = Counter(zip(answers.labels[~is_right].tolist(), predicted[~is_right].tolist(), strict=True))
    listed = pairs.most_common(_MOST_CONFUSIONS if len(classes) > charts.MOST_COUNTED else 0)
    confusions = [(classes[label], classes[answer], count) for (label, answer), count in listed]
    return figures, {"ece": expected_calibration_error(confidence, is_right), "confusions": confusions}


def _of_labels(answers: OutOfFold, target: Multilabel) -> Section:
    """The commonest labels get curves, and all get a row in the table."""
    decisions, curves = target.decide(answers.predictions), {}
    for own in np.argsort(-(answers.labels == 1).sum(0), kind="stable")[:_MOST_CURVES]:
        if (known := np.isfinite(answers.labels[:, own])).any():
            truth = answers.labels[known, own] == 1
            curves[target.names[own]] = answers.predictions[known, own], truth, decisions[known, own]
    return charts.curves(curves), {"labels": target.table(answers.predictions, answers.labels)}


def _of_numbers(answers: OutOfFold, target: Target) -> Section:
    parts, columns = [*np.split(answers.predictions, 3, 1), answers.labels], target.names[:_MOST_COLUMNS]
    figures = (charts.predicted_against_true(*(part[:, own] for part in parts)) for own in range(len(columns)))
    return {f"values{own}": figure for own, figure in enumerate(figures)}, {"columns": columns}
