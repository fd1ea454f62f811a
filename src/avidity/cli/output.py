"""Prints results on stdout, so that users' names and labels stay plain text in terminals and spreadsheets."""

from __future__ import annotations

import csv
import json
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from avidity.errors import some
from avidity.terminal import printable

if TYPE_CHECKING:
    from avidity.inference import Evaluation, PredictedChunk
    from avidity.runs.summary import Summary

_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)")
_DECIMALS = 6
_FEWEST_TO_JUDGE = 8
_AT_CHANCE = "That is chance level: on this data the model is not clearly better than guessing."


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
    names = printable(some([str(name) for name in summary.classes]))
    skipped = f", and left out {summary.skipped_images:,} that cannot be used" * bool(summary.skipped_images)
    kind = summary.input_kind
    print(f"Read {summary.images:,} {kind}s of {len(summary.classes)} classes ({names}){skipped}.")
    print(
        f"Saved {printable(summary.run)}: {summary.members} member(s) with {summary.parameters:,} parameters, "
        f"from {summary.candidates} candidate(s) in {summary.seconds:.0f}s on {summary.device}."
    )
    for sentence in summary.race_in_words:
        print(printable(sentence))
    if summary.latency_ms:
        report = printable(str(Path(summary.run, "report.html")))
        print(f"One {kind} takes {summary.latency_ms:.1f} ms. The report is {report}")
    if summary.expected_accuracy is None or summary.expected_accuracy_interval is None:
        print("No expected accuracy: no input was kept from both training and the search. Use evaluate on a test part.")
        return
    low, high = summary.expected_accuracy_interval
    groups = f" in {summary.held_out_groups:,} group(s)" if summary.has_groups else ""
    print(
        f"Expected accuracy: {summary.expected_accuracy:.1%} "
        f"(95% interval {low:.1%} to {high:.1%}, from {summary.held_out_images:,} held-out {kind}s{groups})"
    )
    if summary.expected_accuracy - (summary.held_out_accuracy or 1) >= 0.001:
        print(f"Those scored {summary.held_out_accuracy:.1%}, by networks with less training than the whole ensemble.")
    print(f"The figure is for new {kind}s from the same source.")
    if abs((summary.expected_balanced_accuracy or summary.expected_accuracy) - summary.expected_accuracy) > 0.02:
        print(
            f"Expected balanced accuracy, for which every class counts alike: {summary.expected_balanced_accuracy:.1%}"
        )
    if summary.at_chance and summary.held_out_images < _FEWEST_TO_JUDGE:
        print(f"So few held-out {kind}s cannot show that the model is better than guessing. Give it more {kind}s.")
    elif summary.at_chance:
        print(f"{_AT_CHANCE} Check the labels, or give it more {kind}s or time.")


def print_predictions(chunks: Iterable[PredictedChunk], proba: bool, as_json: bool) -> int:
    """Print each chunk as soon as it is ready. Returns how many inputs could not be used."""
    writer, unread, answered = csv.writer(sys.stdout, lineterminator="\n"), 0, 0
    print("[" * as_json, end="")
    try:
        for number, chunk in enumerate(chunks):
            if not number and not as_json:
                writer.writerow(["input", *map(printable, chunk.target.columns(proba))])
            for name, answer in zip(chunk.inputs, chunk.target.answers(chunk.probabilities, proba), strict=True):
                if as_json:
                    print(", " * bool(answered) + json.dumps({"input": name} | answer), end="")
                else:
                    writer.writerow(_cells([name, *answer.values()]))
                answered += 1
            sys.stdout.flush()
            _print_problems([*chunk.problems, *chunk.notes])
            unread += len(chunk.problems)
    finally:  # The list is closed after Ctrl-C too.
        print("]\n" * as_json, end="")
    return unread


def print_evaluation(evaluation: Evaluation, as_json: bool) -> None:
    _print_problems(evaluation.skipped)
    for count, kind in ((evaluation.seen_images, "image(s)"), (evaluation.seen_groups, "group(s)")):
        if count:
            print(f"Note: {count:,} {kind} here were also given to fit, which flatters the figures.", file=sys.stderr)
    if evaluation.near_copies:
        copies = f"{evaluation.near_copies:,} image(s) here are near copies of training images"
        print(f"Note: {copies}, which flatters the figures.", file=sys.stderr)
    elif evaluation.near_copies is None:
        print("Note: Near copies were not counted: the training images are not at hand, or too many.", file=sys.stderr)
    if as_json:
        print_json(asdict(evaluation))
        return
    part = "the test part" if evaluation.part == "test" else "all of the data, which has no test part"
    skipped = f"; {len(evaluation.skipped):,} left out" * bool(evaluation.skipped)
    lines = [
        ("images", f"{evaluation.images:,} ({part}{skipped})"),
        ("accuracy", f"{evaluation.accuracy:.2%}"),
        ("balanced_accuracy", f"{evaluation.balanced_accuracy:.2%}"),
        ("nll", f"{evaluation.nll:.4f}"),
        ("ece", f"{evaluation.ece:.4f}"),
        *((f"recall {printable(str(c.label))}", f"{c.recall:.2%} of {c.images:,}") for c in evaluation.classes),
        *((f"member {m.candidate}", f"{m.accuracy:.2%} (weight {m.weight:.2f})") for m in evaluation.members),
    ]
    print("\n".join([f"{name:<18} {value}" for name, value in lines] + [_AT_CHANCE] * evaluation.at_chance))


def _cells(values: Iterable[Any]) -> Iterator[str]:
    """Yield a CSV cell for each value. A mapping, such as each class's probability, gives a cell for each entry."""
    for value in values:
        if isinstance(value, dict):
            yield from _cells(value.values())
        else:
            yield f"{value:.{_DECIMALS}f}" if isinstance(value, float) else spreadsheet_text(str(value))


def _print_problems(problems: Iterable[str]) -> None:
    for problem in problems:
        print(f"Left out. {printable(problem)}", file=sys.stderr)
