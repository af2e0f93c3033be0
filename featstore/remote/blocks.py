"""A layer behind a service, read in blocks that are kept in the cache."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import numpy as np
from urllib3 import BaseHTTPResponse

from featstore.errors import StoreError, UnreachableError
from featstore.remote import routes
from featstore.remote.block_file import block_file, read_block
from featstore.remote.cache import BLOCKS, Cache, warn_once
from featstore.remote.connection import AT_ONCE, GoneError, RetryError, checked_body, fetch
from featstore.remote.files import NOT_CACHED, RemoteTable
from featstore.rows import Indices, as_indices
from featstore.storage.backends import Stored
from featstore.storage.chunks import LayerReader, Piece, pieces_of, place, spans_of
from featstore.storage.geometry import part_numbers, rows_of_part, rows_within
from featstore.storage.names import EntryName, Layer
from featstore.wording import size_text

BLOCK_BYTES = 8 << 20

T = TypeVar("T")


class RemoteLayer(LayerReader):
    def __init__(
        self,
        service: str,
        name: EntryName,
        number: int,
        layer: Layer,
        tables: Sequence[RemoteTable],
    ) -> None:
        """`tables` are fetched with the first read, so that the layer can be probed offline."""
        self.generation = generation = layer.generation
        self._service, self._tables = service, tables
        self._title, self._version = f"Layer {number} of {name}", routes.layer_version(layer)
        self._route = routes.layer(name, number, layer)
        rows = min(rows_within(BLOCK_BYTES, generation.row_bytes), generation.part_rows)
        self._block_rows = max(rows, generation.chunk_rows)

    @property
    def identity(self) -> str:
        return f"{self._service}/{self._route}"

    @property
    def size(self) -> int:
        return self.generation.rows * self.generation.row_bytes

    @property
    def blocks(self) -> range:
        return part_numbers(self.generation.rows, self._block_rows)

    def folder(self, cache: Cache) -> Path:
        return cache.of(self._service) / BLOCKS / self._version

    def fill(self, rows: Indices, values: Stored) -> None:
        cache, pieces = Cache.here(), pieces_of(rows, values, self._block_rows)
        missing = [piece for piece in pieces if not self._from_cache(cache, piece)]
        # A probe visits blocks at random. Whole ones would be evicted before their next visit.
        skims = self.size > cache.limit and len(pieces) > 2 and missing
        if skims:
            warn_once(
                f"{self._title} ({size_text(self.size)}) is larger than the cache, so it is "
                "fetched again for each pass. Raise $FEATSTORE_CACHE_SIZE."
            )

        def get(piece: Piece) -> None:
            if not (skims and self._skim(piece)):
                self._from_service(cache, piece)

        in_parallel(get, missing)
        tables, self._tables = self._tables, ()
        with suppress(OSError):  # They are fetched, or missed, when they are needed.
            for table in tables:
                table.prefetch()

    def keep(self, block: int) -> int:
        """Makes sure that a block is cached and intact, and returns its size."""
        cache, generation, length = Cache.here(), self.generation, len(self._rows_of(block))
        values = np.empty((length, generation.width), generation.stored_dtype)
        piece = Piece(block, as_indices(range(length)), values)
        if not self._from_service(cache, piece):
            raise StoreError(f"{self._title} cannot be kept in {cache.root}. Make room there.")
        return values.nbytes

    def _rows_of(self, block: int) -> range:
        return rows_of_part(block, self.generation.rows, self._block_rows)

    def block_path(self, cache: Cache, block: int) -> Path:
        return self.folder(cache) / f"{block * self._block_rows}-{self._block_rows}.h5"

    def _from_cache(self, cache: Cache, piece: Piece) -> bool:
        length = len(self._rows_of(piece.number))
        return read_block(self.block_path(cache, piece.number), piece, self.generation, length)

    def _from_service(self, cache: Cache, piece: Piece) -> bool:
        """Unless another has just fetched it. True if the block is now in the cache."""
        with cache.claim(path := self.block_path(cache, piece.number)) as keep:
            if self._from_cache(cache, piece):
                return True
            stored, step = self._fetch(self._rows_of(piece.number)), self.generation.chunk_rows
            is_kept = stored.nbytes < cache.limit and keep(*block_file(path, stored, step))
        place(stored, piece.offsets, piece.values)
        return is_kept

    def _skim(self, piece: Piece) -> bool:
        """Fetches just its chunks, and keeps nothing, if they are a small part of the block."""
        rows = self._rows_of(piece.number)
        spans = list(spans_of(piece, self.generation.chunk_rows, len(rows), len(rows)))
        if 2 * sum(len(span) for span, _ in spans) > len(rows):
            return False
        for span, run in spans:
            stored = self._fetch(rows[span.start : span.stop])
            place(stored, piece.offsets[run] - span.start, piece.values[run])
        return True

    def _fetch(self, rows: range) -> Stored:
        generation = self.generation
        size = len(rows) * generation.row_bytes

        def receive(response: BaseHTTPResponse) -> bytes:
            tag = routes.rows_tag(self._version, rows)
            if not routes.is_etag(response.headers.get("ETag", ""), tag):
                raise RetryError("it sent other rows than were asked for")
            if len(body := checked_body(response, size)) != size:
                raise RetryError("its answer is too short")
            return body

        route = f"{self._route}/rows?start={rows.start}&stop={rows.stop}"
        try:
            body = fetch(self._service, route, receive)
        except UnreachableError as error:
            raise UnreachableError(f"{error} {self._title} {NOT_CACHED}") from None
        except GoneError:
            raise StoreError(
                f"{self._title} was removed or replaced at {self._service} after it was opened. "
                "Open it from the store again."
            ) from None
        return np.frombuffer(body, generation.stored_dtype).reshape(len(rows), generation.width)


def in_parallel(work: Callable[[T], object], items: Sequence[T]) -> None:
    if len(items) < 2:
        list(map(work, items))
        return
    pool = ThreadPoolExecutor(AT_ONCE)
    try:
        list(pool.map(work, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
