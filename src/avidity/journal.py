"""The `journal` command: a run's trials as a flat table."""

from pathlib import Path
from typing import Any

from avidity.engine.history import read_journal
from avidity.errors import AvidityError
from avidity.runs.folder import RunFolder

_CELL_TYPES = (int, float, str, type(None))


def journal_table(path: Path) -> list[dict[str, Any]]:
    """Return each trial's plain fields, with its architecture as one line of text."""
    return [
        {
            name: round(v, 6) if isinstance(v, float) else v
            for name, v in vars(trial).items()
            if isinstance(v, _CELL_TYPES)
        }
        | {"resolution": str(trial.architecture.input), "layers": " | ".join(trial.architecture.describe())}
        for trial in read_journal(RunFolder.open(path))
    ]


def genome_of(path: Path, trial: int) -> dict[str, Any]:
    journal = RunFolder.open(path).journal()
    if not 0 <= trial < len(journal):
        raise AvidityError(f"{path} has no candidate {trial}. Its ids run from 0 to {len(journal) - 1}.")
    return journal[trial]["genome"]
