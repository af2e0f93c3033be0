"""The words by which a name says its split."""

import re
from pathlib import Path

SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["dev", "devel", "development", "val", "valid", "validation"], "dev"),
    **dict.fromkeys(["test", "testing"], "test"),
    "eval": "eval",
}
SPLIT_ORDER = ("train", "dev", "test", "eval")

_IN_NAMES = SPLIT_WORDS | {"testa": "dev", "testb": "test"}  # As CoNLL-2002 and 2003 have them.
_IN_CELLS = _IN_NAMES | {"tr": "train", "va": "dev", "te": "test", "trial": "dev"}


def split_of(path: Path) -> str | None:
    splits = [_IN_NAMES.get(word) for word in re.findall(r"[a-z]+", path.name.lower())]
    return next(filter(None, reversed(splits)), None)


def named_split(name: str) -> str | None:
    return _IN_CELLS.get(name.lower())


def marked_split(column: str, mark: str) -> str | None:
    """By a truth value in a column such as is_test."""
    match = re.fullmatch("(?:is|in)[-_ ]?([a-z]+)|([a-z]+)", column.lower())
    split = match and _IN_NAMES.get(match[1] or match[2])
    if split and mark.lower() in ("false", "0", "no"):
        return "test" if split == "train" else "train"
    return split if mark.lower() in ("true", "1", "yes") else None


def without_split(stem: str) -> str:
    words = "|".join(_IN_NAMES)
    return re.sub(rf"(^|[-_.])({words})(?![a-z])", "", stem, flags=re.IGNORECASE).strip("-_.")
