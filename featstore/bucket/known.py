"""A bucket's small records, cached by ETag, so that a listing fetches only what is new."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from functools import cache

from featstore.bucket.paths import BucketPath
from featstore.errors import DamageError
from featstore.remote.cache import Cache
from featstore.remote.listings import listing_path, saved_listing
from featstore.storage.places import in_bulk, key_in
from featstore.storage.records import Record, parse_record, stamped


class KnownRecords:
    """Saved as a service's listing is, which is how `featstore cache` knows the layers."""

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


@cache
def known_records(cache: Cache, root: BucketPath, route: str) -> KnownRecords:
    return KnownRecords(cache, root, route)
