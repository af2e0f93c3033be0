"""Splits for data that comes without them, the same each time and on every machine."""

from array import array
from collections.abc import Iterable
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from featstore.corpora.finding.split_names import SPLIT_ORDER, named_split
from featstore.corpora.sentence import Sentence
from featstore.errors import InputError, listed
from featstore.rows import Indices

SPLITS = ("train", "dev", "test")

_SHARE_HELD_OUT = 0.1
_ENOUGH_DOCUMENTS = 10

T = TypeVar("T")


def assign_splits(sentences: Iterable[tuple[object, Sentence]]) -> tuple[NDArray[np.int8], str]:
    """For unsplit files' sentences, each with its file: an index into SPLIT_ORDER, and how."""
    documents, named, document, last = array("q"), array("b"), -1, None
    for file, sentence in sentences:
        document += file is not last or sentence.starts_document
        last = file
        if documents and bool(named) != (sentence.split is not None):
            problem = "some sentences have a split and others have none. Give each one."
            raise InputError(f"{file}, line {sentence.line}: {problem}")
        if sentence.split is not None:
            if (split := named_split(sentence.split)) is None:
                problem = f"the split {sentence.split[:80]!r} is none of {listed(SPLIT_ORDER)}."
                raise InputError(f"{file}, line {sentence.line}: {problem} Rename it.")
            named.append(SPLIT_ORDER.index(split))
        documents.append(document)
    if named:
        return np.array(named, np.int8), "by its own column split"
    splits, unit = split_sentences(np.array(documents, np.int64))
    return splits, f"80/10/10 by {unit}"


def split_sentences(documents: Indices) -> tuple[NDArray[np.int8], str]:
    """An index into SPLITS for each sentence, 80/10/10, and the unit that was kept whole.

    `documents` numbers each sentence's document from 0.
    """
    sizes = np.bincount(documents)
    if len(sizes) >= _ENOUGH_DOCUMENTS:
        splits = _deal(sizes)[documents]
        shares = np.bincount(splits, minlength=len(SPLITS))[1:] / len(documents)
        if np.all(np.abs(shares - _SHARE_HELD_OUT) <= _SHARE_HELD_OUT / 2):
            return splits, "document"
    return _deal(np.ones(len(documents), dtype=np.int64)), "sentence"


def split_in_order(sentences: list[T]) -> dict[str, list[T]]:
    """80/10/10 as consecutive runs. Too few for three splits are all train."""
    if len(sentences) < len(SPLITS):
        return {"train": sentences}
    quota = _quota(len(sentences))
    runs = sentences[: -2 * quota], sentences[-2 * quota : -quota], sentences[-quota:]
    return dict(zip(SPLITS, runs, strict=True))


def hold_out(sentences: Indices) -> Indices:
    """A tenth of the given sentence numbers."""
    return sentences[scrambled(len(sentences))[: _quota(len(sentences))]]


def _quota(total: int) -> int:
    return max(1, round(total * _SHARE_HELD_OUT))


def _deal(sizes: Indices) -> NDArray[np.int8]:
    """Fill test, then dev, with whole units in a scrambled order; train has the rest."""
    splits = np.zeros(len(sizes), dtype=np.int8)
    if len(sizes) >= len(SPLITS):
        order = scrambled(len(sizes))
        middles = np.cumsum(sizes[order]) - sizes[order] / 2
        quota = _quota(int(sizes.sum()))
        splits[order[middles < 2 * quota]] = SPLITS.index("dev")
        splits[order[middles < quota]] = SPLITS.index("test")
    return splits


def scrambled(count: int, stream: int = 0) -> Indices:
    # NumPy promises a stable stream for a bit generator, but not for shuffle().
    return np.argsort(np.random.PCG64(stream).random_raw(count), kind="stable")
