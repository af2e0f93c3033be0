"""The cache's folder: files that are renamed into place and never changed, within a size limit.

Nothing in it is synced or trusted. Each reader checks what it reads, and fetches it again.
"""

import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import platformdirs
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock

from featstore.errors import SettingError
from featstore.fingerprints import fingerprint, is_id, random_id
from featstore.remote.retrying import timeout_seconds
from featstore.storage.paths import PARTIAL
from featstore.storage.records import Record, crc32c, read_record, stamped
from featstore.storage.tables import Table
from featstore.wording import parse_size

log = logging.getLogger(__name__)

DEFAULT_SIZE = "20GB"
BLOCKS, FILES = "blocks", "files"

_ROOM_LEFT = 0.05
"""Making room lists every file, so it makes some to spare."""
_HEAD_START = 30 * 24 * 3600
"""Seconds that tables have over blocks. They are small, and without them no block is of use."""

Keep = Callable[..., bool]
"""Writes a claimed file from fragments of bytes. False if that cannot be done."""


@dataclass(frozen=True)
class Cache:
    root: Path
    limit: int

    @classmethod
    def here(cls) -> "Cache":
        """Asked anew by each process, since a Dask worker may be on another machine."""
        folder = os.environ.get("FEATSTORE_CACHE") or platformdirs.user_cache_dir("featstore")
        root = Path(folder).expanduser().absolute()
        if root.is_file():
            raise SettingError(f"{root} is a file. Name a folder with $FEATSTORE_CACHE.")
        size = os.environ.get("FEATSTORE_CACHE_SIZE") or DEFAULT_SIZE
        return cls(root, parse_size(size, "$FEATSTORE_CACHE_SIZE"))

    @property
    def results(self) -> Path:
        """Of probes that ran here. They are never evicted or cleared."""
        return self.root / "results"

    @property
    def _home(self) -> Path:
        return self.root / "fetched-1"

    def of(self, service: str) -> Path:
        """Services share nothing, so that none can plant data for another."""
        return self._home / fingerprint(service)

    def services(self) -> list[Path]:
        return sorted(folder for folder in self._home.glob("*/") if is_id(folder.name))

    @contextmanager
    def claim(self, path: Path) -> Iterator[Keep]:
        """Held while a file is fetched, so that others wait for it and fetch nothing twice.

        They do not wait for ever, since its holder may have been suspended.
        """
        with ExitStack() as stack:
            try:
                lock = self._lock(fingerprint(str(path.relative_to(self.root)))[:3])
                stack.enter_context(lock)
                own = ""  # So the next holder reuses what a kill left.
            except OSError:
                own = f".{random_id()}"
            yield partial(self._keep, path, path.with_name(path.name + own + PARTIAL))

    def _keep(self, path: Path, aside: Path, *fragments: bytes | memoryview) -> bool:
        """A full or read-only cache costs speed, and no more."""
        size = sum(memoryview(fragment).nbytes for fragment in fragments)
        try:
            with ExitStack() as stack:
                stack.callback(aside.unlink, missing_ok=True)
                with self._lock("size"):
                    self._reserve(size)
                    path.parent.mkdir(parents=True, exist_ok=True)
                    file = stack.enter_context(aside.open("wb"))
                    file.truncate(size)  # It counts towards the limit at once.
                file.writelines(fragments)
                file.close()
                aside.replace(path)
        except OSError as error:
            if not (isinstance(error, FileNotFoundError) and self._home.exists()):  # Not cleared.
                warn_once(
                    f"{self.root} cannot be written ({error.strerror or 'it is locked'}), so what "
                    "is fetched is not cached. Make room, or set $FEATSTORE_CACHE."
                )
            return False
        return True

    def remove(self, folders: Iterable[Path]) -> int:
        """Returns the bytes freed."""
        freed = 0
        for folder in filter(Path.is_dir, folders):
            with self._lock("size"):
                freed += size_of(folder)
                shutil.rmtree(folder, ignore_errors=True)
                (self._home / "size").unlink(missing_ok=True)
        return freed

    def _reserve(self, size: int) -> None:
        """The tally is never too low, so files need listing only when it passes the limit."""
        tally = self._home / "size"
        try:
            total = int.from_bytes(counted) if len(counted := tally.read_bytes()) == 8 else None
        except FileNotFoundError:
            total = None
        if total is None or total + size > self.limit:
            total = self._evict(self.limit - size)
        # In place: truncating a file makes some file systems flush it.
        with tally.open("r+b" if tally.exists() else "wb") as file:
            file.write((total + size).to_bytes(8))
            file.truncate()

    def _evict(self, room: int) -> int:
        """The least recently used go first. Returns the bytes that stay."""
        files = sorted(
            (status.st_mtime + _HEAD_START * (kind == FILES), status.st_size, path)
            for service in self.services()
            for kind in (BLOCKS, FILES)
            for path, status in _files(service / kind)
        )
        total = sum(size for _, size, _ in files)
        target = room if total <= room else room - _ROOM_LEFT * self.limit
        for _, size, path in files:
            if total <= (target if path.parents[1].name == BLOCKS else self.limit):
                continue
            with suppress(OSError):  # On Windows, a file that is open stays.
                path.unlink()
                total -= size
                path.parent.rmdir()
        return total

    def _lock(self, name: str) -> FileLock:
        for private in (self._home, self.results):
            private.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder := self._home / "locks").mkdir(exist_ok=True)
        return FileLock(folder / f"{name}.lock", timeout_seconds(), poll_interval=0.005)


class CachedTable(Table):
    """Fetched whole when it is first needed."""

    path: Path
    record_path: Path

    def __init__(self, store: str, owner: str, name: str, fetch: Callable[[bool], bytes]) -> None:
        """`fetch` gives the checked file. It is told whether the table can be done without."""
        self._cache, self._store, self._owner, self._fetch = Cache.here(), store, owner, fetch
        super().__init__(self._cache.of(store) / FILES / owner, name)
        self._is_noted = False
        self._held: bytes | None = None
        """Where the cache cannot keep it."""

    def __reduce__(self) -> tuple[object, ...]:
        return CachedTable, (self._store, self._owner, self.name, self._fetch)

    def keep(self) -> None:
        self.verify()

    def content(self) -> bytes:
        return self._held or self._fetch(False)

    def size(self) -> int:
        self.verify()
        return len(self._held) if self._held else super().size()

    def prefetch(self) -> None:
        if not self.path.exists():
            self.verify(optional=True)

    def verify(self, *, optional: bool = False) -> None:
        if self._held or self._is_cached():
            return
        with self._cache.claim(self.path) as keep:
            if self._is_cached():
                return
            data = self._fetch(optional)
            with suppress(OSError):
                if keep(data):
                    self.record_path.write_bytes(stamped(self._record(crc32c(data))))
                    return
            self._held = data

    def _is_cached(self) -> bool:
        try:
            super().verify()
        except OSError:
            return False
        # Only once: a new time makes the next use check the whole file again.
        if not self._is_noted:
            note_use(self.path)
            note_use(self.record_path)
            self._is_noted = True
        return True

    def _open(self) -> pq.ParquetFile:
        self.verify()
        if not self._held:
            with suppress(FileNotFoundError):  # Another process has just evicted it.
                return pq.ParquetFile(self.path)
        return pq.ParquetFile(pa.BufferReader(self.content()))


def listing_path(folder: Path, route: str) -> Path:
    return folder / f"{route.rpartition('/')[2]}.json"


def saved_listing(path: Path) -> Record | None:
    with suppress(OSError):
        return read_record(path)
    return None


@cache
def warn_once(notice: str) -> None:
    log.warning("%s", notice)


def note_use(path: Path) -> None:
    with suppress(OSError):
        os.utime(path)


def size_of(folder: Path) -> int:
    return sum(status.st_size for _, status in _files(folder))


def _files(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with suppress(FileNotFoundError):
                yield path, path.lstat()
