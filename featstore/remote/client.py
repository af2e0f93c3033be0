"""The service's client: a store that is read over HTTP, and from the cache when it is down."""

import json
import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path
from typing import NoReturn

import numpy as np
from urllib3 import BaseHTTPResponse

from featstore.errors import REPAIR, DamageError, StoreError, UnreachableError
from featstore.remote import routes
from featstore.remote.blocks import CachedLayer
from featstore.remote.cache import (
    FILES,
    Cache,
    CachedTable,
    listing_path,
    note_use,
    saved_listing,
    warn_once,
)
from featstore.remote.http import GoneError, checked_body, fetch, service_address
from featstore.remote.retrying import RetryError, is_down
from featstore.storage.chunks import Stored
from featstore.storage.layout import Layout
from featstore.storage.paths import StorePath, key_in, lies_in
from featstore.storage.records import (
    FORMAT_VERSION,
    EntryName,
    Layer,
    Record,
    crc32c,
    stamped,
)
from featstore.storage.results import PREDICTIONS, RECORD
from featstore.storage.tables import Table

log = logging.getLogger(__name__)

_NOWHERE = Path(os.devnull) / "store"
"""Paths below it are only keys. No file can be read or made there."""
_SMALL_CORPUS = 2_000_000
_MOST_FILE_BYTES = 4 << 30
_MOST_LISTING_BYTES = 512 << 20
_NOT_CACHED = "is not wholly in the cache. Check the address, and that featstore serve is running."

Records = dict[str, Record | None]
"""By their path in the store. None stands for a damaged one."""


@dataclass(frozen=True)
class ServiceLayout(Layout):
    address: str = ""

    @classmethod
    def of(cls, address: str, own_results: Path | None) -> "ServiceLayout":
        return cls(_NOWHERE, own_results or Cache.here().results, service_address(address))

    def __str__(self) -> str:
        return self.address

    @property
    def service(self) -> str:
        return self.address

    def local(self) -> NoReturn:
        raise StoreError(
            f"{self} is a service, which can only be read. Run this on the machine that has the "
            "store, with its folder as --store."
        )

    def exists(self) -> bool:
        self.refresh()
        return True

    def refresh(self) -> None:
        self._listing(routes.NAMES).refresh()

    def find(self, folder: StorePath, pattern: str) -> list[StorePath]:
        if (key := self._key(folder)) is None:
            return super().find(folder, pattern)
        records = self._usable_results() if folder == self.results else list(self._records(key))
        depth, wanted = key.count("/") + 1, pattern.count("/") + 1
        inside = (path.split("/") for path in records if path.startswith(f"{key}/"))
        names = {"/".join(parts[depth : depth + wanted]) for parts in inside}
        return [folder / name for name in sorted(names) if fnmatchcase(name, pattern)]

    def holds(self, path: StorePath) -> bool:
        if (key := self._key(path)) is None:
            return super().holds(path)
        if path.name == RECORD:
            return key in self._records(key) or key in self._listing(routes.RESULTS).refresh()
        return f"{key}/entry.json" in self._records(key)

    def record(self, path: StorePath, advice: str = REPAIR) -> Record | None:
        if (key := self._key(path)) is None:
            return super().record(path, advice)
        if key not in (records := self._records(key)):
            return None
        if (record := records[key]) is None:
            raise DamageError.at(f"{key[:100]} of {self}", advice=f"On its machine: {advice}")
        return deepcopy(record)

    def result_file(self, path: StorePath, checksum: int) -> bytes:
        if self._key(path) is None:
            return super().result_file(path, checksum)
        kept = self._result_folder(path.parent.name) / path.name
        with suppress(OSError):
            if crc32c(data := kept.read_bytes()) == checksum:
                note_use(kept)
                return data
        route = f"{routes.RESULTS}/{path.parent.name}/{path.name}"
        with suppress(GoneError), Cache.here().claim(kept) as keep:
            keep(data := _download(self.address, route, optional=True))
            return data
        return b""

    def table(self, folder: StorePath, name: str) -> CachedTable:
        where = self.address, folder.name, name
        return CachedTable(*where, partial(_fetch_table, *where))

    def reader(self, name: EntryName, layer: int, tables: Callable[[], list[Table]]) -> CachedLayer:
        assert name.entry is not None
        wanted = []
        if name.entry.words <= _SMALL_CORPUS:
            with suppress(DamageError):  # A handle outlives its entry, as far as it is cached.
                wanted = [each for each in tables() if isinstance(each, CachedTable)]
        title, stored = f"Layer {layer} of {name}", name.layers[layer]
        rows = partial(_fetch_rows, self.address, routes.layer(name, layer), title, stored)
        return CachedLayer(self.address, title, stored, rows, wanted)

    def _result_folder(self, result_id: str) -> Path:
        return Cache.here().of(self.address) / FILES / result_id

    def _key(self, path: StorePath) -> str | None:
        """None for a path on this machine."""
        return key_in(path, self.root) if lies_in(path, self.root) else None

    def _listing(self, route: str) -> "Listing":
        return listing(Cache.here(), self.address, route)

    def _records(self, key: str) -> Records:
        route = routes.RESULTS if key.startswith("results") else routes.NAMES
        return self._listing(route).records()

    def _usable_results(self) -> list[str]:
        """Offline, only those whose predictions are here."""
        paths = list(self._listing(routes.RESULTS).refresh())
        if not is_down(self.address):
            return paths
        ids = {path: Path(path).parent.name for path in paths}
        absent = {
            path
            for path, id in ids.items()
            if not (self._result_folder(id) / PREDICTIONS).exists()
            and not (self.result_homes[0] / id).exists()
        }
        if absent:
            warn_once(
                f"Results of {self} that are not in the cache are left out ({len(absent)}). "
                "featstore cache fill fetches them while it answers."
            )
        return [path for path in paths if path not in absent]


class Listing:
    """All of a service's records of one kind, of which the cache keeps the latest."""

    def __init__(self, cache: Cache, service: str, route: str) -> None:
        self._cache, self._service, self._route = cache, service, route
        self._path = listing_path(cache.of(service), route)
        self._known: Record | None = None
        self._is_current = True

    def records(self) -> Records:
        """As of the last refresh."""
        if self._known is None:
            return self.refresh()
        return self._known["records"]  # type: ignore[no-any-return]

    def refresh(self) -> Records:
        known, was_down = self._known or saved_listing(self._path), is_down(self._service)
        try:
            known = self._fetch(known)
        except UnreachableError as error:
            if not known and self._route == routes.NAMES:
                advice = "Check the address, and that featstore serve is running."
                raise UnreachableError(f"{error} {advice}") from None
            if not known:
                if not was_down:
                    log.warning("%s Going on with the cache, and without its results.", error)
                return {}
            if not was_down or (self._route == routes.NAMES and self._is_current):
                day = time.strftime("%Y-%m-%d %H:%M", time.localtime(known["fetched"]))
                notice = "%s Going on with the cache, which lacks any change there after %s."
                log.warning(notice, error, day)
        self._known, self._is_current = known, not is_down(self._service)
        return self.records()

    def _fetch(self, known: Record | None) -> Record:
        try:
            fetched = fetch(
                *(self._service, self._route, self._receive),
                etag=known["etag"] if known else None,
                briefly=bool(known),
                optional=bool(known) or self._route == routes.RESULTS,
            )
        except GoneError:
            raise self._not_a_service() from None
        latest = {**(fetched or known or {}), "fetched": time.time()}
        if fetched or self._is_due():
            with self._cache.claim(self._path) as keep:
                keep(stamped(latest))
        return latest

    def _is_due(self) -> bool:
        """Saved again now and then, so that the notice of an outage has a recent time."""
        try:
            return time.time() - self._path.stat().st_mtime > 60
        except OSError:
            return True

    def _receive(self, response: BaseHTTPResponse) -> Record | None:
        if response.status == 304:
            return None
        if "json" not in response.headers.get("Content-Type", ""):
            raise self._not_a_service()
        try:
            said = json.loads(checked_body(response, _MOST_LISTING_BYTES), parse_constant=int)
            version, records = int(said["version"]), dict(said["records"])
        except (ValueError, KeyError, TypeError, RecursionError, OverflowError):
            raise RetryError("its listing cannot be read") from None
        if version > FORMAT_VERSION:
            raise StoreError(f"{self._service} has format version {version}. Upgrade featstore.")
        vetted = {path: r if routes.is_sound(path, r) else None for path, r in records.items()}
        etag = response.headers.get("ETag", "")
        return {"service": self._service, "etag": etag * etag.isprintable(), "records": vetted}

    def _not_a_service(self) -> StoreError:
        return StoreError(f"{self._service} is not featstore serve. Check the address and port.")


listing = cache(Listing)


def _fetch_rows(service: str, route: str, title: str, layer: Layer, rows: range) -> Stored:
    generation = layer.generation
    size = len(rows) * generation.row_bytes

    def receive(response: BaseHTTPResponse) -> bytes:
        tag = routes.rows_tag(layer.version, rows)
        if not routes.is_etag(response.headers.get("ETag", ""), tag):
            raise RetryError("it sent other rows than were asked for")
        if len(body := checked_body(response, size)) != size:
            raise RetryError("its answer is too short")
        return body

    try:
        body = fetch(service, f"{route}/rows?start={rows.start}&stop={rows.stop}", receive)
    except UnreachableError as error:
        raise UnreachableError(f"{error} {title} {_NOT_CACHED}") from None
    except GoneError:
        raise StoreError(
            f"{title} was removed or replaced at {service} after it was opened. "
            "Open it from the store again."
        ) from None
    return np.frombuffer(body, generation.stored_dtype).reshape(len(rows), generation.width)


def _fetch_table(service: str, owner: str, name: str, optional: bool) -> bytes:
    try:
        return _download(service, routes.table(owner, name), optional)
    except GoneError:
        raise StoreError(
            f"The table {name} was removed or replaced at {service}. Open the entry from the "
            "store again."
        ) from None


def _download(service: str, route: str, optional: bool) -> bytes:
    path = Path(route)

    def receive(response: BaseHTTPResponse) -> bytes:
        # A checksum alone would pass another file that a proxy mixed up with this one.
        tag = routes.file_tag(path, response.headers.get(routes.CHECKSUM, ""))
        if not routes.is_etag(response.headers.get("ETag", ""), tag):
            raise RetryError("it sent another file than was asked for")
        return checked_body(response, _MOST_FILE_BYTES)

    try:
        return fetch(service, route, receive, optional=optional)
    except UnreachableError as error:
        raise UnreachableError(f"{error} {path.parent.name}/{path.name} {_NOT_CACHED}") from None
