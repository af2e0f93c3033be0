"""Tables, and a service's result files, fetched whole when they are first needed."""

from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from urllib3 import BaseHTTPResponse

from featstore.errors import StoreError, UnreachableError
from featstore.remote import routes
from featstore.remote.cache import FILES, Cache, note_use
from featstore.remote.connection import GoneError, checked_body, fetch
from featstore.remote.retrying import RetryError
from featstore.storage.records import crc32c, stamped
from featstore.storage.tables import Table

NOT_CACHED = "is not wholly in the cache. Check the address, and that featstore serve is running."

_MOST_BYTES = 4 << 30


class CachedTable(Table, ABC):
    path: Path
    record_path: Path

    def __init__(self, store: str, owner: str, name: str) -> None:
        self._cache, self._store, self._owner = Cache.here(), store, owner
        super().__init__(self._cache.of(store) / FILES / owner, name)
        self._is_noted = False
        self._held: bytes | None = None
        """Where the cache cannot keep it."""

    def keep(self) -> None:
        self.verify()

    def content(self) -> bytes:
        return self._held or self._fetch(optional=False)

    def size(self) -> int:
        self.verify()
        return len(self._held) if self._held else super().size()

    def prefetch(self) -> None:
        if not self.path.exists():
            self.verify(optional=True)

    def verify(self, *, optional: bool = False) -> None:
        if self._held or self._is_cached():
            return
        with self._cache.claim(self.path) as keep:
            if self._is_cached():
                return
            data = self._fetch(optional)
            with suppress(OSError):
                if keep(data):
                    self.record_path.write_bytes(stamped(self._record(crc32c(data))))
                    return
            self._held = data

    def _is_cached(self) -> bool:
        try:
            super().verify()
        except OSError:
            return False
        # Only once: a new time makes the next use check the whole file again.
        if not self._is_noted:
            note_use(self.path)
            note_use(self.record_path)
            self._is_noted = True
        return True

    def _open(self) -> pq.ParquetFile:
        self.verify()
        if not self._held:
            with suppress(FileNotFoundError):  # Another process has just evicted it.
                return pq.ParquetFile(self.path)
        return pq.ParquetFile(pa.BufferReader(self.content()))

    @abstractmethod
    def _fetch(self, optional: bool) -> bytes:
        """Checked."""


class RemoteTable(CachedTable):
    def __reduce__(self) -> tuple[object, ...]:
        return RemoteTable, (self._store, self._owner, self.name)

    def _fetch(self, optional: bool) -> bytes:
        try:
            return _download(self._store, routes.table(self._owner, self.name), self.path, optional)
        except GoneError:
            raise StoreError(
                f"The table {self.name} was removed or replaced at {self._store}. Open the "
                "entry from the store again."
            ) from None


def result_path(service: str, result_id: str) -> Path:
    return Cache.here().of(service) / FILES / result_id


def result_file(service: str, result_id: str, name: str, checksum: int) -> bytes:
    """Empty if the service no longer has it."""
    path = result_path(service, result_id) / name
    with suppress(OSError):
        if crc32c(data := path.read_bytes()) == checksum:
            note_use(path)
            return data
    with suppress(GoneError), Cache.here().claim(path) as keep:
        keep(data := _download(service, f"{routes.RESULTS}/{result_id}/{name}", path, True))
        return data
    return b""


def _download(service: str, route: str, path: Path, optional: bool) -> bytes:
    def receive(response: BaseHTTPResponse) -> bytes:
        # A checksum alone would pass another file that a proxy mixed up with this one.
        tag = routes.file_tag(path, response.headers.get(routes.CHECKSUM, ""))
        if not routes.is_etag(response.headers.get("ETag", ""), tag):
            raise RetryError("it sent another file than was asked for")
        return checked_body(response, _MOST_BYTES)

    try:
        return fetch(service, route, receive, optional=optional)
    except UnreachableError as error:
        raise UnreachableError(f"{error} {path.parent.name}/{path.name} {NOT_CACHED}") from None
