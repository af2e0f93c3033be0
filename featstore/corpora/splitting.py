"""Splits for data that comes without them, the same each time and on every machine."""

import re
from array import array
from collections.abc import Iterable
from hashlib import blake2b
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from featstore.corpora.finding.split_names import SPLIT_ORDER, named_split
from featstore.corpora.sentence import Sentence
from featstore.errors import InputError, listed
from featstore.rows import Indices

SPLITS = ("train", "dev", "test")

_SHARE_HELD_OUT = 0.1
_ENOUGH_DOCUMENTS = 10
_TELLING_LENGTH = 5
_NO_LETTER = re.compile(r"[\W_]+")


class Texts:
    """What a split needs to know of each sentence."""

    def __init__(self) -> None:
        self.documents, self.copies, self.lengths = array("q"), array("q"), array("q")
        self.labels: dict[str, array[int]] = {}
        """For each column, a hash of the label that all a sentence's words have."""

    def add(self, sentence: Sentence, document: int) -> None:
        for column, values in sentence.labels.items():
            hashes = self.labels.setdefault(column, array("q"))
            # A sentence with several labels, or none, is like no other.
            hashes.extend(range(len(hashes), len(self.documents)))
            if values.count(values[0]) == len(values) and values[0] is not None:
                hashes.append(hash(str(values[0])))
        self.documents.append(document)
        self.copies.append(copy_key(sentence.forms))
        self.lengths.append(len(sentence.forms))

    @property
    def have_document_labels(self) -> bool:
        every = np.arange(len(self.documents))
        columns = (np.append(each, every[len(each) :]) for each in self.labels.values())
        return any(label_documents(np.array(self.documents), every, each) for each in columns)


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


def assign_splits(sentences: Iterable[tuple[object, Sentence]]) -> tuple[NDArray[np.int8], str]:
    """For unsplit files' sentences, each with its file: an index into SPLIT_ORDER, and how."""
    texts, named, document, last = Texts(), array("b"), -1, None
    for file, sentence in sentences:
        document += file is not last or sentence.starts_document
        last = file
        if texts.documents and bool(named) != (sentence.split is not None):
            problem = "some sentences have a split and others have none. Give each one."
            raise InputError(f"{file}, line {sentence.line}: {problem}")
        if sentence.split is not None:
            if (split := named_split(sentence.split)) is None:
                problem = f"the split {sentence.split[:80]!r} is none of {listed(SPLIT_ORDER)}."
                raise InputError(f"{file}, line {sentence.line}: {problem} Rename it.")
            named.append(SPLIT_ORDER.index(split))
        texts.add(sentence, document)
    if named:
        return np.array(named, np.int8), "by its own column split"
    columns = map(np.array, (texts.documents, texts.copies, texts.lengths))
    splits, unit = split_sentences(*columns, labels_documents=texts.have_document_labels)
    return splits, f"80/10/10 by {unit}"


def split_sentences(
    documents: Indices, copies: Indices, lengths: Indices, *, labels_documents: bool = False
) -> tuple[NDArray[np.int8], str]:
    """An index into SPLITS for each sentence, 80/10/10, and the unit that was kept whole."""
    documents, copies = _numbered(documents), _numbered(copies)
    if len(np.unique(documents)) >= _ENOUGH_DOCUMENTS:
        splits = _deal(_linked(documents, copies, lengths))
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


def _linked(documents: Indices, copies: Indices, lengths: Indices) -> Indices:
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
