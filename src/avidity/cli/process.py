"""Settings that affect the whole process, and so belong to the command line rather than to the library."""

import gc
import io
import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def set_up_output() -> None:
    """Write stdout as UTF-8 whatever the locale, and silence the decoders' warnings, which name no file."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    for library in ("imagecodecs", "tifffile"):
        logging.getLogger(library).setLevel(logging.CRITICAL)


@contextmanager
def interruptible() -> Iterator[None]:
    """Treat SIGTERM as Ctrl-C. The first signal lets the command save its work, and a second Ctrl-C ends it."""
    received: list[int] = []

    def stop(number: int, frame: object) -> None:
        received.append(number)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        if not received:
            raise
        sys.exit(128 + received[0])


@contextmanager
def heavy_imports() -> Iterator[None]:
    """Keeps the garbage collector from walking PyTorch's many objects: while they load, afterwards, and at exit."""
    gc.disable()
    try:
        yield
        from PIL import Image

        # Pillow's own limit lies below a modern phone's photos. data/limits.py has avidity's.
        Image.MAX_IMAGE_PIXELS = None
    finally:
        gc.freeze()
        gc.enable()
