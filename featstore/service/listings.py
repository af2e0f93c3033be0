"""The store's small records as two listings, each made anew only when a file of it has changed."""

import json
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from featstore.errors import DamageError, StoreError
from featstore.fingerprints import bytes_fingerprint, fingerprint, is_id
from featstore.storage.layout import Layout
from featstore.storage.names import NAME_FILES
from featstore.storage.places import StorePath, key_in
from featstore.storage.plans import PLAN
from featstore.storage.records import FORMAT_VERSION, Record
from featstore.storage.results import RECORD, all_results, result_records

T = TypeVar("T")


class Listing(NamedTuple):
    body: bytes
    tag: str


class Latest(Generic[T]):
    """What was made for the last state that was asked about."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._made: tuple[str, T] | None = None

    def get(self, state: str, make: Callable[[], T]) -> T:
        with self._lock:
            if self._made is None or self._made[0] != state:
                self._made = state, make()
            return self._made[1]


class Listings:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._names, self._results = Latest[Listing](), Latest[Listing]()

    def names(self) -> Listing:
        """With the plans. A build publishes in several steps, so the files must hold still."""
        self._layout.require()
        paths = self._name_files()
        for _ in range(5):
            state = _state(paths)
            listing = self._names.get(state, lambda: _listing(self._read(paths)))
            if _state(paths := self._name_files()) == state:
                break
        return listing

    def results(self) -> Listing:
        def read() -> Listing:
            damage = list[DamageError]()
            found = all_results(self._layout, damage.append)
            lost = dict.fromkeys(Path(str(error.path)).parent for error in damage)
            return _listing({f"results/{f.name}/{RECORD}": r for f, r in (lost | found).items()})

        return self._results.get(self.state(), read)

    def state(self) -> str:
        """Changes with any name or result."""
        return _state([*self._name_files(), *result_records(self._layout)])

    def _name_files(self) -> list[StorePath]:
        layout = self._layout
        plans = layout.find(layout.root / "features", f"*/{PLAN}")
        return [
            *layout.find(layout.entry_names, NAME_FILES),
            *layout.find(layout.corpus_names, NAME_FILES),
            *(path for path in plans if is_id(path.parent.name)),
        ]

    def _read(self, paths: Iterable[StorePath]) -> dict[str, Record | None]:
        records: dict[str, Record | None] = {}
        for path in paths:
            key = key_in(path, self._layout.root)
            try:
                if (record := self._layout.record(path)) is not None:
                    records[key] = record
            except StoreError:
                records[key] = None
        return records


def _listing(records: dict[str, Record | None]) -> Listing:
    # Not sorted: the order of keys is that of columns.
    body = json.dumps({"version": FORMAT_VERSION, "records": records}).encode()
    return Listing(body, bytes_fingerprint(body))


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
