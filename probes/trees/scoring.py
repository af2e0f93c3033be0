"""UUAS, root accuracy and Spearman's correlation, by the rules of Hewitt and Manning (2019)."""

from collections import defaultdict
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from featstore.rows import Indices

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


class Scores:
    """A scored item is a gold edge, or a sentence's root. So it compares as a tagged word does."""

    def __init__(self, task: str, correlate: bool = True) -> None:
        self._lengths = CORRELATED_LENGTHS if correlate else ()
        self._task, self._by_length = task, defaultdict[int, list[float]](list)
        self._items: list[tuple[int, int, int, int]] = []

    def add(self, first_row: int, found: Values, gold: Values, is_mark: NDArray[np.bool_]) -> None:
        if len(gold) in self._lengths:
            self._by_length[len(gold)].append(spearman(found, gold))
        if not len(words := np.flatnonzero(~is_mark)):
            return
        if self._task == "depth":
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
    def accuracy(self) -> float | None:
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
