"""Gets pretrained weights from the cache or from the Hugging Face Hub.

huggingface_hub retries for minutes and cannot be interrupted, so each download runs this module in a child process.
"""

import hashlib
import logging
import math
import os
import queue
import re
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from avidity.errors import AvidityError

_FILE = "model.safetensors"
_SECONDS_OF_SILENCE, _SECONDS_TO_JUDGE_PACE = 6.0, 2.0
"""How long a download may report no progress before it is abandoned, and how long it runs before its speed counts."""
_CHUNK_BYTES = 1 << 18


class DownloadError(AvidityError):
    """A failure to get pretrained weights. The message is a clause, such as "the connection stalled"."""


def cached_weights(repository: str) -> Path | None:
    """Return the path of a repository's weights in the cache, or None if they are not there.

    If the file is damaged, delete it from the cache and raise DownloadError.
    """
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(found := try_to_load_from_cache(repository, _FILE), str):
        return None
    # The cache links each file to a blob that is named after its ETag. Without links it holds the file itself.
    path = Path(found)
    target = path.parent / path.readlink() if path.is_symlink() else path
    blob = target if target.parent.name == "blobs" else path
    try:
        if _is_intact(blob):
            return path
        blob.unlink(missing_ok=True)
        path.unlink(missing_ok=True)
    except OSError as error:
        raise DownloadError(f"{path} is damaged or unreadable, and must be deleted ({error.strerror})") from None
    raise DownloadError("the file that arrived was damaged, and has been deleted")


def _is_intact(blob: Path) -> bool:
    """Return whether a cached weights file matches its checksum and opens as safetensors.

    huggingface_hub checks only a download's length. A large file's blob is named after its ETag, which is its SHA-256.
    """
    with blob.open("rb") as file:
        if re.fullmatch("[0-9a-f]{64}", blob.name) and hashlib.file_digest(file, "sha256").hexdigest() != blob.name:
            return False
    with suppress(SafetensorError), safe_open(blob, "numpy"):
        return True
    return False


class Download:
    """A background download of a repository's weights. It starts at once, unless an intact copy is in the cache."""

    def __init__(self, repository: str) -> None:
        self._repository = repository
        self._path: Path | None = None
        self._failure: DownloadError | None = None
        with suppress(DownloadError):  # A damaged file is downloaded again.
            self._path = cached_weights(repository)
        if not self._path:
            # -P keeps the working folder's files from being imported. Xet reports its progress too seldom.
            command = [sys.executable, "-P", "-m", __name__, repository]
            environment = os.environ | {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
            self._process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment, text=True
            )
            self._stop = weakref.finalize(self, _kill, self._process)
            self._news: queue.Queue[tuple[float, str]] = queue.Queue()
            self._reported_at = time.monotonic()
            threading.Thread(target=_relay, args=(self._process, self._news), daemon=True).start()

    def wait(self, note: Callable[[str], None], seconds: float = math.inf, silence: float | None = None) -> Path:
        """Wait for the download, and return the path of the weights. `note` is given a message when data first arrives.

        Raise DownloadError as soon as the download reports nothing for `silence` seconds, or is too slow to finish
        within `seconds`.
        """
        if not (self._path or self._failure):
            try:
                self._follow(note, time.monotonic() + seconds, silence or _SECONDS_OF_SILENCE)
                self._path = cached_weights(self._repository)
            except DownloadError as error:
                self._failure = error
            finally:
                self._stop()
        if not self._path:
            raise self._failure or DownloadError("the download failed")
        return self._path

    def _follow(self, note: Callable[[str], None], deadline: float, silence: float) -> None:
        """Read the child process's reports until it ends. Raise if it fails, stalls or will miss `deadline`."""
        first: tuple[float, int] | None = None
        while True:
            try:
                self._reported_at, line = self._news.get(timeout=max(self._reported_at + silence - time.monotonic(), 0))
            except queue.Empty:
                raise DownloadError(
                    "the download stalled" if first else "the Hugging Face Hub does not answer"
                ) from None
            match line.split():
                case ["error", *cause]:
                    raise DownloadError(" ".join(cause))
                case ["bytes", done, total]:
                    if not first:
                        first = self._reported_at, int(done)
                        note(f"Downloading {self._repository} ({int(total) / 1e6:.0f} MB) from the Hugging Face Hub.")
                    elapsed, bytes_received = self._reported_at - first[0], max(int(done) - first[1], 1)
                    expected_end = self._reported_at + elapsed / bytes_received * (int(total) - int(done))
                    if elapsed > _SECONDS_TO_JUDGE_PACE and expected_end > deadline and self._news.empty():
                        raise DownloadError("the download is too slow for this time limit")
                case []:
                    return


def _relay(process: "subprocess.Popen[str]", news: "queue.Queue[tuple[float, str]]") -> None:
    """Queue each line of the child process's output with its time of arrival, and an empty line at the end."""
    assert process.stdout
    with process.stdout:
        for line in process.stdout:
            news.put((time.monotonic(), line))
    news.put((time.monotonic(), ""))


def _kill(process: "subprocess.Popen[str]") -> None:
    process.kill()
    process.wait()


def _download(repository: str) -> None:
    """Download the weights in the child process, printing progress and errors for the parent to read."""
    from huggingface_hub import constants, hf_hub_download
    from huggingface_hub.errors import HfHubHTTPError
    from tqdm import tqdm

    class Progress(tqdm):  # type: ignore[misc]
        def update(self, n: Any = 1) -> None:
            self.n += n
            print("bytes", int(self.n), int(self.total or 0), flush=True)

    logging.disable()
    constants.DOWNLOAD_CHUNK_SIZE = _CHUNK_BYTES
    print("started", flush=True)
    try:
        hf_hub_download(repository, _FILE, tqdm_class=Progress)
    except HfHubHTTPError as error:
        print(f"error the Hugging Face Hub answers {error.response.status_code} for {repository}")
    except Exception as error:
        print("error", getattr(error, "strerror", None) or "the Hugging Face Hub cannot be reached")


if __name__ == "__main__":
    _download(sys.argv[1])
