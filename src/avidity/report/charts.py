"""The report's charts, as Plotly figures in plain data. The browser draws them, so they cost a fit no time."""

import html
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from avidity.engine import Trial
from avidity.task import Label
from avidity.terminal import printable

Figure = dict[str, Any]

MEMBER, OTHER, LINE = "#c2410c", "#6b8bb0", "#c3cad3"


def score_over_time(journal: Sequence[Trial], members: set[int]) -> Figure:
    clock, times = 0.0, {}
    for before, trial in zip([None, *journal], journal, strict=False):
        # Several candidates may train at once, and some take no training at all.
        by_budget = before and before.round == trial.round and before.budget_left and trial.budget_left is not None
        clock += before.budget_left - trial.budget_left if by_budget else trial.seconds  # type: ignore[operator,union-attr]
        times[trial.id] = round(clock, 2)
    scored = with_scores(journal)
    best = np.maximum.accumulate([trial.score for trial in scored]).tolist()
    line = {"x": [times[trial.id] for trial in scored], "y": best, "line": {"shape": "hv", "color": LINE}}
    points = _points(scored, members, {trial.id: (times[trial.id], trial.score) for trial in scored})
    return figure([line | {"mode": "lines", "name": "best so far"}, *points], {"title": "seconds"}, {"title": "score"})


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
    traces = [edges | {"line": {"color": LINE, "width": 1}, "showlegend": False}, *_points(journal, members, places)]
    across = {"title": "ancestors", "tickformat": "d", "dtick": 1 + max(x for x, _ in places.values()) // 10}
    down = {"visible": False, "autorange": "reversed"}
    return figure(traces, across | {"showgrid": False}, down, min(200 + 8 * leaves, 640))


def accuracy_against_size(journal: Sequence[Trial], members: set[int], accuracy_name: str) -> Figure:
    scored = with_scores(journal)
    points = _points(scored, members, {trial.id: (trial.parameters, trial.accuracy) for trial in scored})
    return figure(
        points, {"title": "parameters", "type": "log"}, {"title": f"held-out {accuracy_name}", "tickformat": ".1%"}
    )


def members_against_ensemble(accuracies: dict[int, float], ensemble: float | None, accuracy_name: str) -> Figure:
    names = [f"member {number}" for number in accuracies]
    alone = {"x": list(accuracies.values()), "y": names, "marker": {"color": OTHER, "size": 10}}
    together = {"x": [ensemble], "y": ["ensemble"], "marker": {"color": MEMBER, "size": 13}}
    traces = [
        trace | {"mode": "markers", "showlegend": False, "hoverinfo": "x"}
        for trace in (together, alone)[ensemble is None :]
    ]
    accuracy = {"title": f"held-out {accuracy_name}", "tickformat": ".1%"}
    return figure(traces, accuracy, {"type": "category", "autorange": "reversed"}, 130 + 24 * len(names))


def with_scores(journal: Sequence[Trial]) -> list[Trial]:
    return [trial for trial in journal if not trial.failure and trial.scored_images]


def _points(journal: Sequence[Trial], members: set[int], places: dict[int, tuple[float, float]]) -> list[Figure]:
    traces = []
    for name, colour, size in (("candidate", OTHER, 7 if len(journal) < 200 else 4), ("member", MEMBER, 10)):
        own = [trial for trial in journal if (trial.id in members) == (name == "member")]
        text = [f"{trial.id}: {trial.origin}" + f", {trial.accuracy:.1%}" * bool(trial.scored_images) for trial in own]
        at = {"x": [places[trial.id][0] for trial in own], "y": [places[trial.id][1] for trial in own]}
        marker = {"color": colour, "size": size}
        traces.append(at | {"text": text, "hoverinfo": "text", "mode": "markers", "name": name, "marker": marker})
    return traces


def figure(traces: Sequence[Figure], across: Figure, down: Figure, height: int = 320) -> Figure:
    xaxis, yaxis = (
        axis | {"title": {"text": axis.get("title", "")}, "automargin": True, "zeroline": False, "fixedrange": True}
        for axis in (across, down)
    )
    layout = {"xaxis": xaxis, "yaxis": yaxis, "height": height, "margin": {"l": 10, "r": 10, "t": 10, "b": 10}}
    legend = {"orientation": "h", "yanchor": "bottom", "y": 1.02}
    return {"data": traces, "layout": layout | {"legend": legend, "font": {"family": "system-ui, sans-serif"}}}


def safe_text(label: Label, longest: int = 60) -> str:
    """Return a label as safe text, since Plotly would read tags such as <a href> in it."""
    text = printable(str(label))
    return html.escape(text if len(text) <= longest else text[: longest - 1] + "…", quote=False)
