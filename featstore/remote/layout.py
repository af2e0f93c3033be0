"""A store behind a service, as its readers see it."""

import os
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from featstore.errors import REPAIR, DamageError, StoreError
from featstore.remote import routes
from featstore.remote.cache import Cache, warn_once
from featstore.remote.files import RemoteTable, result_file, result_path
from featstore.remote.hosts import service_address
from featstore.remote.listings import Listing, Records, listing
from featstore.remote.retrying import is_down
from featstore.remote.served_layer import RemoteLayer
from featstore.storage.layout import Layout
from featstore.storage.places import StorePath, key_in, lies_in
from featstore.storage.records import Record
from featstore.storage.results import FILES, RECORD

if TYPE_CHECKING:
    from featstore.reading.entry import OpenEntry

_NOWHERE = Path(os.devnull) / "store"
"""Paths below it are only keys. No file can be read or made there."""
_SMALL_CORPUS = 2_000_000


@dataclass(frozen=True)
class RemoteLayout(Layout):
    address: str = ""

    @classmethod
    def of(cls, address: str, own_results: Path | None) -> "RemoteLayout":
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
            return key in self._results() or key in self._results(fresh=True)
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
        return result_file(self.address, path.parent.name, path.name, checksum)

    def table(self, folder: StorePath, name: str) -> RemoteTable:
        return RemoteTable(self.address, folder.name, name)

    def reader(self, entry: "OpenEntry", layer: int) -> RemoteLayer:
        tables = []
        if entry.corpus.record.words <= _SMALL_CORPUS:
            with suppress(DamageError):  # A handle outlives its entry, as far as it is cached.
                tables = [each for each in entry.tables() if isinstance(each, RemoteTable)]
        return RemoteLayer(self.address, entry.name, layer, entry.layers[layer], tables)

    def _key(self, path: StorePath) -> str | None:
        """None for a path on this machine."""
        return key_in(path, self.root) if lies_in(path, self.root) else None

    def _listing(self, route: str) -> Listing:
        return listing(Cache.here(), self.address, route)

    def _records(self, key: str) -> Records:
        return (
            self._results() if key.startswith("results") else self._listing(routes.NAMES).records()
        )

    def _results(self, *, fresh: bool = False) -> Records:
        results = self._listing(routes.RESULTS)
        return results.refresh() if fresh else results.records()

    def _usable_results(self) -> list[str]:
        """Offline, only those whose predictions are here."""
        paths = list(self._results(fresh=True))
        if not is_down(self.address):
            return paths
        ids = {path: Path(path).parent.name for path in paths}
        absent = {
            path
            for path, id in ids.items()
            if not (result_path(self.address, id) / FILES[0]).exists()
            and not (self.result_homes[0] / id).exists()
        }
        if absent:
            warn_once(
                f"Results of {self} that are not in the cache are left out ({len(absent)}). "
                "featstore cache fill fetches them while it answers."
            )
        return [path for path in paths if path not in absent]
