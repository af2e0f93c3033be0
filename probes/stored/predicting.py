"""Applies stored weights to stored features, in bounded memory and without torch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featstore.results.tasks import Labels
from featstore.rows import Rows, Vectors
from featstore.storage.entry import OpenEntry
from probes.parsing import Layers
from probes.tasks.inputs import input_reader
from probes.tasks.spec import TaskSpec

_ROWS = 4096

Weights = Mapping[str, NDArray[Any]]


def predict(
    entry: OpenEntry, layers: Layers, spec: TaskSpec, rows: Rows, probes: Sequence[Weights]
) -> Labels:
    """Each probe's class for each row, of shape (probes, rows)."""
    predicted = np.empty((len(probes), len(rows)), np.int32)
    readers = [input_reader(entry, layer, spec) for layer in layers]
    for start in range(0, len(rows), _ROWS):
        span = slice(start, start + _ROWS)
        vectors = np.hstack([reader.read(rows[span]) for reader in readers])
        for number, weights in enumerate(probes):
            predicted[number, span] = _logits(weights, vectors).argmax(axis=1)
    return predicted


def _logits(weights: Weights, vectors: Vectors) -> NDArray[Any]:
    inputs = vectors - weights["mean"]
    if "hidden.weight" in weights:
        inputs = np.maximum(inputs @ weights["hidden.weight"] + weights["hidden.bias"], 0)
    scores: NDArray[Any] = inputs @ weights["output.weight"] + weights["output.bias"]
    return scores
