"""The report's charts, as Plotly figures in plain data. The browser draws them, so they cost a fit no time."""

import html
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from avidity.engine import Trial
from avidity.ensemble.out_of_fold import OutOfFold
from avidity.task import Label
from avidity.terminal import printable

Figure = dict[str, Any]

MOST_COUNTED = 13
"""With more classes, the confusion matrix has no room for its numbers."""
_MEMBER, _OTHER, _LINE = "#c2410c", "#6b8bb0", "#c3cad3"
_MOST_CLASSES, _MOST_NAMED, _LONGEST_NAME, _BINS = 100, 26, 14, 10


def score_over_time(journal: Sequence[Trial], members: set[int]) -> Figure:
    clock, times = 0.0, {}
    for before, trial in zip([None, *journal], journal, strict=False):
        # Several candidates may train at once, and some take no training at all.
        by_budget = before and before.round == trial.round and before.budget_left and trial.budget_left is not None
        clock += before.budget_left - trial.budget_left if by_budget else trial.seconds  # type: ignore[operator,union-attr]
        times[trial.id] = round(clock, 2)
    scored = with_scores(journal)
    best = np.maximum.accumulate([trial.score for trial in scored]).tolist()
    line = {"x": [times[trial.id] for trial in scored], "y": best, "line": {"shape": "hv", "color": _LINE}}
    points = _points(scored, members, {trial.id: (times[trial.id], trial.score) for trial in scored})
    return _figure([line | {"mode": "lines", "name": "best so far"}, *points], {"title": "seconds"}, {"title": "score"})


def family_tree(journal: Sequence[Trial], members: set[int]) -> Figure:
    children: dict[int | None, list[int]] = defaultdict(list)
    for trial in journal:
        children[trial.parent].append(trial.id)
    places: dict[int, tuple[float, float]] = {}
    waiting, leaves = [(root, 0) for root in reversed(children[None])], 0
    while waiting:
        number, depth = waiting.pop()
        places[number], leaves = (depth, leaves), leaves + (not children[number])
        waiting += [(child, depth + 1) for child in reversed(children[number])]
    links = [(places[trial.parent], places[trial.id]) for trial in journal if trial.parent is not None]
    corners = [corner for start, end in links for corner in (start, (start[0], end[1]), end, (None, None))]
    edges = {"x": [x for x, _ in corners], "y": [y for _, y in corners], "mode": "lines", "hoverinfo": "skip"}
    traces = [edges | {"line": {"color": _LINE, "width": 1}, "showlegend": False}, *_points(journal, members, places)]
    across = {"title": "ancestors", "tickformat": "d", "dtick": 1 + max(x for x, _ in places.values()) // 10}
    down = {"visible": False, "autorange": "reversed"}
    return _figure(traces, across | {"showgrid": False}, down, min(200 + 8 * leaves, 640))


def accuracy_against_size(journal: Sequence[Trial], members: set[int]) -> Figure:
    scored = with_scores(journal)
    points = _points(scored, members, {trial.id: (trial.parameters, trial.accuracy) for trial in scored})
    return _figure(points, {"title": "parameters", "type": "log"}, {"title": "held-out accuracy", "tickformat": ".1%"})


def members_against_ensemble(accuracies: dict[int, float], ensemble: float) -> Figure:
    names = [f"member {number}" for number in accuracies]
    alone = {"x": list(accuracies.values()), "y": names, "marker": {"color": _OTHER, "size": 10}}
    together = {"x": [ensemble], "y": ["ensemble"], "marker": {"color": _MEMBER, "size": 13}}
    traces = [trace | {"mode": "markers", "showlegend": False, "hoverinfo": "x"} for trace in (together, alone)]
    accuracy = {"title": "held-out accuracy", "tickformat": ".1%"}
    return _figure(traces, accuracy, {"type": "category", "autorange": "reversed"}, 130 + 24 * len(names))


def confusion_matrix(answers: OutOfFold, classes: Sequence[Label]) -> Figure:
    """Return the confusion matrix. Of very many classes it shows those with the most mistakes."""
    mistakes = np.bincount(answers.labels[~answers.is_right], minlength=len(classes))
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:_MOST_CLASSES])
    counts = (answers.labels[:, None] == shown).T.astype(np.float32) @ (answers.predictions.argmax(1)[:, None] == shown)
    names = [_text(classes[label]) for label in shown]
    hover = [
        [f"{a} as {b}: {n:.0f}" for b, n in zip(names, row, strict=True)] for a, row in zip(names, counts, strict=True)
    ]
    shares = counts / np.maximum(np.bincount(answers.labels, minlength=len(classes))[shown, None], 1)
    heatmap = {"type": "heatmap", "z": (shares**0.5).round(2).tolist(), "hovertext": hover, "hoverinfo": "text"}
    heatmap |= {"colorscale": [[0, "#ffffff"], [1, "#1e4e8c"]], "zmin": 0, "zmax": 1, "showscale": False}
    if len(shown) <= MOST_COUNTED:
        heatmap |= {"text": counts.astype(int).tolist(), "texttemplate": "%{text}"}
    ticks = {"tickvals": list(range(len(shown))), "ticktext": [_text(classes[at], _LONGEST_NAME) for at in shown]}
    axis = ticks | {"showticklabels": len(shown) <= _MOST_NAMED, "showgrid": False, "ticks": ""}
    down = axis | {"title": "label", "autorange": "reversed"}
    return _figure([heatmap], axis | {"title": "answer"}, down, min(260 + 14 * len(shown), 560))


def calibration(answers: OutOfFold) -> Figure:
    confidence = answers.predictions.max(1)
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    groups = [bins == number for number in np.unique(bins)]
    points: Figure = {
        "x": [float(confidence[group].mean()) for group in groups],
        "y": [float(answers.is_right[group].mean()) for group in groups],
        "text": [f"{group.sum():,} images" for group in groups],
        "marker": {"color": _MEMBER, "size": [6 + 22 * float(group.mean()) ** 0.5 for group in groups]},
    }
    ideal: Figure = {"x": [0, 1], "y": [0, 1], "mode": "lines", "line": {"color": _LINE}, "hoverinfo": "skip"}
    traces = [ideal | {"showlegend": False}, points | {"mode": "markers", "hoverinfo": "text", "showlegend": False}]
    share = {"tickformat": ".0%", "range": [-0.04, 1.07]}
    return _figure(traces, share | {"title": "confidence"}, share | {"title": "share that is right"})


def with_scores(journal: Sequence[Trial]) -> list[Trial]:
    return [trial for trial in journal if not trial.failure and trial.scored_images]


def _points(journal: Sequence[Trial], members: set[int], places: dict[int, tuple[float, float]]) -> list[Figure]:
    traces = []
    for name, colour, size in (("candidate", _OTHER, 7 if len(journal) < 200 else 4), ("member", _MEMBER, 10)):
        own = [trial for trial in journal if (trial.id in members) == (name == "member")]
        text = [f"{trial.id}: {trial.origin}" + f", {trial.accuracy:.1%}" * bool(trial.scored_images) for trial in own]
        at = {"x": [places[trial.id][0] for trial in own], "y": [places[trial.id][1] for trial in own]}
        marker = {"color": colour, "size": size}
        traces.append(at | {"text": text, "hoverinfo": "text", "mode": "markers", "name": name, "marker": marker})
    return traces


def _figure(traces: Sequence[Figure], across: Figure, down: Figure, height: int = 320) -> Figure:
    xaxis, yaxis = (
        axis | {"title": {"text": axis.get("title", "")}, "automargin": True, "zeroline": False, "fixedrange": True}
        for axis in (across, down)
    )
    layout = {"xaxis": xaxis, "yaxis": yaxis, "height": height, "margin": {"l": 10, "r": 10, "t": 10, "b": 10}}
    legend = {"orientation": "h", "yanchor": "bottom", "y": 1.02}
    return {"data": traces, "layout": layout | {"legend": legend, "font": {"family": "system-ui, sans-serif"}}}


def _text(label: Label, longest: int = 60) -> str:
    """Return a label as safe text, since Plotly would read tags such as <a href> in it."""
    text = printable(str(label))
    return html.escape(text if len(text) <= longest else text[: longest - 1] + "…", quote=False)
