"""Unnamed temporary files, which the system deletes when the process ends, even if it is killed."""

import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from avidity.errors import AvidityError

_ADVICE = "Point TMPDIR at a larger disk"


class Spool:
    """A temporary file that is appended to, then read back in pieces or memory-mapped as an array.

    It is mapped only after writing, because writing to a memory map is slower and kills the process on a full disk.
    """

    def __init__(self, expected_bytes: int = 0) -> None:
        if expected_bytes > shutil.disk_usage(folder := tempfile.gettempdir()).free:
            raise AvidityError(
                f"The decoded images need {expected_bytes / 1e9:.1f} GB, more than is free in {folder}. "
                f"{_ADVICE}, or lower data.max_side in a config file."
            )
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, content: bytes | memoryview) -> Callable[[], bytes]:
        """Append `content` to the file, and return a function that reads it back."""
        try:
            start = self._file.seek(0, 2)
            size = self._file.write(content)
            self._file.flush()
        except OSError as error:
            raise AvidityError(f"Cannot unpack into {tempfile.gettempdir()}: {error.strerror}. {_ADVICE}.") from None
        return partial(self._read, start, size)

    def as_array(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Return the contents of the file as a memory-mapped array."""
        return np.asarray(np.memmap(self._file, dtype, "r+", shape=shape)) if all(shape) else np.empty(shape, dtype)

    def _read(self, start: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(size)
