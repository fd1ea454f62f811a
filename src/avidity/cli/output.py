"""Results on stdout, in which users' names and labels stay text."""

from __future__ import annotations

import csv
import json
import re
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from avidity.fit import Summary
    from avidity.inference import Evaluation, Predictions

_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)")
_DECIMALS = 6


def printable(text: str) -> str:
    """Spells out what a terminal would obey, and bytes of a file name that are no text."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def spreadsheet_text(text: str) -> str:
    """Puts an apostrophe before what a spreadsheet would run as a formula."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _PLAIN_NUMBER.fullmatch(text)
    return "'" * is_formula + printable(text)


def print_json(value: Any) -> None:
    print(json.dumps(value))


def print_table(rows: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print_json(rows)
    elif rows:
        cells = ([spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row.values()] for row in rows)
        csv.writer(sys.stdout, lineterminator="\n").writerows([rows[0], *cells])


def print_summary(summary: Summary, as_json: bool) -> None:
    if as_json:
        print_json(asdict(summary))
        return
    print(f"Read {summary.images:,} images of {len(summary.classes)} classes.")
    print(
        f"Saved {printable(summary.run)}: {summary.members} member(s) with {summary.parameters:,} parameters, "
        f"from {summary.candidates} candidate(s) in {summary.seconds:.0f}s on {summary.device}."
    )
    if summary.expected_accuracy_interval is None:
        print("No expected accuracy: no image was kept from both training and the search. Use evaluate on a test part.")
        return
    low, high = summary.expected_accuracy_interval
    print(
        f"Expected accuracy: {summary.expected_accuracy:.1%} "
        f"(95% interval {low:.1%} to {high:.1%}, from {summary.held_out_images:,} held-out images)"
    )


def print_predictions(predictions: Predictions, proba: bool, as_json: bool) -> None:
    classes, exact = predictions.classes, predictions.probabilities
    rows = zip(predictions.inputs, exact.argmax(1), exact.astype(float).round(_DECIMALS).tolist(), strict=True)
    if as_json:
        records: list[dict[str, Any]] = [
            {"input": name, "label": classes[best], "confidence": shares[best]}
            | ({"probabilities": dict(zip(classes, shares, strict=True))} if proba else {})
            for name, best, shares in rows
        ]
        print_json(records)
        return
    cells = [spreadsheet_text(str(label)) for label in classes]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["input", "label", "confidence", *(f"p({printable(str(label))})" for label in classes if proba)])
    for name, best, shares in rows:
        shown = [shares[best], *shares] if proba else [shares[best]]
        writer.writerow([spreadsheet_text(name), cells[best], *(f"{share:.{_DECIMALS}f}" for share in shown)])


def print_evaluation(evaluation: Evaluation, as_json: bool) -> None:
    if as_json:
        print_json(asdict(evaluation))
        return
    part = "the test part" if evaluation.part == "test" else "all of the data, which has no test part"
    lines = {
        "images": f"{evaluation.images:,} ({part})",
        "accuracy": f"{evaluation.accuracy:.2%}",
        "balanced_accuracy": f"{evaluation.balanced_accuracy:.2%}",
        "nll": f"{evaluation.nll:.4f}",
        "ece": f"{evaluation.ece:.4f}",
        **{f"member {one.candidate}": f"{one.accuracy:.2%} (weight {one.weight:.2f})" for one in evaluation.members},
    }
    print("\n".join(f"{name:<19}{value}" for name, value in lines.items()))
