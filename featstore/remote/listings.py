"""A service's small records, each kind as one listing, of which the cache keeps the latest."""

import json
import logging
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from urllib3 import BaseHTTPResponse

from featstore.errors import StoreError, UnreachableError
from featstore.remote import routes
from featstore.remote.cache import Cache
from featstore.remote.connection import GoneError, checked_body, fetch
from featstore.remote.retrying import RetryError, is_down
from featstore.remote.vetting import is_sound
from featstore.storage.records import FORMAT_VERSION, Record, read_record, stamped

log = logging.getLogger(__name__)

_MOST_BYTES = 512 << 20

Records = dict[str, Record | None]
"""By their path in the store. None stands for a damaged one."""


class Listing:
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
            said = json.loads(checked_body(response, _MOST_BYTES), parse_constant=int)
            version, records = int(said["version"]), dict(said["records"])
        except (ValueError, KeyError, TypeError, RecursionError, OverflowError):
            raise RetryError("its listing cannot be read") from None
        if version > FORMAT_VERSION:
            raise StoreError(f"{self._service} has format version {version}. Upgrade featstore.")
        vetted = {path: each if is_sound(path, each) else None for path, each in records.items()}
        etag = response.headers.get("ETag", "")
        return {"service": self._service, "etag": etag * etag.isprintable(), "records": vetted}

    def _not_a_service(self) -> StoreError:
        return StoreError(f"{self._service} is not featstore serve. Check the address and port.")


@cache
def listing(cache: Cache, service: str, route: str) -> Listing:
    return Listing(cache, service, route)


def listing_path(folder: Path, route: str) -> Path:
    return folder / f"{route.rpartition('/')[2]}.json"


def saved_listing(path: Path) -> Record | None:
    with suppress(OSError):
        return read_record(path)
    return None
