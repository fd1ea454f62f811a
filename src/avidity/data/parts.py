"""Recognises the names of a data set's training, validation and test splits, which the code calls parts."""

import re
from collections.abc import Callable, Collection
from typing import Literal

from avidity.data.images import LabelledImages

Part = Literal["train", "val", "test"]
Source = dict[Part, Callable[[], LabelledImages]]
"""A loader for each split of a data set. A split is read only on demand, so `fit` never decodes the test set."""

PART_NAMES: dict[str, Part] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}
"""The standard names of the splits, and the split that each one means."""
KINDS = (
    "a folder, .zip or .tar of class folders, a CSV or TSV of paths and labels, Parquet, an .npz, "
    "a folder of IDX files, or one of digits, mnist, fashion-mnist, cifar10, cifar100 and svhn"
)
"""The kinds of data that avidity reads, worded for error messages."""


_PART_WORDS: dict[str, Part] = {
    **PART_NAMES,
    **dict.fromkeys(("validate", "validating", "dev", "devel", "development"), "val"),
    **dict.fromkeys(("tests", "holdout", "heldout", "eval", "evaluation"), "test"),
}
"""Every word that can name a split, including the less common ones."""
_AMBIGUOUS_WORDS = {"train", "training", "valid", "dev", "devel", "development", "evaluation"}
"""Split words that could also be class names. Only another split's name beside them settles which they are."""
_UNLABELLED = "unlabell?ed|unannotated|unsorted|pred|predict|predictions?|infer|inference"
_PREFIXES = "public|private|final|hidden|external|internal|extra|new|my|all|to|for"
_SUFFIXES = "sets?|data|dataset|split|part|fold|batch|images?|imgs?|photos?|pics?|pictures?|files?|samples?|dir|folder"
_JOINED = re.compile(f"({_PREFIXES}|train)?({'|'.join(_PART_WORDS)}|{_UNLABELLED})({_SUFFIXES})?")
_FILLER = re.compile(f"{_PREFIXES}|{_SUFFIXES}|[a-z]")
"""Matches the words that add nothing to a split's name, such as "final", "set" or a single letter."""


def words_in(name: str) -> list[str]:
    """Return the lower-case words of a name: PublicTest, public_test and publictest2 all give public and test."""
    spaced = name if name.lower() in _PART_WORDS else re.sub("(?<=[a-z])(?=[A-Z])", " ", name)
    spaced = re.sub(r"(hold|held|(?<![a-z])un)[\s_-](?=out|label)", r"\1", spaced.lower())
    words: list[str] = []
    for word in re.findall(r"^t10k$|[a-z]+|[^\W\d_a-z]+", spaced):
        words += filter(None, joined.groups()) if (joined := _JOINED.fullmatch(word)) else [word]
    return words


def part_named(name: str) -> Part | None:
    """Return the split that a word in the name refers to, or None. Both seg_train and test_tube have such a word."""
    words = words_in(name)
    if {"no", "non", "not"}.intersection(words):
        return None
    parts = {_PART_WORDS[word] for word in words if word in _PART_WORDS}
    return "train" if parts == {"train", "val"} else parts.pop() if len(parts) == 1 else None


def other_words(name: str) -> tuple[str, ...]:
    """Return the words of a name other than split words and filler: none for test_set2, and "tube" for test_tube."""
    return tuple(word for word in words_in(name) if word not in _PART_WORDS and not _FILLER.fullmatch(word))


def parts_named(names: Collection[str]) -> dict[str, Part]:
    """Map each of these sibling names (of folders or files, say) to its split, omitting names with no split word."""
    parts = {name: part for name in names if (part := part_named(name))}
    if "train" not in parts.values():
        # Without a training split, a word such as Dev may be a person's name.
        return {name: part for name, part in parts.items() if not _is_ambiguous(name) or "valid" in words_in(name)}
    evaluation = {name for name in parts if {"eval", "evaluation"} & set(words_in(name))}
    # Beside train and test, eval is the validation set. Otherwise it is the test set, as in train, dev and eval.
    if {part for name, part in parts.items() if name not in evaluation} == {"train", "test"}:
        parts |= dict.fromkeys(evaluation, "val")
    return parts


def surely_held_out(names: Collection[str]) -> list[str]:
    """Return the names that can only mean a validation or test set.

    For example, test2 qualifies, and so does seg_test beside seg_train, but test_tube does not.
    """
    parts = parts_named(names)
    training = {other_words(name) for name, part in parts.items() if part == "train"}
    return sorted(
        name
        for name, part in parts.items()
        if part != "train" and (other_words(name) in training or not (other_words(name) or _is_ambiguous(name)))
    )


def unlabelled(names: Collection[str]) -> list[str]:
    """Return the names that denote images without labels, such as to_predict, or seg_pred beside seg_train."""
    shared = {(), *(other_words(name) for name in names if part_named(name) == "train")}
    found = []
    for name in sorted(names):
        rest = tuple(word for word in other_words(name) if not re.fullmatch(_UNLABELLED, word))
        if (rest != other_words(name) and rest in shared) or words_in(name) in (["to", "label"], ["to", "classify"]):
            found.append(name)
    return found


def _is_ambiguous(name: str) -> bool:
    """Return whether a name could be a class as well as a split, as "train" could but "train_set" could not."""
    words = set(words_in(name))
    return words & _PART_WORDS.keys() <= _AMBIGUOUS_WORDS and not any(re.fullmatch(_SUFFIXES, word) for word in words)
