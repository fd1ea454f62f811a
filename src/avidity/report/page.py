"""Fills the template from a run folder, finished or not, and from nothing else."""

from pathlib import Path
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from avidity.data.training_set import DataRecord
from avidity.engine.history import read_journal
from avidity.ensemble.model import EnsembleRecord, MemberRecord
from avidity.ensemble.out_of_fold import out_of_fold
from avidity.models import cost_of
from avidity.models.chain.architecture import Chain
from avidity.report import charts
from avidity.report.answers import describe_answers
from avidity.report.outlook import outlook
from avidity.report.thumbnails import SAMPLES, as_url, read_thumbnails
from avidity.runs.folder import DATA, FOLDS, MODEL, REPORT, SUMMARY, RunFolder
from avidity.runs.summary import Summary
from avidity.task.kinds import saved_target
from avidity.terminal import printable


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
    target, names = model.target if model else saved_target(data.task, data.classes or ("",)), data.names
    has_names = bool(model or data.classes)
    members = {member.candidate: member for member in (model.members if model else ())}
    weights = {number: member.weight for number, member in members.items() if number >= 0}
    scored = {number: journal[members[number].scored_trial] for number in weights}
    highlighted = {trial.id for trial in scored.values()} | set(weights)
    answers, thumbnails = out_of_fold(run) if model else None, read_thumbnails(run)

    figures, described = describe_answers(answers, target, names, thumbnails) if answers else ({}, None)
    if journal:
        figures["tree"] = charts.family_tree(journal, set(weights))
    if best := max((trial.accuracy for trial in charts.with_scores(journal)), default=None):
        figures["time"] = charts.score_over_time(journal, highlighted)
        figures["size"] = charts.accuracy_against_size(journal, highlighted, target.accuracy_name)
    if answers:
        accuracies = {number: trial.accuracy for number, trial in scored.items() if trial.scored_images}
        # A saved multi-label model does not hold the labels' shares, which its R² is measured against.
        together = None if target.kind == "multilabel" else target.accuracy(answers.predictions, answers.labels)
        figures["members"] = charts.members_against_ensemble(accuracies, together, target.accuracy_name)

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
        "samples": [
            (as_url(image, size), target.label_text(labels[row]) if has_names else "") for row, image in samples
        ],
        "figures": figures,
        "drawings": _drawings(list(members.values())),
        "answers": described,
        "task": target.kind,
        "accuracy_name": target.accuracy_name,
        "skipped": data.skipped,
        "copies": data.copies,
        "conflicts": [
            [(names[row], target.label_text(labels[row])) for row in rows] for rows in data.conflicts if has_names
        ],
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
