"""Where things lie in a store's folder, and the locks that guard them."""

import logging
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from featstore.errors import REPAIR, DamageError, StoreError
from featstore.fingerprints import fingerprint
from featstore.storage.chunks import LayerReader
from featstore.storage.parts import Parts
from featstore.storage.paths import PARTIAL, StorePath, lies_in, matching
from featstore.storage.records import EntryName, Record, read_record, write_record
from featstore.storage.tables import Table

log = logging.getLogger(__name__)

_PART_LOCKS = 256
_MARKER = "featstore.json"
_FOUND_IN_EMPTY_FOLDERS = {"locks", _MARKER + PARTIAL, ".DS_Store", "lost+found"}


@dataclass(frozen=True)
class Layout:
    """Names never become paths: only their hashes do.

    Readers reach files only through the methods from `refresh` to `parts`, which a bucket,
    a service and its client replace. So selections, probes and reports have no code for those.
    """

    root: StorePath
    own_results: Path | None = None
    """Where new results go instead of into the store, whose results are still found."""

    def __str__(self) -> str:
        return str(self.root)

    @property
    def service(self) -> str | None:
        """The address of the service through which it is read."""
        return None

    def local(self) -> "Layout":
        """For whatever changes a store or needs its very files. A served store raises."""
        return self

    def usual_format(self, asked: str | None) -> str:
        """For a new entry. Raises if this store cannot hold what was asked for."""
        return "hdf5"

    def refresh(self) -> None:
        """Names are about to be read, and must be those of this moment."""

    def find(self, folder: StorePath, pattern: str) -> list[StorePath]:
        return matching(folder, pattern)

    def holds(self, path: StorePath) -> bool:
        return path.exists()

    def record(self, path: StorePath, advice: str = REPAIR) -> Record | None:
        return read_record(path, advice)

    def result_file(self, path: StorePath, checksum: int) -> bytes:
        """Empty if it is missing. The caller compares the checksum."""
        return path.read_bytes() if path.exists() else b""

    def table(self, folder: StorePath, name: str) -> Table:
        return Table(folder, name)

    def reader(self, name: EntryName, layer: int, tables: Callable[[], list[Table]]) -> LayerReader:
        """`tables` lists those of the entry, for a store that must work offline."""
        return self.parts(name, layer)

    def parts(self, name: EntryName, layer: int) -> Parts:
        assert name.entry is not None
        generation = name.layers[layer].generation
        return Parts(self.layer(name.entry.id, layer) / generation.id, generation)

    @property
    def marker(self) -> StorePath:
        return self.root / _MARKER

    def exists(self) -> bool:
        """False where a store could be made. Raises where something else is in the way."""
        if not self.root.exists():
            return False
        if self.root.is_dir():
            # Listed first: another process may be making the store at this moment.
            empty = self._top_names() <= _FOUND_IN_EMPTY_FOLDERS
            if read_record(self.marker) is not None:
                return True
            if empty:
                return False
            if self.entry_names.is_dir():
                raise DamageError.at(self.marker, "is missing")
        raise StoreError(
            f"{self.root} is not a store: it has no {_MARKER}. "
            "Point --store at a store, or at a new or empty folder to build one."
        )

    def _top_names(self) -> set[str]:
        return set(os.listdir(str(self.root)))  # noqa: PTH208

    def create(self) -> None:
        if not self.exists():
            with self.names_lock():
                if not self.exists():
                    self.write_marker()

    def write_marker(self) -> None:
        write_record(self.marker, {"format": "featstore"})

    def require(self) -> None:
        if not self.exists():
            if isinstance(self.root, Path) and re.fullmatch(r"[\w.-]+:[0-9]+", self.root.name):
                raise StoreError(f"There is no such folder. Try http://{self.root.name}.")
            raise StoreError(
                f"There is no store at {self.root}. Check the path (--store), or make one with "
                "featstore build or featstore.open(path, create=True)."
            )

    def encloses(self, path: StorePath) -> bool:
        """Once its links are followed. A folder for results counts as inside."""
        real = path.resolve()
        return any(lies_in(real, home) for home in (self.root, self.own_results) if home)

    def delete(self, path: StorePath) -> None:
        """A link goes, but never what it leads to, if that lies outside."""
        assert isinstance(path, Path)
        if not self.encloses(path.parent):
            if path.exists():
                log.warning("%s is kept, as a link leads there from the store.", path.resolve())
        elif path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)

    @property
    def entry_names(self) -> StorePath:
        return self.root / "names" / "entries"

    @property
    def corpus_names(self) -> StorePath:
        return self.root / "names" / "corpora"

    @property
    def results(self) -> StorePath:
        return self.root / "results"

    @property
    def result_homes(self) -> list[StorePath]:
        """New results go into the first."""
        return [*filter(None, [self.own_results]), self.results]

    @property
    def garbage_marks(self) -> StorePath:
        return self.root / "sweep"

    def entry_name(self, name: EntryName) -> StorePath:
        return self.entry_names / f"{name.key}.json"

    def corpus_name(self, name: str, words_id: str) -> StorePath:
        return self.corpus_names / f"{fingerprint(name)}-{words_id}.json"

    def corpus(self, words_id: str) -> StorePath:
        return self.root / "corpora" / words_id

    def entry(self, entry_id: str) -> StorePath:
        return self.root / "features" / entry_id

    def layer(self, entry_id: str, layer: int) -> StorePath:
        return self.entry(entry_id) / str(layer)

    def names_lock(self) -> AbstractContextManager[None]:
        """Held briefly to change names, tables or results. Always the last lock waited for."""
        return self.lock("names")

    def results_lock(self) -> AbstractContextManager[None]:
        return (Layout(self.own_results) if self.own_results else self).names_lock()

    def part_lock(self, entry_id: str, part: int) -> AbstractContextManager[None]:
        """For workers. Parts share a bounded number of these, since lock files stay."""
        return self.lock(f"part-{(int(entry_id, 16) + part) % _PART_LOCKS}")

    @contextmanager
    def lock_if_free(self, key: str) -> Iterator[bool]:
        release = self._acquire(key, blocking=False)
        try:
            yield release is not None
        finally:
            if release:
                release()

    @contextmanager
    def lock(self, key: str, waiting_notice: str | None = None) -> Iterator[None]:
        release = self._acquire(key, blocking=False)
        if not release and waiting_notice:
            log.warning("%s", waiting_notice)
        release = release or self._acquire(key, blocking=True)
        assert release is not None
        try:
            yield
        finally:
            release()

    def _acquire(self, key: str, *, blocking: bool) -> Callable[[], None] | None:
        """What releases the lock, or None if another has it. It also ends with its holder."""
        (folder := Path(str(self.root), "locks")).mkdir(parents=True, exist_ok=True)
        try:
            (lock := FileLock(folder / f"{key}.lock")).acquire(blocking=blocking)
        except Timeout:
            return None
        return lock.release
