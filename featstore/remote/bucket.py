"""A store under a prefix of a bucket. Its keys are the paths that it would have in a folder."""

import os
import re
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import cache

import pyarrow.parquet as pq

from featstore.errors import REPAIR, DamageError, SettingError
from featstore.remote import ENDPOINT_VARIABLES, routes
from featstore.remote.blocks import CachedLayer
from featstore.remote.cache import Cache, CachedTable, listing_path, saved_listing
from featstore.remote.leases import Lease
from featstore.remote.s3 import S3Bucket
from featstore.storage.layout import Layout
from featstore.storage.names import NAME_FILES
from featstore.storage.paths import BucketPath, StorePath, in_bulk, key_in, lies_in
from featstore.storage.records import EntryName, Record, parse_record, read_record, stamped
from featstore.storage.results import RESULT_FILES
from featstore.storage.tables import Table

_ENOUGH_TO_TELL = 100


def bucket_path(address: str, endpoint: str | None) -> BucketPath:
    """The endpoint is fixed here, so that a Dask worker asks the same server.

    A refused address is not repeated: it may hold a secret.
    """
    name, *parts = [part for part in address.partition(":")[2].strip().split("/") if part] or [""]
    if not re.fullmatch(r"[\w.-]+", name) or "?" in address or {".", ".."} & set(parts):
        raise SettingError(
            "Write a bucket's address as s3://bucket/prefix, without keys, a host or a query. Keys "
            "go in the usual AWS settings, and a server other than AWS in --endpoint."
        )
    endpoint = endpoint or next(filter(None, map(os.environ.get, ENDPOINT_VARIABLES)), None)
    if endpoint and not re.fullmatch(r"https?://[^@?#\s/][^@?#\s]*", endpoint):
        raise SettingError("Write an endpoint as https://host:port, without keys or a query.")
    return BucketPath(S3Bucket(name, (endpoint or "").rstrip("/")), tuple(parts))


@dataclass(frozen=True)
class BucketLayout(Layout):
    root: BucketPath

    def usual_format(self, asked: str | None) -> str:
        if asked not in (None, "zarr"):
            raise SettingError(f"A bucket holds Zarr, and no {asked}. Leave --format out.")
        return "zarr"

    def exists(self) -> bool:
        return read_record(self.marker) is not None or super().exists()

    def _top_names(self) -> set[str]:
        depth = len(self.root.parts)
        return {path.parts[depth] for path in self.root.below(most=_ENOUGH_TO_TELL)}

    def find(self, folder: StorePath, pattern: str) -> list[StorePath]:
        if not isinstance(folder, BucketPath):
            return super().find(folder, pattern)
        found = folder.glob(pattern)
        if pattern.endswith(".json"):
            all_of = folder if pattern in (NAME_FILES, RESULT_FILES) else None
            self._known(folder).fetch_new(found, all_of=all_of)
        return [*found]

    def record(self, path: StorePath, advice: str = REPAIR) -> Record | None:
        known = self._known(path).as_listed(path) if isinstance(path, BucketPath) else None
        return known or super().record(path, advice)

    def table(self, folder: StorePath, name: str) -> Table:
        assert isinstance(folder, BucketPath)
        return BucketTable(str(self), folder, name)

    def reader(self, name: EntryName, layer: int, tables: Callable[[], list[Table]]) -> CachedLayer:
        # So that featstore cache can say whose blocks these are.
        self.find(self.entry_names, f"{name.key}.json")
        title, parts = f"Layer {layer} of {name}", self.parts(name, layer)
        return CachedLayer(str(self), title, name.layers[layer], parts.stored)

    def delete(self, path: StorePath) -> None:
        if isinstance(path, BucketPath):
            in_bulk(path, BucketPath.unlink, [*path.below(), path])
        else:
            super().delete(path)

    def _acquire(self, key: str, *, blocking: bool) -> Callable[[], None] | None:
        lease = Lease(self.root / "locks" / f"{key}.lock")
        return lease.release if lease.acquire(blocking=blocking) else None

    def _known(self, path: BucketPath) -> "KnownRecords":
        route = routes.RESULTS if lies_in(path, self.results) else routes.NAMES
        return known_records(Cache.here(), self.root, route)


class KnownRecords:
    """Small records, cached by ETag, so that a listing fetches only what is new.

    They are saved as a service's listing is, which is how `featstore cache` knows the layers.
    """

    def __init__(self, cache: Cache, root: BucketPath, route: str) -> None:
        self._cache, self._root, self._lock = cache, root, threading.Lock()
        self._path = listing_path(cache.of(str(root)), route)
        saved = saved_listing(self._path) or {}
        self._records: dict[str, Record] = saved.get("records", {})
        self._etags: dict[str, str] = saved.get("etags", {})

    def as_listed(self, path: BucketPath) -> Record | None:
        with self._lock:
            is_known = path.etag and self._etags.get(self._key(path)) == path.etag
            return deepcopy(self._records[self._key(path)]) if is_known else None

    def fetch_new(self, paths: Sequence[BucketPath], *, all_of: BucketPath | None = None) -> None:
        """With `all_of`, that folder's other records are forgotten."""
        new = [p for p in paths if not p.etag or self._etags.get(self._key(p)) != p.etag]
        fetched = in_bulk(self._root, lambda path: path.bucket.get(path.key), new)
        with self._lock:
            before = dict(self._etags)
            for path, found in zip(new, fetched, strict=True):
                self._forget(key := self._key(path))
                with suppress(DamageError):  # Whoever reads it will be told.
                    if found:
                        self._records[key] = parse_record(found.data, path)
                        self._etags[key] = found.etag
            if all_of:
                folder = f"{self._key(all_of)}/"
                for key in before.keys() - set(map(self._key, paths)):
                    if key.startswith(folder):
                        self._forget(key)
            if self._etags != before:
                saved = {"service": str(self._root), "records": self._records, "etags": self._etags}
                with self._cache.claim(self._path) as keep:
                    keep(stamped(saved))

    def _forget(self, key: str) -> None:
        self._records.pop(key, None)
        self._etags.pop(key, None)

    def _key(self, path: BucketPath) -> str:
        return key_in(path, self._root)


known_records = cache(KnownRecords)


class BucketTable(Table):
    """Checks are made of the object itself. Its values come from a copy in the cache."""

    def __init__(self, store: str, folder: BucketPath, name: str) -> None:
        super().__init__(folder, name)
        self._store, self._folder = store, folder
        original = Table(folder, name)
        self._copy = CachedTable(store, folder.name, name, lambda _: original.content())

    def __reduce__(self) -> tuple[object, ...]:
        return BucketTable, (self._store, self._folder, self.name)

    def keep(self) -> None:
        self._copy.keep()

    def _open(self) -> pq.ParquetFile:
        return self._copy._open()
