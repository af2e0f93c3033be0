"""Layers as Dask arrays."""

from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize

from featstore.rows import Rows, rows_within, take
from featstore.storage.chunks import LayerReader

BLOCK_BYTES = 64 << 20


class LayerArray(da.Array):
    """A Dask array that pushes a choice of rows down into the read.

    Dask alone would read a whole 64 MB block to answer `x[[3, 5]]`.
    """

    _origin: tuple[str, LayerReader, Rows]

    def __getitem__(self, index: Any) -> Any:
        name, reader, rows = self._origin
        first, *rest = index if isinstance(index, tuple) and index else (index,)
        # Assigning to an array changes its name, and then the store no longer speaks for it.
        chosen = _choose(rows, first) if name == self.name else None
        if chosen is None or not all(isinstance(other, slice | int) for other in rest):
            return da.Array.__getitem__(self, index)
        narrowed = layer_array(reader, chosen)
        if isinstance(first, int | np.integer):
            return da.Array.__getitem__(narrowed, (0, *rest))
        return da.Array.__getitem__(narrowed, (slice(None), *rest)) if rest else narrowed


def layer_array(reader: LayerReader, rows: Rows) -> da.Array:
    width = reader.generation.width
    step = rows_within(BLOCK_BYTES, 4 * width)
    blocks = [rows[start : start + step] for start in range(0, max(len(rows), 1), step)]
    span = (rows.start, rows.stop, rows.step) if isinstance(rows, range) else rows
    name = f"layer-{tokenize(reader.identity, span)}"
    graph = {(name, i, 0): (partial(reader.read, block),) for i, block in enumerate(blocks)}
    chunks = (tuple(len(block) for block in blocks), (width,))
    meta = np.empty((0, 0), np.float32)
    array = LayerArray(graph, name, chunks, meta=meta)  # type: ignore[no-untyped-call]
    array._origin = (name, reader, rows)
    return array


def _choose(rows: Rows, index: object) -> Rows | None:
    """The rows that a first-axis index means, or None to leave the index to Dask."""
    if isinstance(index, slice):
        return rows[index]
    if isinstance(index, bool) or not isinstance(index, int | np.integer | list | np.ndarray):
        return None
    positions = np.atleast_1d(index)
    if positions.ndim != 1 or (isinstance(index, np.ndarray) and index.ndim == 0):
        return None
    if positions.dtype == bool and len(positions) == len(rows):
        return take(rows, np.flatnonzero(positions))
    if positions.dtype.kind in "iu" and np.all((-len(rows) <= positions) & (positions < len(rows))):
        return take(rows, positions.astype(np.int64) % max(len(rows), 1))
    return None
