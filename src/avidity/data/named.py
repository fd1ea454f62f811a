"""Loads public data sets by name. torchvision downloads them into a cache folder and verifies them."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from avidity.data.arrays import labelled_arrays
from avidity.data.images import LabelledImages
from avidity.data.parts import Source
from avidity.errors import AvidityError

_CLASSES = {
    "mnist": "MNIST",
    "fashion-mnist": "FashionMNIST",
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
    "svhn": "SVHN",
}
"""The name of each data set's class in torchvision.datasets."""
_LONGEST_STALL = 8.0
"""The seconds without progress after which a download is abandoned."""


def named_parts(name: str) -> Source:
    """Return the splits of the public data set with this name, or an empty dict if the name is unknown."""
    name = name.lower().replace("_", "-").replace("cifar-", "cifar").replace("fashionm", "fashion-m")
    if name == "digits":
        return {"train": _digits}
    return {"train": partial(_load, name, "train"), "test": partial(_load, name, "test")} if name in _CLASSES else {}


def cache_folder() -> Path:
    """Return the folder for downloaded data sets: $AVIDITY_CACHE if it is set, or else the user's cache folder."""
    return Path(os.environ.get("AVIDITY_CACHE") or user_cache_path("avidity"))


def _digits() -> LabelledImages:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return labelled_arrays(digits.images.astype(np.uint8), digits.target, "digits")


def _load(name: str, part: str) -> LabelledImages:
    from torchvision import datasets

    folder = cache_folder() / name
    split_argument: dict[str, Any] = {"split": part} if name == "svhn" else {"train": part == "train"}
    open_set = partial(getattr(datasets, _CLASSES[name]), folder, **split_argument)
    try:
        try:
            dataset = open_set()
        except RuntimeError:  # It is not in the cache.
            dataset = _unless_stalled(partial(open_set, download=True), folder)
    except Exception as error:
        raise AvidityError(
            f"Cannot download {name} ({' '.join(str(error).split())}). Run this once on a machine with a network and "
            f"copy its {folder} here, or give the images as class folders, an .npz or IDX files."
        ) from None
    labels = np.asarray(dataset.labels if name == "svhn" else dataset.targets)
    labels = labels if name in ("mnist", "svhn") else np.array(dataset.classes)[labels]
    return labelled_arrays(np.asarray(dataset.data), labels, f"{name}:{part}")


def _unless_stalled(download: Callable[[], Any], folder: Path) -> Any:
    """Return the result of `download`, or raise TimeoutError if the files in `folder` stop growing.

    torchvision sets no timeout, and behind some firewalls a connection neither opens nor fails.
    """
    result: Future[Any] = Future()

    def work() -> None:
        try:
            result.set_result(download())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    size, changed = 0, time.monotonic()
    while not wait([result], 0.2).done:
        with suppress(FileNotFoundError):
            if size != (size := sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())):
                changed = time.monotonic()
        if time.monotonic() - changed > _LONGEST_STALL:
            raise TimeoutError(f"nothing arrived for {_LONGEST_STALL:g} seconds")
    return result.result()
