"""Dependency trees from a column of heads, and how Hewitt and Manning (2019) score others."""

import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from featstore.errors import InputError, NotFoundError, listed
from featstore.results.tasks import Task
from featstore.rows import Indices
from featstore.storage.row_table import RowTable

ROOT, UNKNOWN = -1, -2

_PENN_PUNCTUATION = ("''", ",", ".", ":", "``", "-LRB-", "-RRB-")


def require_heads(table: RowTable, task: str, *, labelled: bool = True) -> None:
    needed = ["head", "deprel"] if task == "arc" and labelled else ["head"]
    if absent := [column for column in needed if column not in table.label_tables]:
        raise NotFoundError(
            f"--task {task} needs dependency trees, and {table.name} has no column "
            f"{absent[0]} (it has: {listed(table.label_tables)}). Build a CoNLL-U treebank, or "
            "add the column with featstore label."
        )


def head_rows(table: RowTable) -> Indices:
    """For each word, its head's row, or ROOT, or UNKNOWN."""
    codes, values = table.label_codes("head")
    lengths = np.diff(table.boundaries)
    numbers = [int(text) if text.isdecimal() and len(text) < 9 else 10**9 for text in values]
    heads = np.array([*numbers, -1], np.int64)[codes]
    if len(wrong := np.flatnonzero(heads > np.repeat(lengths, lengths))):
        raise InputError(
            f"A head is a word's number from 1, or 0 for the root, but {values[codes[wrong[0]]]!r} "
            f"is neither, in {table.name_sentence(table.sentence_numbers(wrong[:1])[0])}."
        )
    rows = np.repeat(table.boundaries[:-1], lengths) + heads - 1
    return np.select([heads > 0, heads == 0], [rows, ROOT], UNKNOWN)


def is_tree(table: RowTable, heads: Indices) -> NDArray[np.bool_]:
    """For each sentence: one root, which every word leads up to."""
    tops, starts = np.where(heads < 0, np.arange(len(heads)), heads), table.boundaries[:-1]
    for _ in range(int(np.diff(table.boundaries).max()).bit_length()):
        tops = tops[tops]
    roots = np.add.reduceat((heads == ROOT).astype(np.int64), starts)
    reached: NDArray[np.bool_] = np.logical_and.reduceat(heads[tops] == ROOT, starts)
    reached &= roots == 1
    return reached


def punctuation(table: RowTable) -> NDArray[np.bool_]:
    """By either tag. Without tags, words of nothing but punctuation marks."""
    marked = []
    for column, tags in (("upos", ("PUNCT",)), ("xpos", _PENN_PUNCTUATION)):
        if column in table.label_tables:
            codes, values = table.label_codes(column)
            marked.append(np.array([*(value in tags for value in values), False])[codes])
    if not marked:
        codes, forms = table.forms
        marks = [all(unicodedata.category(c)[0] == "P" for c in form) for form in forms]
        marked.append(np.array(marks)[codes])
    return np.asarray(np.any(marked, axis=0))


def ancestry(heads: Indices) -> NDArray[np.float32]:
    """1 at (i, j) where j is i or lies above it. `heads` count within the sentence."""
    words = np.arange(len(heads))
    matrix, above = np.zeros((len(heads),) * 2, np.float32), words
    while len(words):
        matrix[words, above] = 1
        words, above = words[heads[above] >= 0], heads[above][heads[above] >= 0]
    return matrix


@dataclass(frozen=True, kw_only=True)
class TreeTask(Task):
    """Distance or depth. Its rows are those of whole sentences."""

    table: RowTable

    @cached_property
    def heads(self) -> Indices:
        return head_rows(self.table)

    @cached_property
    def punctuation(self) -> NDArray[np.bool_]:
        return punctuation(self.table)

    def sentences(self, rows: Indices) -> Indices:
        return np.unique(self.table.sentence_numbers(rows))

    def span(self, sentence: int) -> slice:
        return slice(*self.table.boundaries[sentence : sentence + 2])

    def wanted(self, sentence: int) -> NDArray[np.float32]:
        """Each word's depth, which is 0 for the root, or the edges between each two words."""
        heads = self.heads[span := self.span(sentence)]
        matrix = ancestry(np.where(heads < 0, -1, heads - span.start))
        sizes: NDArray[np.float32] = matrix.sum(axis=1)
        return sizes - 1 if self.name == "depth" else sizes[:, None] + sizes - 2 * matrix @ matrix.T


CORRELATED_LENGTHS = range(5, 51)

Values = NDArray[Any]


def chain(task: str, length: int) -> Values:
    """The baseline: each word hangs from the one before."""
    places = np.arange(length)
    return places if task == "depth" else np.abs(places[:, None] - places)


def spanning_tree(distances: Values) -> Indices:
    """Prim's, from word 0: each later word's neighbour on the way there. Ties go to the left."""
    parents, nearest = np.zeros(len(distances), np.int64), distances[0].astype(np.float64)
    outside = np.arange(len(distances)) > 0
    for _ in range(len(distances) - 1):
        outside[word := np.where(outside, nearest, np.inf).argmin()] = False
        closer = outside & (distances[word] < nearest)
        parents[closer], nearest[closer] = word, distances[word][closer]
    return parents


def spearman(found: Values, gold: Values) -> float:
    """The mean over the rows. One in which all values are equal counts as 0."""

    def ranks(values: Values) -> Values:
        rows = np.atleast_2d(values)
        centred: Values = np.sign(rows[:, :, None] - rows[:, None, :]).sum(axis=2, dtype=np.float64)
        centred /= np.linalg.norm(centred, axis=1, keepdims=True).clip(min=1e-9)
        return centred

    return float((ranks(found) * ranks(gold)).sum(axis=1).mean())


class TreeScores:
    """A scored item is a gold edge, or a sentence's root. So it compares as a tagged word does."""

    def __init__(self, task: TreeTask, correlate: bool = True) -> None:
        self._lengths = CORRELATED_LENGTHS if correlate else ()
        self._task, self._by_length = task, defaultdict[int, list[float]](list)
        self._items: list[tuple[int, int, int, int]] = []

    def add(self, sentence: int, padded: Values) -> None:
        span, gold = self._task.span(sentence), self._task.wanted(sentence)
        first_row, found = span.start, padded[tuple(map(slice, gold.shape))]
        if len(gold) in self._lengths:
            self._by_length[len(gold)].append(spearman(found, gold))
        if not len(words := np.flatnonzero(~self._task.punctuation[span])):
            return
        if self._task.name == "depth":
            root = words[found[words].argmin()]
            self._items.append((first_row, int(gold.argmin()), root, root))
            return
        among = np.ix_(words, words)
        ours, theirs = spanning_tree(found[among]), spanning_tree(gold[among])
        for word in range(1, len(words)):
            parent = theirs[word]
            is_found = ours[word] == parent or (parent > 0 and ours[parent] == word)
            edge = words[parent], words[parent if is_found else ours[word]]
            self._items.append((first_row + words[word], *edge, words[ours[word]]))

    @property
    def share_right(self) -> float | None:
        return fmean(gold == found for _, gold, found, _ in self._items) if self._items else None

    @property
    def spearman(self) -> float | None:
        """The mean for each length, and then over the lengths."""
        return fmean(map(fmean, self._by_length.values())) if self._by_length else None

    def predictions(self) -> pa.Table:
        """Positions as text. `neighbour` has the predicted tree, or root, as it is."""
        rows, gold, found, own = np.array(sorted(self._items), np.int64).reshape(-1, 4).T
        texts = (pa.array(column).cast(pa.string()) for column in (gold, found))
        return pa.table([rows, *texts, own], ["row", "label", "predicted", "neighbour"])
