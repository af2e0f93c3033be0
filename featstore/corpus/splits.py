"""Splits: as names and cells spell them, and for data that comes without them.

Those that are drawn here are the same each time and on every machine.
"""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable
from hashlib import blake2b
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from featstore.corpus.sentences import BadLineError, Sentence
from featstore.rows import Indices

SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["dev", "devel", "development", "val", "valid", "validation"], "dev"),
    **dict.fromkeys(["test", "testing"], "test"),
    "eval": "eval",
}
SPLITS = ("train", "dev", "test")
SPLIT_ORDER = (*SPLITS, "eval")

_IN_NAMES = SPLIT_WORDS | {"testa": "dev", "testb": "test"}  # As CoNLL-2002 and 2003 have them.
_IN_CELLS = _IN_NAMES | {"tr": "train", "va": "dev", "te": "test", "trial": "dev"}

_SHARE_HELD_OUT = 0.1
_MOST_SHARED = 0.1
"""Of a split's words. Real corpora repeat some short sentences, such as "Thanks"."""
_ENOUGH_DOCUMENTS = 10
_TELLING_LENGTH = 5
_NO_LETTER = re.compile(r"[\W_]+")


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


class SplitEvidence:
    """What a split, and a check of one, need to know of each sentence."""

    def __init__(self, to_split: bool = True) -> None:
        self.to_split = to_split
        self.documents, self.copies, self.lengths = array("q"), array("q"), array("q")
        self._named, self._document = array("b"), -1
        self._labels: dict[str, array[int]] = defaultdict(lambda: array("q"))
        """For each column, a hash of the label that all a sentence's words have."""

    def add(self, sentence: Sentence, is_first: bool = False) -> None:
        count = len(self.copies)
        self.copies.append(copy_key(sentence.forms))
        self.lengths.append(len(sentence.forms))
        if not self.to_split:
            return
        if count and bool(self._named) != (sentence.split is not None):
            problem = "some sentences have a split and others have none. Give each one."
            raise BadLineError(sentence.line, problem)
        if sentence.split is not None:
            self._named.append(SPLIT_ORDER.index(sentence.split))
        self._document += is_first or sentence.starts_document
        self.documents.append(self._document)
        for column, values in sentence.labels.items():
            if values[0] == values[-1] is not None and values.count(values[0]) == len(values):
                # A sentence with several labels, or none, is like no other.
                (hashes := self._labels[column]).extend(range(len(hashes), count))
                hashes.append(hash(str(values[0])))

    def splits(self) -> tuple[NDArray[np.int8], str]:
        """An index into SPLIT_ORDER for each sentence, and how it was chosen."""
        if self._named:
            return np.array(self._named, np.int8), "by its own column"
        documents, every = np.array(self.documents), np.arange(len(self.documents))
        columns = (np.append(each, every[len(each) :]) for each in self._labels.values())
        are_labelled = any(label_documents(documents, every, each) for each in columns)
        others = np.array(self.copies), np.array(self.lengths)
        splits, unit = split_sentences(documents, *others, labels_documents=are_labelled)
        return splits, f"80/10/10 by {unit}"


class Overlap:
    """Notices held-out sentences that training has too, or near copies of them."""

    def __init__(self, texts: SplitEvidence, splits: NDArray[np.int8]) -> None:
        """`splits` has an index into SPLIT_ORDER for each sentence."""
        self._copies, self._lengths = np.array(texts.copies), np.array(texts.lengths)
        self._in = {split: splits == code for code, split in enumerate(SPLIT_ORDER)}

    def warnings(self, corpus: str, trained_on: str | None = None) -> list[str]:
        """Of so much overlap that every probe should say it."""
        train = f"the train split of {trained_on}" if trained_on else "its train split"
        return [
            f"{share:.0%} of the {split} words of {corpus} are in sentences that {train} has too, "
            "which inflates scores."
            for split in ("dev", "test")
            if (share := self._shared(split)[1]) > _MOST_SHARED
        ]

    def notices(self, corpus: str) -> list[str]:
        """Of less."""
        count, share = self._shared("test")
        if not count or share > _MOST_SHARED:
            return []
        return [
            f"{count:,} of the {self._in['test'].sum():,} test sentences of {corpus} also occur "
            f"in train. They hold {share:.1%} of the test words."
        ]

    def _shared(self, split: str) -> tuple[int, float]:
        """How many sentences of the split train has too, and their share of its words."""
        if not (own := self._in[split]).any():
            return 0, 0.0
        shared = np.isin(self._copies[own], self._copies[self._in["train"]])
        return int(shared.sum()), float(np.average(shared, weights=self._lengths[own]))


def copy_key(forms: Iterable[str]) -> int:
    """Equal for near copies, which differ only in capitals, accents, punctuation or spaces."""
    text = normalize("NFKD", "".join(forms)).casefold()
    digest = blake2b((_NO_LETTER.sub("", text) or text).encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def label_documents(documents: Indices, sentences: Indices, labels: NDArray[Any]) -> bool:
    """Whether labels belong to documents: nine in ten of those with several sentences have one."""

    def varies(values: NDArray[Any]) -> NDArray[np.bool_]:
        return np.bincount(numbers, values != values[first][numbers]) > 0

    _, first, numbers = np.unique(documents, return_index=True, return_inverse=True)
    mixed = varies(labels)[varies(sentences)]
    return len(first) > 1 and len(mixed) > 0 and bool(mixed.mean() <= 0.1)


def split_sentences(
    documents: Indices, copies: Indices, lengths: Indices, *, labels_documents: bool = False
) -> tuple[NDArray[np.int8], str]:
    """An index into SPLITS for each sentence, 80/10/10, and the unit that was kept whole."""
    documents, copies = _numbered(documents), _numbered(copies)
    if len(np.unique(documents)) >= _ENOUGH_DOCUMENTS:
        splits = _deal(linked(documents, copies, lengths))
        shares = np.bincount(splits, minlength=len(SPLITS))[1:] / len(documents)
        is_even = np.all(np.abs(shares - _SHARE_HELD_OUT) <= _SHARE_HELD_OUT / 2)
        if is_even or (labels_documents and shares.all()):
            return splits, "document"
    return _deal(copies), "sentence"


def hold_out(documents: Indices, copies: Indices, lengths: Indices) -> NDArray[np.bool_]:
    """The tenth that a split would test on. Of too few different ones for that, any tenth."""
    held: NDArray[np.bool_] = split_sentences(documents, copies, lengths)[0] == SPLITS.index("test")
    if not held.any():
        held[scrambled(len(held))[: _quota(len(held))]] = True
    return held


def _quota(total: int) -> int:
    return max(1, round(total * _SHARE_HELD_OUT))


def _numbered(keys: Indices) -> Indices:
    """From 0, in the order in which they first occur."""
    _, first, numbers = np.unique(keys, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[numbers]


def linked(documents: Indices, copies: Indices, lengths: Indices) -> Indices:
    """Numbers each sentence's group of documents, which near copies join."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    # "Thanks" within a letter is no copy of another letter.
    links = (lengths >= _TELLING_LENGTH) | (np.bincount(documents)[documents] == 1)
    size, edges = 2 * len(documents), (documents[links], len(documents) + copies[links])
    graph = coo_array((np.ones(links.sum()), edges), shape=(size, size))
    return _numbered(connected_components(graph, directed=False)[1][documents])


def _deal(groups: Indices) -> NDArray[np.int8]:
    """Fill test, then dev, with whole groups in a scrambled order; train has the rest."""
    sizes = np.bincount(groups)
    splits = np.zeros(len(sizes), dtype=np.int8)
    if len(sizes) >= len(SPLITS):
        quota, order = _quota(len(groups)), scrambled(len(sizes))
        # A group that would overfill a split is left to train, unless hardly any is smaller.
        order = order[sizes[order] <= max(1.5 * quota, np.sort(sizes)[1])]
        middles = np.cumsum(sizes[order]) - sizes[order] / 2
        tested = max(int(np.searchsorted(middles, quota)), 1)
        held = max(int(np.searchsorted(middles, 2 * quota)), tested + 1)
        order = order[: min(held, len(sizes) - 1)]
        splits[order] = SPLITS.index("dev")
        splits[order[: min(tested, len(order) - 1)]] = SPLITS.index("test")
    return splits[groups]


def scrambled(count: int, stream: int = 0) -> Indices:
    # NumPy promises a stable stream for a bit generator, but not for shuffle().
    return np.argsort(np.random.PCG64(stream).random_raw(count), kind="stable")
