"""What a probe reads for a row, where that is more than the word's own vector."""

from dataclasses import replace

import numpy as np

from featstore.fingerprints import bytes_fingerprint
from featstore.results.result import Weights
from featstore.rows import Indices, Rows, as_indices, spread
from featstore.storage.chunks import LayerReader, Stored
from featstore.storage.entry import OpenEntry
from featstore.storage.options import WORD
from probes.tasks.labels import where_rows
from probes.tasks.spec import ATTENTION, TaskSpec
from probes.tasks.trees import head_rows

MOST_SPREADS = 10
"""Attention clips a standardised unit here, or a decoder's first token would drown the rest."""

_SENTENCES_AT_ONCE = 256


def input_reader(
    entry: OpenEntry, layer: int, spec: TaskSpec, selected: Rows, weights: Weights | None = None
) -> LayerReader:
    """Attention pools by its `weights`. Until it has some, it reads the tokens themselves."""
    words = entry.reader(layer)
    if spec.pooling and (spec.pooling != ATTENTION or weights):
        pooled = pooled_rows(entry, spec, selected)
        return _Pooled(words, entry.table.boundaries, spec.pooling, pooled, weights or {})
    return _WithHeads(words, head_rows(entry.table)) if spec.is_arc else words


def pooled_rows(entry: OpenEntry, spec: TaskSpec, selected: Rows) -> Indices | None:
    """None for all. Of tokens, only the chosen ones count, such as the assistant's."""
    if entry.table.kind == WORD:
        return None
    chosen = where_rows(entry, selected, spec)
    return as_indices(chosen) if len(chosen) < len(entry.table) else None


class _WithHeads(LayerReader):
    """The word's units, and then its head's."""

    def __init__(self, words: LayerReader, heads: Indices) -> None:
        self._words, self._heads = words, heads
        self.generation = replace(
            words.generation, width=2 * words.generation.width, dtype="float32"
        )

    @property
    def identity(self) -> str:
        return f"{self._words.identity} with heads"

    def fill(self, rows: Indices, values: Stored) -> None:
        # A word without a head is never used, but lies in the same blocks as those that are.
        heads = np.where(self._heads[rows] < 0, rows, self._heads[rows])
        values[:] = self._words.read(np.column_stack([rows, heads]).ravel()).reshape(values.shape)


class _Pooled(LayerReader):
    """Each row stands for its whole sentence."""

    def __init__(
        self,
        words: LayerReader,
        boundaries: Indices,
        pooling: str,
        pooled: Indices | None,
        weights: Weights,
    ) -> None:
        self._words, self._boundaries, self._pooling = words, boundaries, pooling
        self._pooled, self._weights = pooled, weights
        self.generation = replace(words.generation, dtype="float32")
        self._edges = boundaries if pooled is None else np.searchsorted(pooled, boundaries)

    @property
    def identity(self) -> str:
        some = "" if self._pooled is None else bytes_fingerprint(self._pooled.tobytes())
        return f"{self._words.identity} by {self._pooling} {some}"

    def fill(self, rows: Indices, values: Stored) -> None:
        numbers = np.searchsorted(self._boundaries, rows, side="right") - 1
        # A sentence with nothing to pool is never used, but shares blocks with those that are.
        has_any = self._edges[numbers] < self._edges[numbers + 1]
        sentences, places = np.unique(numbers[has_any], return_inverse=True)
        groups = np.split(sentences, range(_SENTENCES_AT_ONCE, len(sentences), _SENTENCES_AT_ONCE))
        values[~has_any] = 0
        if len(sentences):
            values[has_any] = np.concatenate([self._pool(group) for group in groups])[places]

    def _pool(self, sentences: Indices) -> Stored:
        starts, stops = self._edges[sentences], self._edges[sentences + 1]
        starts = stops - 1 if self._pooling == "last" else starts
        rows = spread(starts, stops)
        vectors = self._words.read(rows if self._pooled is None else self._pooled[rows])
        each = np.split(vectors, np.cumsum(stops - starts)[:-1])
        if self._pooling == ATTENTION:
            return np.stack([self._attended(vectors) for vectors in each])
        if self._pooling == "max":
            return np.stack([vectors.max(axis=0) for vectors in each])
        return np.stack([vectors.mean(axis=0, dtype=np.float64) for vectors in each])

    def _attended(self, vectors: Stored) -> Stored:
        tokens = (vectors - self._weights["token.mean"]) * self._weights["token.scale"]
        logits = tokens.clip(-MOST_SPREADS, MOST_SPREADS, out=tokens) @ self._weights["query"]
        shares = np.exp(logits - logits.max())
        return np.asarray(shares / shares.sum() @ tokens)
