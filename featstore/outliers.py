"""Rows so large that they would decide any statistic, as a decoder's first token does.

The model parks attention there, in a few units with massive activations (Sun et al. 2024).
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featstore import progress
from featstore.rows import Rows, Vectors
from featstore.storage.chunks import LayerReader

LIMIT = 5
"""In median distances from the centre. Other words of BERT and GPT-2 mostly stay under 2."""

_CENTRE_ROWS = 512
_ROWS_AT_ONCE = 2048


def centre_of(vectors: Vectors) -> Vectors:
    """Each unit's median over the first rows, which outliers cannot move as they would a mean."""
    centre: Vectors = np.quantile(vectors[:_CENTRE_ROWS], 0.5, axis=0, method="lower")
    return centre


def limit_of(distances: NDArray[Any]) -> float:
    """Where most rows are the same there is none, as the rest are all that there is to measure."""
    return LIMIT * float(np.quantile(distances, 0.5, method="lower")) or math.inf


def find_outliers(reader: LayerReader, rows: Rows) -> NDArray[np.bool_]:
    centre, distances = None, []
    with progress.track("Finding outliers", len(rows), "words") as bar:
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            vectors = reader.read(rows[start : start + _ROWS_AT_ONCE])
            centre = centre_of(vectors).astype(np.float64) if centre is None else centre
            block = vectors - centre
            distances.append(np.sqrt(np.einsum("ij,ij->i", block, block)))
            bar.advance(len(block))
    every: NDArray[np.float64] = np.concatenate(distances)
    return every > limit_of(every)
