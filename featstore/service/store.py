"""The store as the service reads it: confined to its folder, and with its records listed."""

import json
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import anyio
from fastapi import HTTPException

from featstore.errors import REPAIR, DamageError, StoreError
from featstore.fingerprints import bytes_fingerprint, fingerprint, is_id
from featstore.remote.bucket import BucketLayout
from featstore.rows import Indices
from featstore.storage.chunks import Stored
from featstore.storage.entry import OpenEntry
from featstore.storage.layout import Layout
from featstore.storage.names import NAME_FILES, PLAN, entry_name_at
from featstore.storage.parts import Parts
from featstore.storage.paths import StorePath, key_in
from featstore.storage.records import FORMAT_VERSION, EntryName, Record
from featstore.storage.results import RECORD, all_results, result_records
from featstore.storage.tables import Table

_READS_AT_ONCE = 4
"""More would only wait for each other, each with its own buffers."""

T = TypeVar("T")
Listing = tuple[bytes, str]
"""Its body and its ETag."""


class OutsideError(StoreError):
    """A link in the store leads to something that is not served."""


@dataclass(frozen=True)
class ConfinedLayout(Layout):
    """Never reads through a link that leads out of the store."""

    @property
    def service(self) -> str:
        """Addresses in answers are relative, since only the client knows how it got here."""
        return ""

    def inside(self, path: StorePath) -> StorePath:
        if not self.encloses(path):
            raise OutsideError(
                f"{path} is reached by a link that leads out of the store, and is not served. "
                "Move the data into the store, or mount its disk there."
            )
        return path

    def record(self, path: StorePath, advice: str = REPAIR) -> Record | None:
        return super().record(self.inside(path), advice)

    def result_file(self, path: StorePath, checksum: int) -> bytes:
        return super().result_file(self.inside(path), checksum)

    def table(self, folder: StorePath, name: str) -> Table:
        table = super().table(folder, name)
        self.inside(table.path)
        self.inside(table.record_path)
        return table

    def parts(self, name: EntryName, layer: int) -> Parts:
        return _ConfinedParts(self, super().parts(name, layer))


@dataclass(frozen=True)
class _ConfinedBucket(ConfinedLayout, BucketLayout):
    pass


class _ConfinedParts(Parts):
    def __init__(self, layout: ConfinedLayout, parts: Parts) -> None:
        super().__init__(parts.folder, parts.generation)
        self._layout = layout

    def fill(self, rows: Indices, values: Stored) -> None:
        first, last = rows[[0, -1]] // self.generation.part_rows
        for part in range(first, last + 1):
            self._layout.inside(self.record_path(part))
            self._layout.inside(self.backend.part_path(part))
        super().fill(rows, values)


class ServedStore:
    def __init__(self, layout: Layout) -> None:
        confined = _ConfinedBucket if isinstance(layout, BucketLayout) else ConfinedLayout
        self.layout = confined(layout.root, layout.own_results)
        self.reads = anyio.CapacityLimiter(_READS_AT_ONCE)
        self._names, self._results = _by_state(self._list_names), _by_state(self._list_results)

    def public(self, error: Exception) -> str:
        """Its message, without saying where the store lies."""
        text = str(error)
        for folder in filter(None, (self.layout.root, self.layout.own_results)):
            text = text.replace(str(folder), "<store>")
        return text

    def find(self, key: str) -> EntryName | None:
        return entry_name_at(self.layout, self.layout.entry_names / f"{key}.json")

    def name(self, key: str) -> EntryName:
        if (name := self.find(key)) is None:
            raise HTTPException(404, "There is no such entry. The catalogue lists them.")
        return name

    def entry(self, key: str) -> OpenEntry:
        return OpenEntry(self.layout, self.name(key))

    def names(self) -> Listing:
        """With the plans. A build publishes in several steps, so the files must hold still."""
        self.layout.require()
        paths = _name_files(self.layout)
        for _ in range(5):
            listing = self._names(state := _state(paths), *paths)
            if _state(paths := _name_files(self.layout)) == state:
                break
        return listing

    def results(self) -> Listing:
        return self._results(state_of(self.layout))

    def _list_names(self, *paths: StorePath) -> Listing:
        records: dict[str, Record | None] = {}
        for path in paths:
            key = key_in(path, self.layout.root)
            try:
                if (record := self.layout.record(path)) is not None:
                    records[key] = record
            except StoreError:
                records[key] = None
        return _listing(records)

    def _list_results(self) -> Listing:
        damage = list[DamageError]()
        found = all_results(self.layout, damage.append)
        lost = dict.fromkeys(Path(str(error.path)).parent for error in damage)
        return _listing({f"results/{f.name}/{RECORD}": r for f, r in (lost | found).items()})


def state_of(layout: Layout) -> str:
    """Changes with any name or result."""
    return _state([*_name_files(layout), *result_records(layout)])


def _name_files(layout: Layout) -> list[StorePath]:
    plans = layout.find(layout.root / "features", f"*/{PLAN}")
    return [
        *layout.find(layout.entry_names, NAME_FILES),
        *layout.find(layout.corpus_names, NAME_FILES),
        *(path for path in plans if is_id(path.parent.name)),
    ]


def _by_state(make: Callable[..., T]) -> Callable[..., T]:
    """`make` with a state as its first argument. It runs for a new one, and one call at a time."""
    lock, cached = threading.Lock(), lru_cache(1)(lambda _state, *given: make(*given))

    def get(state: str, *given: object) -> T:
        with lock:
            return cached(state, *given)

    return get


def _listing(records: dict[str, Record | None]) -> Listing:
    # Not sorted: the order of keys is that of columns.
    body = json.dumps({"version": FORMAT_VERSION, "records": records}).encode()
    return body, bytes_fingerprint(body)


def _state(paths: Iterable[StorePath]) -> str:
    versions: list[object] = []
    for path in paths:
        if not isinstance(path, Path):
            versions.append([str(path), path.etag])
            continue
        with suppress(FileNotFoundError, NotADirectoryError):
            status = path.stat()
            versions.append([str(path), status.st_ino, status.st_size, status.st_ctime_ns])
    return fingerprint(versions)
