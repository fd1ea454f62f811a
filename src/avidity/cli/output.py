"""Prints results on stdout, so that users' names and labels stay plain text in terminals and spreadsheets."""

from __future__ import annotations

import csv
import json
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from avidity.errors import some
from avidity.terminal import printable

if TYPE_CHECKING:
    from avidity.inference import Evaluation, PredictedChunk
    from avidity.runs.summary import Summary
    from avidity.task import Figure

_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)")
_DECIMALS = 6
_SHARES = {
    "accuracy",
    "balanced_accuracy",
    "top_5_accuracy",
    "sensitivity",
    "specificity",
    "precision",
    "recall",
    "interval_coverage",
}
"""The metrics that are printed as percentages."""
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
        cells = ([_text(cell) if isinstance(cell, str | list) else cell for cell in row.values()] for row in rows)
        csv.writer(sys.stdout, lineterminator="\n").writerows([map(printable, rows[0]), *cells])


def print_summary(summary: Summary, as_json: bool) -> None:
    if as_json:
        print_json(summary.as_json())
        return
    names = printable(some([str(name) for name in summary.classes]))
    skipped = f", and left out {summary.skipped_images:,} that cannot be used" * bool(summary.skipped_images)
    kind = summary.input_kind
    print(f"Read {summary.images:,} {kind}s {summary.task_in_words} ({names}){skipped}.")
    print(
        f"Saved {printable(summary.run)}: {summary.members} member(s) with {summary.parameters:,} parameters, "
        f"from {summary.candidates} candidate(s) in {summary.seconds:.0f}s on {summary.device}."
    )
    for sentence in summary.race_in_words:
        print(printable(sentence))
    if summary.latency_ms:
        report = printable(str(Path(summary.run, "report.html")))
        print(f"One {kind} takes {summary.latency_ms:.1f} ms. The report is {report}")
    if not (summary.expected_accuracy_interval or summary.expected):
        print("No expected accuracy: no input was kept from both training and the search. Use evaluate on a test part.")
        return
    _print_expected(summary)
    if summary.at_chance and summary.held_out_images < _FEWEST_TO_JUDGE:
        print(f"So few held-out {kind}s cannot show that the model is better than guessing. Give it more {kind}s.")
    elif summary.at_chance:
        print(f"{_AT_CHANCE} Check the labels, or give it more {kind}s or time.")


def _print_expected(summary: Summary) -> None:
    groups = f" in {summary.held_out_groups:,} group(s)" if summary.has_groups else ""
    source = f"from {summary.held_out_images:,} held-out {summary.input_kind}s{groups}"
    if (accuracy := summary.expected_accuracy) is not None and summary.expected_accuracy_interval:
        low, high = summary.expected_accuracy_interval
        print(f"Expected accuracy: {accuracy:.1%} (95% interval {low:.1%} to {high:.1%}, {source})")
        if accuracy - (held_out := summary.held_out_accuracy or 1) >= 0.001:
            print(f"Those scored {held_out:.1%}, by networks with less training than the whole ensemble.")
        if abs((balanced := summary.expected_balanced_accuracy or accuracy) - accuracy) > 0.02:
            print(f"Expected balanced accuracy, for which every class counts alike: {balanced:.1%}")
    if summary.expected:
        print(
            "Also expected, with 95% intervals:" if summary.has_classes else f"Expected, with 95% intervals, {source}:"
        )
        _print_lines((f"  {name}", _figure_text(name, figure)) for name, figure in summary.expected.items())
    print(f"The figures are for new {summary.input_kind}s from the same source.")


def print_predictions(chunks: Iterable[PredictedChunk], proba: bool, as_json: bool) -> int:
    """Print each chunk as soon as it is ready. Returns how many inputs could not be used."""
    writer, unread, answered = csv.writer(sys.stdout, lineterminator="\n"), 0, 0
    print("[" * as_json, end="")
    try:
        for number, chunk in enumerate(chunks):
            if not number and not as_json:
                writer.writerow(["input", *map(printable, chunk.target.columns(proba))])
            for name, answer in zip(chunk.inputs, chunk.target.answers(chunk.predictions, proba), strict=True):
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
    if unseen := printable(some(evaluation.unseen_labels)):
        print(f"Note: These labels were not in training, and are left out: {unseen}.", file=sys.stderr)
    if evaluation.near_copies:
        copies = f"{evaluation.near_copies:,} image(s) here are near copies of training images"
        print(f"Note: {copies}, which flatters the figures.", file=sys.stderr)
    elif evaluation.near_copies is None:
        print("Note: Near copies were not counted: the training images are not at hand, or too many.", file=sys.stderr)
    if as_json:
        print_json(evaluation.as_json())
        return
    part = "the test part" if evaluation.part == "test" else "all of the data, which has no test part"
    skipped = f"; {len(evaluation.skipped):,} left out" * bool(evaluation.skipped)
    details, lines = evaluation.details, [("images", f"{evaluation.images:,} ({part}{skipped})")]
    lines += [(name, _figure_text(name, figure)) for name, figure in evaluation.figures.items()]
    lines += [("positive class", str(details["positive"]))] if "positive" in details else []
    for table, noun in (("classes", "class"), ("labels", "label"), ("columns", "column")):
        lines += [_row(noun, row) for row in details.get(table, ()) if len(details[table]) > 1]
    _print_lines(lines + [_row("member", member) for member in evaluation.members])
    if details["at_chance"]:
        print(_AT_CHANCE)


def _print_lines(lines: Iterable[tuple[str, str]]) -> None:
    for name, text in lines:
        print(printable(f"{name:<24} {text}"))


def _row(noun: str, row: dict[str, Any]) -> tuple[str, str]:
    """Return a row of a table as a line. Its first cell names it."""
    (_, name), *cells = row.items()
    return f"{noun} {name}", ", ".join(f"{key} {_number_text(key, value)}" for key, value in cells)


def _figure_text(name: str, figure: Figure) -> str:
    ends = " to ".join(_number_text(name, end) for end in figure.interval or ())
    return _number_text(name, figure.value) + f" ({ends})" * bool(ends)


def _number_text(name: str, value: float | None) -> str:
    if value is None or isinstance(value, int):
        return "unknown" if value is None else f"{value:,}"
    return f"{value:.2%}" if name in _SHARES else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:#.4g}"


def _text(value: Any) -> str:
    """Return a CSV cell for a name, or for a list of labels."""
    return spreadsheet_text(";".join(map(str, value)) if isinstance(value, list) else str(value))


def _cells(values: Iterable[Any]) -> Iterator[str]:
    """Yield a CSV cell for each value. A mapping, such as each class's probability, gives a cell for each entry."""
    for value in values:
        if isinstance(value, dict):
            yield from _cells(value.values())
        elif isinstance(value, float):
            # A tiny measurement would lose its digits.
            yield text if float(text := f"{value:.{_DECIMALS}f}") == value else str(value)
        else:
            yield _text(value)


def _print_problems(problems: Iterable[str]) -> None:
    for problem in problems:
        print(f"Left out. {printable(problem)}", file=sys.stderr)
