"""A layer behind a service or in a bucket, read in blocks that are kept in the cache."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np

from featstore.errors import StoreError
from featstore.remote import routes
from featstore.remote.block_file import block_file, read_block
from featstore.remote.cache import BLOCKS, Cache, warn_once
from featstore.remote.connection import AT_ONCE
from featstore.rows import Indices, as_indices
from featstore.storage.backends import Stored
from featstore.storage.chunks import LayerReader, Portion, place, portions_of, spans_of
from featstore.storage.geometry import Generation, part_numbers, rows_of_part, rows_within
from featstore.storage.names import EntryName, Layer
from featstore.wording import size_text

BLOCK_BYTES = 8 << 20

T = TypeVar("T")


def blocks_folder(cache: Cache, store: str, layer: Layer) -> Path:
    return cache.of(store) / BLOCKS / routes.layer_version(layer)


def block_rows(generation: Generation) -> int:
    rows = min(rows_within(BLOCK_BYTES, generation.row_bytes), generation.part_rows)
    return max(rows, generation.chunk_rows)


class CachedLayer(LayerReader):
    def __init__(self, store: str, name: EntryName, number: int, layer: Layer) -> None:
        self.generation, self._block_rows = layer.generation, block_rows(layer.generation)
        self._store, self._layer, self._title = store, layer, f"Layer {number} of {name}"

    @property
    def identity(self) -> str:
        return f"{self._store}/{routes.layer_version(self._layer)}"

    @property
    def size(self) -> int:
        return self.generation.rows * self.generation.row_bytes

    @property
    def blocks(self) -> range:
        return part_numbers(self.generation.rows, self._block_rows)

    def stored(self, rows: range) -> Stored:
        values = np.empty((len(rows), self.generation.width), self.generation.stored_dtype)

        def get(portion: Portion) -> None:
            place(self._fetch(self._rows_of(portion.number)), portion.offsets, portion.values)

        in_parallel(get, portions_of(as_indices(rows), values, self._block_rows))
        return values

    def fill(self, rows: Indices, values: Stored) -> None:
        cache, portions = Cache.here(), portions_of(rows, values, self._block_rows)
        missing = [portion for portion in portions if not self._from_cache(cache, portion)]
        # A probe visits blocks at random. Whole ones would be evicted before their next visit.
        skims = self.size > cache.limit and len(portions) > 2 and missing
        if skims:
            warn_once(
                f"{self._title} ({size_text(self.size)}) is larger than the cache, so it is "
                "fetched again for each pass. Raise $FEATSTORE_CACHE_SIZE."
            )

        def get(portion: Portion) -> None:
            if not (skims and self._skim(portion)):
                self._from_store(cache, portion)

        in_parallel(get, missing)

    def keep(self, block: int) -> int:
        """Makes sure that a block is cached and intact, and returns its size."""
        cache, generation, length = Cache.here(), self.generation, len(self._rows_of(block))
        values = np.empty((length, generation.width), generation.stored_dtype)
        portion = Portion(block, as_indices(range(length)), values)
        if not self._from_store(cache, portion):
            raise StoreError(f"{self._title} cannot be kept in {cache.root}. Make room there.")
        return values.nbytes

    def _rows_of(self, block: int) -> range:
        return rows_of_part(block, self.generation.rows, self._block_rows)

    def block_path(self, cache: Cache, block: int) -> Path:
        folder = blocks_folder(cache, self._store, self._layer)
        return folder / f"{block * self._block_rows}-{self._block_rows}.h5"

    def _from_cache(self, cache: Cache, portion: Portion) -> bool:
        length = len(self._rows_of(portion.number))
        return read_block(self.block_path(cache, portion.number), portion, self.generation, length)

    def _from_store(self, cache: Cache, portion: Portion) -> bool:
        """Unless another has just fetched it. True if the block is now in the cache."""
        with cache.claim(path := self.block_path(cache, portion.number)) as keep:
            if self._from_cache(cache, portion):
                return True
            stored, step = self._fetch(self._rows_of(portion.number)), self.generation.chunk_rows
            is_kept = stored.nbytes < cache.limit and keep(*block_file(path, stored, step))
        place(stored, portion.offsets, portion.values)
        return is_kept

    def _skim(self, portion: Portion) -> bool:
        """Fetches just its chunks, and keeps nothing, if they are a small part of the block."""
        rows = self._rows_of(portion.number)
        spans = list(spans_of(portion, self.generation.chunk_rows, len(rows), len(rows)))
        if 2 * sum(len(span) for span, _ in spans) > len(rows):
            return False
        for span, run in spans:
            stored = self._fetch(rows[span.start : span.stop])
            place(stored, portion.offsets[run] - span.start, portion.values[run])
        return True

    @abstractmethod
    def _fetch(self, rows: range) -> Stored:
        """Checked. They lie within one block."""


def in_parallel(work: Callable[[T], object], items: Sequence[T]) -> None:
    if len(items) < 2:
        list(map(work, items))
        return
    pool = ThreadPoolExecutor(AT_ONCE)
    try:
        list(pool.map(work, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
