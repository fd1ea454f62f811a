"""Speed-ups that change the whole process, and so belong to the command line rather than the library."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """By default glibc hands every large activation back to the kernel, and faults it in again a step later."""
    if platform.libc_ver()[0] == "glibc":
        for option in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, 1 << 30)


@contextmanager
def heavy_imports() -> Iterator[None]:
    """Keeps the garbage collector from walking PyTorch's many objects: while they load, afterwards, and at exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
