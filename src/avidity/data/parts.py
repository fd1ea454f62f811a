"""The parts of a data set, and the names that they go by."""

import re
from collections.abc import Callable, Collection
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


_PART_WORDS: dict[str, Part] = {
    **PART_NAMES,
    **dict.fromkeys(("validate", "validating", "dev", "devel", "development"), "val"),
    **dict.fromkeys(("tests", "holdout", "heldout", "eval", "evaluation"), "test"),
}
_EVERYDAY_WORDS = {"train", "training", "valid", "dev", "devel", "development", "evaluation"}
"""Each may as well be a class. It takes the name of another part beside it to tell."""
_UNLABELLED = "unlabell?ed|unannotated|unsorted|pred|predict|predictions?|infer|inference"
_BEFORE = "public|private|final|hidden|external|internal|extra|new|my|all|to|for"
_AFTER = "sets?|data|dataset|split|part|fold|batch|images?|imgs?|photos?|pics?|pictures?|files?|samples?|dir|folder"
_JOINED = re.compile(f"({_BEFORE}|train)?({'|'.join(_PART_WORDS)}|{_UNLABELLED})({_AFTER})?")
_FILLER = re.compile(f"{_BEFORE}|{_AFTER}|[a-z]")


def words_in(name: str) -> list[str]:
    """In lower case. PublicTest, public_test and publictest2 all give public and test."""
    spaced = name if name.lower() in _PART_WORDS else re.sub("(?<=[a-z])(?=[A-Z])", " ", name)
    spaced = re.sub(r"(hold|held|(?<![a-z])un)[\s_-](?=out|label)", r"\1", spaced.lower())
    words: list[str] = []
    for word in re.findall(r"^t10k$|[a-z]+|[^\W\d_a-z]+", spaced):
        words += filter(None, joined.groups()) if (joined := _JOINED.fullmatch(word)) else [word]
    return words


def part_named(name: str) -> Part | None:
    """The part that a word of the name stands for, as in seg_train, but also in test_tube."""
    words = words_in(name)
    if {"no", "non", "not"}.intersection(words):
        return None
    parts = {_PART_WORDS[word] for word in words if word in _PART_WORDS}
    return "train" if parts == {"train", "val"} else parts.pop() if len(parts) == 1 else None


def other_words(name: str) -> tuple[str, ...]:
    """What a name says besides its part: nothing for test_set2, and tube for test_tube."""
    return tuple(word for word in words_in(name) if word not in _PART_WORDS and not _FILLER.fullmatch(word))


def parts_named(names: Collection[str]) -> dict[str, Part]:
    """The part of each of these sibling names that has a word for one."""
    parts = {name: part for name in names if (part := part_named(name))}
    if "train" not in parts.values():
        # Dev may then be a person.
        return {name: part for name, part in parts.items() if not _is_everyday(name) or "valid" in words_in(name)}
    evaluation = {name for name in parts if {"eval", "evaluation"} & set(words_in(name))}
    # Beside train and test, eval is the validation part. Otherwise it is the test part, as in train, dev and eval.
    if {part for name, part in parts.items() if name not in evaluation} == {"train", "test"}:
        parts |= dict.fromkeys(evaluation, "val")
    return parts


def surely_held_out(names: Collection[str]) -> list[str]:
    """Those that can only mean a validation or test part: test2, or seg_test beside seg_train, but not test_tube."""
    parts = parts_named(names)
    training = {other_words(name) for name, part in parts.items() if part == "train"}
    return sorted(
        name
        for name, part in parts.items()
        if part != "train" and (other_words(name) in training or not (other_words(name) or _is_everyday(name)))
    )


def unlabelled(names: Collection[str]) -> list[str]:
    """Those that mean images without labels: to_predict, or seg_pred beside seg_train."""
    shared = {(), *(other_words(name) for name in names if part_named(name) == "train")}
    found = []
    for name in sorted(names):
        rest = tuple(word for word in other_words(name) if not re.fullmatch(_UNLABELLED, word))
        if (rest != other_words(name) and rest in shared) or words_in(name) in (["to", "label"], ["to", "classify"]):
            found.append(name)
    return found


def _is_everyday(name: str) -> bool:
    words = set(words_in(name))
    return words & _PART_WORDS.keys() <= _EVERYDAY_WORDS and not any(re.fullmatch(_AFTER, word) for word in words)
