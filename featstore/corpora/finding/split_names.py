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


def split_of(path: Path) -> str | None:
    splits = [_IN_NAMES.get(word) for word in re.findall(r"[a-z]+", path.name.lower())]
    return next(filter(None, reversed(splits)), None)


def named_split(name: str) -> str | None:
    return _IN_NAMES.get(name.lower())


def without_split(stem: str) -> str:
    words = "|".join(_IN_NAMES)
    return re.sub(rf"(^|[-_.])({words})(?![a-z])", "", stem, flags=re.IGNORECASE).strip("-_.")
