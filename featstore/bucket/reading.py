"""A bucket's layers and tables, read through the cache."""

import pyarrow.parquet as pq

from featstore.bucket.paths import BucketPath
from featstore.remote.blocks import CachedLayer
from featstore.remote.files import CachedTable
from featstore.storage.backends import Stored
from featstore.storage.names import EntryName, Layer
from featstore.storage.parts import Parts
from featstore.storage.tables import Table


class BucketLayer(CachedLayer):
    def __init__(
        self, store: str, name: EntryName, number: int, layer: Layer, parts: Parts
    ) -> None:
        super().__init__(store, name, number, layer)
        self._parts = parts

    def _fetch(self, rows: range) -> Stored:
        return self._parts.stored(rows)


class BucketTable(Table):
    """Checks are made of the object itself. Its values come from a copy in the cache."""

    def __init__(self, store: str, folder: BucketPath, name: str) -> None:
        super().__init__(folder, name)
        self._store, self._folder = store, folder
        self._copy = _Copy(store, folder, name)

    def __reduce__(self) -> tuple[object, ...]:
        return BucketTable, (self._store, self._folder, self.name)

    def keep(self) -> None:
        self._copy.keep()

    def _open(self) -> pq.ParquetFile:
        return self._copy._open()


class _Copy(CachedTable):
    def __init__(self, store: str, folder: BucketPath, name: str) -> None:
        super().__init__(store, folder.name, name)
        self._original = Table(folder, name)

    def _fetch(self, optional: bool) -> bytes:
        return self._original.content()
