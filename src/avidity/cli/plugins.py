"""Runs the Python files that the user names. Nothing in a run folder or a config file can make avidity do so."""

import runpy
from collections.abc import Sequence
from pathlib import Path

from avidity.errors import AvidityError


def load_plugins(paths: Sequence[Path] | None) -> None:
    for path in paths or ():
        if not path.is_file():
            raise AvidityError(f"The plugin {path} does not exist. Name a Python file that registers operations.")
        # A mistake in the file keeps its traceback: it is the user's own code.
        runpy.run_path(str(path))
