"""A layer behind a service or in a bucket, read in blocks that are kept in the cache.

A block is an HDF5 file with a contiguous dataset, and checksums after its end. h5py opens it.
featstore goes straight to the bytes, which needs no copy and no global lock, and never parses a
damaged header.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import h5py
import numpy as np

from featstore.errors import StoreError
from featstore.remote.cache import BLOCKS, Cache, CachedTable, note_use, warn_once
from featstore.remote.http import AT_ONCE
from featstore.rows import Indices, as_indices, part_numbers, rows_of_part, rows_within
from featstore.storage.chunks import (
    ARRAY,
    LayerReader,
    Portion,
    Stored,
    chunk_checksums,
    copy_rows,
    fill_checked,
    portions_of,
    spans_of,
)
from featstore.storage.hdf5 import file_image
from featstore.storage.paths import in_parallel
from featstore.storage.records import Generation, Layer, crc32c
from featstore.wording import size_text

BLOCK_BYTES = 8 << 20

_NUMBER = np.dtype("<u4")


def blocks_folder(cache: Cache, store: str, layer: Layer) -> Path:
    return cache.of(store) / BLOCKS / layer.version


def block_rows(generation: Generation) -> int:
    rows = min(rows_within(BLOCK_BYTES, generation.row_bytes), generation.part_rows)
    return max(rows, generation.chunk_rows)


class CachedLayer(LayerReader):
    def __init__(
        self,
        store: str,
        title: str,
        layer: Layer,
        fetch: Callable[[range], Stored],
        tables: Sequence[CachedTable] = (),
    ) -> None:
        """`fetch` gives checked rows that lie within one block, and must pickle.

        `tables` are fetched with the first read, so that the layer can be probed offline.
        """
        self.generation, self._block_rows = layer.generation, block_rows(layer.generation)
        self._store, self._title, self._layer = store, title, layer
        self._fetch, self._tables = fetch, tables

    @property
    def identity(self) -> str:
        return f"{self._store}/{self._layer.version}"

    @property
    def size(self) -> int:
        return self.generation.rows * self.generation.row_bytes

    @property
    def blocks(self) -> range:
        return part_numbers(self.generation.rows, self._block_rows)

    def stored(self, rows: range) -> Stored:
        values = np.empty((len(rows), self.generation.width), self.generation.stored_dtype)

        def get(portion: Portion) -> None:
            copy_rows(self._fetch(self._rows_of(portion.number)), portion.offsets, portion.values)

        in_parallel(get, portions_of(as_indices(rows), values, self._block_rows), AT_ONCE)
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

        in_parallel(get, missing, AT_ONCE)
        tables, self._tables = self._tables, ()
        with suppress(OSError):  # They are fetched, or missed, when they are needed.
            for table in tables:
                table.prefetch()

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
        return _read_block(self.block_path(cache, portion.number), portion, self.generation, length)

    def _from_store(self, cache: Cache, portion: Portion) -> bool:
        """Unless another has just fetched it. True if the block is now in the cache."""
        with cache.claim(path := self.block_path(cache, portion.number)) as keep:
            if self._from_cache(cache, portion):
                return True
            stored, step = self._fetch(self._rows_of(portion.number)), self.generation.chunk_rows
            is_kept = stored.nbytes < cache.limit and keep(*_block_file(path, stored, step))
        copy_rows(stored, portion.offsets, portion.values)
        return is_kept

    def _skim(self, portion: Portion) -> bool:
        """Fetches just its chunks, and keeps nothing, if they are a small part of the block."""
        rows = self._rows_of(portion.number)
        spans = list(spans_of(portion, self.generation.chunk_rows, len(rows), len(rows)))
        if 2 * sum(len(span) for span, _ in spans) > len(rows):
            return False
        for span, run in spans:
            stored = self._fetch(rows[span.start : span.stop])
            copy_rows(stored, portion.offsets[run] - span.start, portion.values[run])
        return True


def _block_file(path: Path, stored: Stored, chunk_rows: int) -> list[bytes | memoryview]:
    """Its content, in fragments."""
    head, tail = _frame(stored.shape, stored.dtype)
    checksums = np.array(chunk_checksums(stored, chunk_rows), _NUMBER) ^ _mask(path)
    return [head, stored.data, tail, np.append(checksums, len(head)).astype(_NUMBER).tobytes()]


def _read_block(path: Path, portion: Portion, generation: Generation, length: int) -> bool:
    """False if the file is missing or damaged."""
    try:
        with path.open("rb") as file:
            file.seek(-_NUMBER.itemsize * (-(-length // generation.chunk_rows) + 1), 2)
            numbers = np.frombuffer(file.read(), _NUMBER)

            def read_rows(start: int, values: Stored) -> None:
                file.seek(int(numbers[-1]) + start * generation.row_bytes)
                file.readinto(values.data)

            fill_checked(
                portion, read_rows, generation, length, (numbers[:-1] ^ _mask(path)).tolist()
            )
    except (OSError, ValueError):
        return False
    note_use(path)
    return True


def _mask(path: Path) -> np.uint32:
    """Ties checksums to the layer's version and the block's number, so a moved file fails."""
    return np.uint32(crc32c(f"{path.parent.name}/{path.name}".encode()))


@lru_cache(maxsize=64)
def _frame(shape: tuple[int, ...], dtype: np.dtype[np.floating]) -> tuple[bytes, bytes]:
    """What HDF5 puts before and after the values."""
    zeros, offsets = np.zeros(shape, dtype), list[int]()

    def fill(file: h5py.File) -> None:
        offsets.append(file.create_dataset(ARRAY, data=zeros).id.get_offset())

    image = file_image(fill)
    return image[: offsets[0]], image[offsets[0] + zeros.nbytes :]
