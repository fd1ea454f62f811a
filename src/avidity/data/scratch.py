"""Temporary files without a name, which go when the process does, however that ends."""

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

_CURE = "Point TMPDIR at a larger disk"


def temporary_array(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    # Writing to a mapped file on a full disk kills the process, so look first.
    folder, needed = tempfile.gettempdir(), int(np.prod(shape, dtype=object)) * np.dtype(dtype).itemsize
    if needed > shutil.disk_usage(folder).free:
        raise AvidityError(
            f"The decoded images need {needed / 1e9:.1f} GB, more than is free in {folder}. "
            f"{_CURE}, or lower data.max_side in a config file."
        )
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape)) if needed else np.empty(shape, dtype)


class Spool:
    """Holds the files of a container that can only be read from start to end."""

    def __init__(self) -> None:
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, content: bytes) -> Callable[[], bytes]:
        """Returns a way to read it back."""
        try:
            start = self._file.seek(0, 2)
            self._file.write(content)
            self._file.flush()
        except OSError as error:
            raise AvidityError(f"Cannot unpack into {tempfile.gettempdir()}: {error.strerror}. {_CURE}.") from None
        return partial(self._read, start, len(content))

    def _read(self, start: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(size)
