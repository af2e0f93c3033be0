"""Where things lie in a store's folder, and the locks that guard them."""

import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from featstore.errors import StoreError
from featstore.fingerprints import fingerprint
from featstore.storage.records import PARTIAL, read_record, write_record

log = logging.getLogger(__name__)

_MARKER = "featstore.json"
_FOUND_IN_EMPTY_FOLDERS = {"locks", _MARKER + PARTIAL, ".DS_Store", "lost+found"}


@dataclass(frozen=True)
class Layout:
    """Names never become paths: only their hashes do."""

    root: Path

    @classmethod
    def at(cls, path: str | os.PathLike[str] | None) -> "Layout":
        path = path or os.environ.get("FEATSTORE_STORE") or "store"
        if "://" in os.fspath(path):
            raise StoreError("A store must be a local folder; URLs are not supported.")
        return cls(Path(path).expanduser().resolve())

    def exists(self) -> bool:
        """False where a store could be made. Raises where something else is in the way."""
        if not self.root.exists():
            return False
        if self.root.is_dir():
            # Listed first: another process may be making the store at this moment.
            empty = {path.name for path in self.root.iterdir()} <= _FOUND_IN_EMPTY_FOLDERS
            if read_record(self.root / _MARKER) is not None:
                return True
            if empty:
                return False
        raise StoreError(
            f"{self.root} is not a store: it has no {_MARKER}. "
            "Point --store at a store, or at a new or empty folder to build one."
        )

    def create(self) -> None:
        if not self.exists():
            with self.names_lock():
                if not self.exists():
                    write_record(self.root / _MARKER, {"format": "featstore"})

    @property
    def entry_names(self) -> Path:
        return self.root / "names" / "entries"

    @property
    def corpus_names(self) -> Path:
        return self.root / "names" / "corpora"

    @property
    def results(self) -> Path:
        return self.root / "results"

    @property
    def suspects(self) -> Path:
        return self.root / "sweep"

    def entry_name(self, model: str, corpus: str) -> Path:
        return self.entry_names / f"{fingerprint([model, corpus])}.json"

    def corpus_name(self, name: str, words_id: str) -> Path:
        return self.corpus_names / f"{fingerprint(name)}-{words_id}.json"

    def corpus(self, words_id: str) -> Path:
        return self.root / "corpora" / words_id

    def entry(self, entry_id: str) -> Path:
        return self.root / "features" / entry_id

    def layer(self, entry_id: str, layer: int) -> Path:
        return self.entry(entry_id) / str(layer)

    def names_lock(self) -> AbstractContextManager[None]:
        """Held briefly to change names, tables or results. Always the last lock waited for."""
        return self._held("names", None)

    def build_lock(self, key: str, waiting_notice: str) -> AbstractContextManager[None]:
        return self._held(key, waiting_notice)

    @contextmanager
    def lock_if_free(self, key: str) -> Iterator[bool]:
        lock = self._lock(key)
        free = _try(lock)
        try:
            yield free
        finally:
            if free:
                lock.release()

    @contextmanager
    def _held(self, key: str, waiting_notice: str | None) -> Iterator[None]:
        lock = self._lock(key)
        if not _try(lock):
            if waiting_notice:
                log.warning("%s", waiting_notice)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def _lock(self, key: str) -> FileLock:
        (self.root / "locks").mkdir(parents=True, exist_ok=True)
        return FileLock(self.root / "locks" / f"{key}.lock")


def _try(lock: FileLock) -> bool:
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return False
    return True
