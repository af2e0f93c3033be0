"""Sets of rows: a range while they are consecutive, so that huge layers cost nothing to open."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Vectors = NDArray[np.float32]
Rows = range | Indices


def as_indices(rows: Rows) -> Indices:
    if isinstance(rows, range):
        return np.arange(rows.start, rows.stop, rows.step, dtype=np.int64)
    return rows


def take(rows: Rows, positions: Indices) -> Indices:
    return rows.start + positions * rows.step if isinstance(rows, range) else rows[positions]


def spread(starts: Indices, stops: Indices) -> Indices:
    """Every number from each start up to its stop, one run after another."""
    lengths = stops - starts
    return np.arange(lengths.sum()) + np.repeat(stops - np.cumsum(lengths), lengths)


def within(rows: Rows, span: Rows) -> Rows:
    """The ascending `rows` that are in `span` too."""
    if not isinstance(span, range):
        return np.intersect1d(as_indices(rows), span, assume_unique=True)
    if isinstance(rows, range):
        start = max(rows.start, span.start)
        return range(start, max(start, min(rows.stop, span.stop)))
    first, last = np.searchsorted(rows, [span.start, span.stop])
    return rows[first:last]


def runs(breaks: NDArray[np.bool_]) -> list[slice]:
    """Slices of a sequence, cut wherever `breaks` is true between two neighbours."""
    edges = [0, *(breaks.nonzero()[0] + 1).tolist(), len(breaks) + 1]
    return [slice(start, stop) for start, stop in pairwise(edges)]


def part_numbers(rows: int, part_rows: int) -> range:
    return range(-(-rows // part_rows))


def rows_of_part(part: int, rows: int, part_rows: int) -> range:
    return range(part * part_rows, min((part + 1) * part_rows, rows))


def rows_within(size: int, row_bytes: int) -> int:
    """The largest power of two of rows that fits in `size` bytes, and at least one."""
    return 1 << (max(size // row_bytes, 1).bit_length() - 1)
