"""A service's tables and result files, fetched whole when they are first needed."""

from contextlib import suppress
from pathlib import Path

import pyarrow.parquet as pq
from urllib3 import BaseHTTPResponse

from featstore.errors import StoreError, UnreachableError
from featstore.remote import routes
from featstore.remote.cache import FILES, Cache, note_use
from featstore.remote.connection import GoneError, RetryError, checked_body, fetch
from featstore.storage.records import crc32c, stamped
from featstore.storage.tables import Table

NOT_CACHED = "is not wholly in the cache. Check the address, and that featstore serve is running."

_MOST_BYTES = 16 << 30
_TRIES = 3
"""Another process may evict a file between its arrival and its opening."""


class RemoteTable(Table):
    def __init__(self, service: str, owner: str, name: str) -> None:
        self._cache, self._service, self._owner = Cache.here(), service, owner
        super().__init__(self._cache.of(service) / FILES / owner, name)
        self._is_noted = False

    def __reduce__(self) -> tuple[object, ...]:
        return RemoteTable, (self._service, self._owner, self.name)

    def verify(self) -> None:
        if self._is_cached():
            return
        with self._cache.claim(self.path):
            if self._is_cached():
                return
            try:
                route = routes.table(self._owner, self.name)
                checksum = _download(self._cache, self._service, route, self.path)
            except GoneError:
                raise StoreError(
                    f"The table {self.name} was removed or replaced at {self._service}. Open the "
                    "entry from the store again."
                ) from None
            with suppress(FileNotFoundError):
                self.record_path.write_bytes(stamped({"table": self.name, "crc32c": checksum}))

    def _is_cached(self) -> bool:
        try:
            super().verify()
        except (StoreError, FileNotFoundError):
            return False
        # Only once: a new time makes the next use check the whole file again.
        if not self._is_noted:
            note_use(self.path)
            note_use(self.record_path)
            self._is_noted = True
        return True

    def _open(self) -> pq.ParquetFile:
        for _ in range(_TRIES - 1):
            with suppress(FileNotFoundError):
                return super()._open()
        return super()._open()


def result_file(service: str, result_id: str, name: str, checksum: int) -> bytes:
    """Empty if the service no longer has it."""
    cache = Cache.here()
    path = cache.of(service) / FILES / result_id / name
    for _ in range(_TRIES):
        with suppress(FileNotFoundError):
            if crc32c(data := path.read_bytes()) == checksum:
                note_use(path)
                return data
        try:
            with cache.claim(path):
                _download(cache, service, f"{routes.RESULTS}/{result_id}/{name}", path)
        except GoneError:
            break
    return b""


def _download(cache: Cache, service: str, route: str, path: Path) -> int:
    """Returns its checksum."""

    def receive(response: BaseHTTPResponse) -> int:
        checksum = response.headers.get(routes.CHECKSUM, "")
        # A checksum alone would pass another file that a proxy mixed up with this one.
        if not routes.is_etag(response.headers.get("ETag", ""), routes.file_tag(path, checksum)):
            raise RetryError("it sent another file than was asked for")
        if (size := response.length_remaining or 0) > _MOST_BYTES:
            raise RetryError("its answer is too long")
        with cache.writing(path, size) as file:
            file.writelines(checked_body(response, size or _MOST_BYTES))
        return int(checksum, 16)

    try:
        return fetch(service, route, receive)
    except UnreachableError as error:
        raise UnreachableError(f"{error} The file {path.name} {NOT_CACHED}") from None
