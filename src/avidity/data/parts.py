"""The parts of a data set, and the names that they go by."""

import re
from collections.abc import Callable
from typing import Literal

from avidity.data.images import LabelledImages

Part = Literal["train", "val", "test"]
Source = dict[Part, Callable[[], LabelledImages]]
"""A part is read only when it is asked for, so `fit` never decodes the test part."""

PART_NAMES: dict[str, Part] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}
KINDS = (
    "a folder, .zip or .tar of class folders, a CSV or TSV of paths and labels, Parquet, an .npz, "
    "a folder of IDX files, or one of digits, mnist, fashion-mnist, cifar10, cifar100 and svhn"
)


def part_named(name: str) -> Part | None:
    """Also knows names such as seg_train and test_set."""
    parts = {PART_NAMES[word] for word in re.findall("[a-z]+", name.lower()) if word in PART_NAMES}
    return parts.pop() if len(parts) == 1 else None
