"""What a probe reads for a row, where that is more than the word's own vector."""

from dataclasses import replace

import numpy as np

from featstore.rows import Indices, spread
from featstore.storage.chunks import LayerReader, Stored
from featstore.storage.entry import OpenEntry
from probes.tasks.spec import TaskSpec
from probes.tasks.trees import head_rows

_SENTENCES_AT_ONCE = 256


def input_reader(entry: OpenEntry, layer: int, spec: TaskSpec) -> LayerReader:
    words = entry.reader(layer)
    if spec.pooling:
        return _Pooled(words, entry.table.boundaries, spec.pooling)
    return _WithHeads(words, head_rows(entry.table)) if spec.is_arc else words


class _WithHeads(LayerReader):
    """The word's units, and then its head's."""

    def __init__(self, words: LayerReader, heads: Indices) -> None:
        self._words, self._heads = words, heads
        self.generation = replace(words.generation, width=2 * words.generation.width)

    @property
    def identity(self) -> str:
        return f"{self._words.identity} with heads"

    def fill(self, rows: Indices, values: Stored) -> None:
        # A word without a head is never used, but lies in the same blocks as those that are.
        heads = np.where(self._heads[rows] < 0, rows, self._heads[rows])
        values[:] = self._words.read(np.column_stack([rows, heads]).ravel()).reshape(values.shape)


class _Pooled(LayerReader):
    """Each word stands for its whole sentence."""

    def __init__(self, words: LayerReader, boundaries: Indices, pooling: str) -> None:
        self._words, self._boundaries, self._pooling = words, boundaries, pooling
        self.generation = words.generation

    @property
    def identity(self) -> str:
        return f"{self._words.identity} by {self._pooling}"

    def fill(self, rows: Indices, values: Stored) -> None:
        numbers = np.searchsorted(self._boundaries, rows, side="right") - 1
        sentences, places = np.unique(numbers, return_inverse=True)
        groups = np.split(sentences, range(_SENTENCES_AT_ONCE, len(sentences), _SENTENCES_AT_ONCE))
        values[:] = np.concatenate([self._pool(group) for group in groups])[places]

    def _pool(self, sentences: Indices) -> Stored:
        starts, stops = self._boundaries[sentences], self._boundaries[sentences + 1]
        if self._pooling == "last":
            return self._words.read(stops - 1)
        each = np.split(self._words.read(spread(starts, stops)), np.cumsum(stops - starts)[:-1])
        if self._pooling == "max":
            return np.stack([vectors.max(axis=0) for vectors in each])
        return np.stack([vectors.mean(axis=0, dtype=np.float64) for vectors in each])
