"""A layer behind a service."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from urllib3 import BaseHTTPResponse

from featstore.errors import StoreError, UnreachableError
from featstore.remote import routes
from featstore.remote.blocks import CachedLayer
from featstore.remote.connection import GoneError, checked_body, fetch
from featstore.remote.files import NOT_CACHED, RemoteTable
from featstore.remote.retrying import RetryError
from featstore.rows import Indices
from featstore.storage.backends import Stored
from featstore.storage.names import EntryName, Layer


class RemoteLayer(CachedLayer):
    def __init__(
        self,
        service: str,
        name: EntryName,
        number: int,
        layer: Layer,
        tables: Sequence[RemoteTable],
    ) -> None:
        """`tables` are fetched with the first read, so that the layer can be probed offline."""
        super().__init__(service, name, number, layer)
        self._route, self._tables = routes.layer(name, number, layer), tables

    def fill(self, rows: Indices, values: Stored) -> None:
        super().fill(rows, values)
        tables, self._tables = self._tables, ()
        with suppress(OSError):  # They are fetched, or missed, when they are needed.
            for table in tables:
                table.prefetch()

    def _fetch(self, rows: range) -> Stored:
        generation = self.generation
        size = len(rows) * generation.row_bytes

        def receive(response: BaseHTTPResponse) -> bytes:
            tag = routes.rows_tag(routes.layer_version(self._layer), rows)
            if not routes.is_etag(response.headers.get("ETag", ""), tag):
                raise RetryError("it sent other rows than were asked for")
            if len(body := checked_body(response, size)) != size:
                raise RetryError("its answer is too short")
            return body

        route = f"{self._route}/rows?start={rows.start}&stop={rows.stop}"
        try:
            body = fetch(self._store, route, receive)
        except UnreachableError as error:
            raise UnreachableError(f"{error} {self._title} {NOT_CACHED}") from None
        except GoneError:
            raise StoreError(
                f"{self._title} was removed or replaced at {self._store} after it was opened. "
                "Open it from the store again."
            ) from None
        return np.frombuffer(body, generation.stored_dtype).reshape(len(rows), generation.width)
