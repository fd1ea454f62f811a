"""The charts of the ensemble's out-of-fold answers."""

from collections.abc import Sequence

import numpy as np

from avidity.ensemble.out_of_fold import OutOfFold
from avidity.report.charts import LINE, MEMBER, OTHER, Figure, figure, safe_text
from avidity.task import Indices, Label, Labels, Mask, Predictions

MOST_COUNTED = 13
"""With more classes, the confusion matrix has no room for its numbers."""
_MOST_CLASSES, _MOST_NAMED, _LONGEST_NAME, _BINS = 100, 26, 14, 10
_MOST_DOTS, _CURVE_POINTS = 2000, 200


def confusion_matrix(answers: OutOfFold, predicted: Indices, classes: Sequence[Label]) -> Figure:
    """Return the confusion matrix. Of very many classes it shows those with the most mistakes."""
    mistakes = np.bincount(answers.labels[answers.labels != predicted], minlength=len(classes))
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:_MOST_CLASSES])
    counts = (answers.labels[:, None] == shown).T.astype(np.float32) @ (predicted[:, None] == shown)
    names = [safe_text(classes[label]) for label in shown]
    hover = [
        [f"{a} as {b}: {n:.0f}" for b, n in zip(names, row, strict=True)] for a, row in zip(names, counts, strict=True)
    ]
    shares = counts / np.maximum(np.bincount(answers.labels, minlength=len(classes))[shown, None], 1)
    heatmap = {"type": "heatmap", "z": (shares**0.5).round(2).tolist(), "hovertext": hover, "hoverinfo": "text"}
    heatmap |= {"colorscale": [[0, "#ffffff"], [1, "#1e4e8c"]], "zmin": 0, "zmax": 1, "showscale": False}
    if len(shown) <= MOST_COUNTED:
        heatmap |= {"text": counts.astype(int).tolist(), "texttemplate": "%{text}"}
    ticks = {"tickvals": list(range(len(shown))), "ticktext": [safe_text(classes[at], _LONGEST_NAME) for at in shown]}
    axis = ticks | {"showticklabels": len(shown) <= _MOST_NAMED, "showgrid": False, "ticks": ""}
    down = axis | {"title": "label", "autorange": "reversed"}
    return figure([heatmap], axis | {"title": "answer"}, down, min(260 + 14 * len(shown), 560))


def calibration(confidence: Predictions, is_right: Mask) -> Figure:
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    groups = [bins == number for number in np.unique(bins)]
    points: Figure = {
        "x": [float(confidence[group].mean()) for group in groups],
        "y": [float(is_right[group].mean()) for group in groups],
        "text": [f"{group.sum():,} images" for group in groups],
        "marker": {"color": MEMBER, "size": [6 + 22 * float(group.mean()) ** 0.5 for group in groups]},
    }
    ideal: Figure = {"x": [0, 1], "y": [0, 1], "mode": "lines", "line": {"color": LINE}, "hoverinfo": "skip"}
    traces = [ideal | {"showlegend": False}, points | {"mode": "markers", "hoverinfo": "text", "showlegend": False}]
    share = {"tickformat": ".0%", "range": [-0.04, 1.07]}
    return figure(traces, share | {"title": "confidence"}, share | {"title": "share that is right"})


def predicted_against_true(values: Predictions, lows: Predictions, highs: Predictions, labels: Labels) -> Figure:
    shown = np.arange(0, len(labels), 1 + len(labels) // _MOST_DOTS)
    is_inside = (lows <= labels) & (labels <= highs)
    dots: Figure = {
        "x": labels[shown].tolist(),
        "y": values[shown].tolist(),
        "mode": "markers",
        "hoverinfo": "x+y+text",
    }
    dots["text"] = [f"{lows[row]:.4g} to {highs[row]:.4g}" for row in shown]
    dots["marker"] = {"color": np.where(is_inside[shown], OTHER, MEMBER).tolist(), "size": 5}
    ends = [float(labels.min()), float(labels.max())]
    ideal: Figure = {"x": ends, "y": ends, "mode": "lines", "line": {"color": LINE}, "hoverinfo": "skip"}
    return figure([trace | {"showlegend": False} for trace in (ideal, dots)], {"title": "true"}, {"title": "predicted"})


def curves(labels: dict[Label, tuple[Predictions, Mask, Mask]]) -> dict[str, Figure]:
    """Return the ROC and precision-recall curves, from each label's probabilities, truth and answers."""
    roc, precision = list[Figure](), list[Figure]()
    for number, (name, (probabilities, truth, answers)) in enumerate(labels.items()):
        hits, claimed = truth[np.argsort(-probabilities)].cumsum(), np.arange(1, len(truth) + 1)
        recalls, false_alarms = hits / max(truth.sum(), 1), (claimed - hits) / max((~truth).sum(), 1)
        shown, own = np.unique(np.linspace(0, len(truth) - 1, _CURVE_POINTS).astype(int)), [max(answers.sum() - 1, 0)]
        style = {"name": safe_text(name, 2 * _LONGEST_NAME), "marker": {"color": f"hsl({number * 137 % 360},60%,42%)"}}
        for traces, across, up in ((roc, false_alarms, recalls), (precision, recalls, hits / claimed)):
            for points, mode in ((shown, "lines"), (own, "markers")):
                at = {"x": across[points].round(4).tolist(), "y": up[points].round(4).tolist()}
                traces.append(style | at | {"mode": mode, "showlegend": mode == "lines"})
    share = {"tickformat": ".0%", "range": [-0.03, 1.03]}
    return {
        "roc": figure(roc, share | {"title": "false positive rate"}, share | {"title": "sensitivity"}),
        "precision": figure(precision, share | {"title": "recall"}, share | {"title": "precision"}),
    }
