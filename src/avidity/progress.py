"""Progress of a fit on stderr: one live line in a terminal, and plain lines in a pipe or a notebook."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.text import Text

from avidity.budget import Clock
from avidity.terminal import printable


class Observer:
    """Receives a fit's progress. This base class ignores it, and a front end overrides what it shows."""

    def phase(self, description: str) -> None:
        """The fit has begun a new piece of work."""

    def note(self, text: str) -> None:
        """The fit has something to tell the user."""

    def scores(self, generation: int, best: float, mean: float, distinct: int | None = None) -> None:
        """A search has finished a generation, whose survivors have these scores."""


class _Status(Observer):
    def __init__(self, clock: Clock, limit: float | None, console: Console) -> None:
        self._elapsed, self._limit, self._console = clock, limit, console
        self._phase, self._scores = "Starting", ""

    def phase(self, description: str) -> None:
        self._phase = description
        self._log(description)

    def scores(self, generation: int, best: float, mean: float, distinct: int | None = None) -> None:
        self._scores = f"generation {generation}: best score {best:.3f}, mean {mean:.3f}"
        self._scores += f", {distinct} distinct" if distinct else ""
        self._log(self._scores)

    def note(self, text: str) -> None:
        self._console.out(f"Note: {printable(text)}", highlight=False)

    def line(self) -> Text:
        return Text.assemble((self._clock(), "bold"), "  ", self._phase, "  ", (self._scores, "dim"))

    def _log(self, text: str) -> None:
        if not self._console.is_interactive:
            print(f"[{self._clock()}] {text}", file=sys.stderr, flush=True)

    def _clock(self) -> str:
        elapsed = self._elapsed()
        minutes, seconds = divmod(round(max(self._limit - elapsed, 0) if self._limit else elapsed), 60)
        return f"{minutes}:{seconds:02} {'left' if self._limit else 'elapsed'}"


@contextmanager
def show_progress(clock: Clock, limit: float | None) -> Iterator[Observer]:
    # A notebook shows its kernel's stderr as it comes, whereas a live line would need a widget library.
    console = Console(stderr=True, force_jupyter=False)
    status = _Status(clock, limit, console)
    if console.is_interactive:
        with Live(console=console, get_renderable=status.line, refresh_per_second=2, transient=True):
            yield status
    else:
        yield status
