"""Fills the template from a run folder, finished or not, and from nothing else."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from avidity.data.training_set import DataRecord
from avidity.engine.history import read_journal
from avidity.ensemble.model import EnsembleRecord, MemberRecord
from avidity.ensemble.out_of_fold import OutOfFold, out_of_fold
from avidity.models import cost_of
from avidity.models.chain.architecture import Chain
from avidity.report import charts
from avidity.report.outlook import outlook
from avidity.report.thumbnails import MISTAKES, SAMPLES, as_url, read_thumbnails
from avidity.runs.folder import DATA, FOLDS, MODEL, REPORT, SUMMARY, RunFolder
from avidity.runs.summary import Summary
from avidity.task.classification.metrics import expected_calibration_error
from avidity.terminal import printable

_MOST_CONFUSIONS = 10


def write_report(run: RunFolder) -> Path:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("avidity.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["text"] = lambda value: printable(str(value))
    run.write(REPORT, environment.get_template("report.html").render(_contents(run), plotly=get_plotlyjs()).encode())
    return run.path / REPORT


def _contents(run: RunFolder) -> dict[str, Any]:
    # The model first: in a run that is going on, the journal then has all of its members.
    summary = run.read_record(SUMMARY, Summary) if run.has(SUMMARY) else None
    model = run.read_record(MODEL, EnsembleRecord) if run.has(MODEL) else None
    data, journal = run.read_record(DATA, DataRecord), read_journal(run)
    labels = run.read_tensors(FOLDS)["labels"].tolist() if run.has(FOLDS) else []
    classes, names = model.classes if model else data.classes, data.names
    members = {member.candidate: member for member in (model.members if model else ())}
    weights = {number: member.weight for number, member in members.items() if number >= 0}
    scored = {number: journal[members[number].scored_trial] for number in weights}
    highlighted = {trial.id for trial in scored.values()} | set(weights)
    answers, thumbnails = out_of_fold(run) if model else None, read_thumbnails(run)

    figures = {}
    if journal:
        figures["tree"] = charts.family_tree(journal, set(weights))
    if best := max((trial.accuracy for trial in charts.with_scores(journal)), default=None):
        figures["time"] = charts.score_over_time(journal, highlighted)
        figures["size"] = charts.accuracy_against_size(journal, highlighted)
    if answers:
        accuracies = {number: trial.accuracy for number, trial in scored.items() if trial.scored_images}
        figures["members"] = charts.members_against_ensemble(accuracies, float(answers.is_right.mean()))
        figures["confusion"] = charts.confusion_matrix(answers, classes)
        figures["calibration"] = charts.calibration(answers)

    leader = max(members.values(), key=lambda member: member.weight, default=None)
    seen = leader.architecture.input if leader else journal[-1].architecture.input if journal else None
    size = (seen.height, seen.width) if seen and not seen.tiles else None
    samples = list(thumbnails.items())[:SAMPLES]
    return {
        "name": run.path.resolve().name,
        "strategy": run.manifest()["settings"]["strategy"],
        "summary": summary,
        "kind": summary.input_kind if summary else "input",
        "candidates": len(journal),
        "best": best,
        "outlook": outlook(summary, journal, weights) if summary and weights else None,
        "seen": seen,
        "samples": [(as_url(image, size), classes[labels[row]] if classes else "") for row, image in samples],
        "figures": figures,
        "drawings": _drawings(list(members.values())),
        "answers": answers and _mistakes(answers, classes, names, thumbnails),
        "skipped": data.skipped,
        "copies": data.copies,
        "conflicts": [[(names[row], classes[labels[row]]) for row in rows] for rows in data.conflicts if classes],
        "notes": [note for note in data.notes if not note.startswith(("Left out", "Identical"))],
    }


def _drawings(members: list[MemberRecord]) -> list[dict[str, Any]]:
    """Return a drawing of each distinct architecture. A box is as tall as its feature map, where that is known."""
    drawings = []
    for architecture in dict.fromkeys(member.architecture for member in members):
        own, layers = [member for member in members if member.architecture == architecture], architecture.describe()
        shapes = architecture.shapes()[1:] if isinstance(architecture, Chain) else [None] * len(layers)
        drawing = {"members": own, "input": str(architecture.input), "layers": list(zip(layers, shapes, strict=True))}
        drawings.append(drawing | {"cost": cost_of(architecture), "passes": architecture.passes})
    return drawings


def _mistakes(answers: OutOfFold, classes: Any, names: list[str], thumbnails: dict[int, Any]) -> dict[str, Any]:
    wrong, confidence, predicted = ~answers.is_right, answers.predictions.max(1), answers.predictions.argmax(1)
    pairs = Counter(zip(answers.labels[wrong].tolist(), predicted[wrong].tolist(), strict=True))
    listed = _MOST_CONFUSIONS if len(classes) > charts.MOST_COUNTED else 0
    folder = os.path.commonprefix(names).rpartition(os.sep)[0]  # noqa: RUF071 - they need not be paths
    mistakes = [
        {
            "url": as_url(thumbnails[row]) if (row := int(answers.rows[place])) in thumbnails else None,
            "name": names[row].removeprefix(folder + os.sep),
            "label": classes[answers.labels[place]],
            "answer": classes[predicted[place]],
            "confidence": float(confidence[place]),
        }
        for place in answers.surest_mistakes(MISTAKES)
    ]
    return {
        "images": len(answers.rows),
        "ece": expected_calibration_error(confidence, answers.is_right),
        "confusions": [(classes[a], classes[b], count) for (a, b), count in pairs.most_common(listed)],
        "mistakes": mistakes,
    }
