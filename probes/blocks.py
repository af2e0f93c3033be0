"""Feeds a layer to training in bounded memory, in an order that only the seed and rows decide."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import dask.array as da
import numpy as np
import torch
from torch import Tensor

from featstore.rows import Indices, runs

# Results depend on these two, so they follow neither the chunks, the width nor --memory.
BLOCK_ROWS = 512
BUFFER_ROWS = 16_384

T = TypeVar("T")


class BlockCache:
    """A layer in blocks of consecutive rows. The first that fit stay in memory.

    Nothing is evicted: when every epoch reads every block, eviction would only cause misses.
    """

    def __init__(self, layer: da.Array, memory: int) -> None:
        self._layer = layer
        self.width: int = layer.shape[1]
        blocks = -(-layer.shape[0] // BLOCK_ROWS)
        slots = min(blocks, memory // (4 * BLOCK_ROWS * self.width))
        # One allocation, whose pages are touched only as they fill, and freed all at once.
        self._slots = np.empty((slots, BLOCK_ROWS, self.width), np.float32)
        self._slot_of: dict[int, int] = {}

    def read(self, rows: Indices) -> Tensor:
        """Ascending rows of one block. The result may be the cache's own memory."""
        block = int(rows[0]) // BLOCK_ROWS
        start = block * BLOCK_ROWS
        if block in self._slot_of:
            values = self._slots[self._slot_of[block]]
        else:
            # Here, and not on a Dask cluster that the user may have started for other work.
            values = self._layer[start : start + BLOCK_ROWS].compute(scheduler="synchronous")
            if (slot := len(self._slot_of)) < len(self._slots):
                self._slots[slot, : len(values)] = values
                self._slot_of[block] = slot
        if rows[-1] - rows[0] + 1 == len(rows):
            return torch.from_numpy(values[rows[0] - start : rows[-1] + 1 - start])
        return torch.from_numpy(values[rows - start])


class Buffer(NamedTuple):
    vectors: Tensor
    places: Indices
    """Where each vector's row stands among the rows that were asked for."""


def block_runs(rows: Indices) -> list[slice]:
    """Slices of ascending rows, each within one block."""
    return runs(np.diff(rows // BLOCK_ROWS) > 0)


def shuffled_buffers(
    cache: BlockCache, rows: Indices, random: np.random.Generator
) -> Iterator[Buffer]:
    """Every row once: runs of rows in random order, mixed within each buffer."""
    found = block_runs(rows)
    shuffled = [found[number] for number in random.permutation(len(found))]
    for group in _groups(shuffled, len(rows)):
        places = np.concatenate([np.arange(run.start, run.stop) for run in group])
        targets = random.permutation(len(places))
        # torch's memory is always aligned alike, and the rounding of a product depends on that.
        vectors, done = torch.empty(len(places), cache.width, dtype=torch.float32).numpy(), 0
        for run in group:
            values = cache.read(rows[run]).numpy()
            vectors[targets[done : done + len(values)]] = values
            done += len(values)
        yield Buffer(torch.from_numpy(vectors), places[np.argsort(targets)])


def _groups(shuffled: list[slice], total: int) -> Iterator[list[slice]]:
    """Equal shares, so that no last small buffer holds the words of just one document."""
    sizes = np.array([run.stop - run.start for run in shuffled])
    numbers = (np.cumsum(sizes) - sizes) * -(-total // BUFFER_ROWS) // total
    for run in runs(np.diff(numbers) > 0):
        yield shuffled[run]


def read_ahead(items: Iterator[T]) -> Iterator[T]:
    """Prepare the next item in another thread while this one is in use."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
