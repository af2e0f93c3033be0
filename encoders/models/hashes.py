"""Remembers the hashes of large files, so that a model is read for that only once."""

import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.pool import ThreadPool
from pathlib import Path

import platformdirs

from featstore.fingerprints import file_fingerprint, fingerprint, is_id
from featstore.storage.paths import write_file

LEAST_BYTES = 64 << 20
_FILES_AT_ONCE = 4
_SETTLED_SECONDS = 2
"""A file system's clock is coarse: a file that was just written could change again unseen."""


def remembered_hash(path: Path) -> str | None:
    with suppress(OSError, ValueError):
        return found if is_id(found := _note_of(path).read_text()) else None
    return None


def hash_once(path: Path) -> str:
    status, note = path.stat(), _note_of(path)
    if status.st_size < LEAST_BYTES:
        return file_fingerprint(path)
    if known := remembered_hash(path):
        return known
    is_settled = time.time() - max(status.st_mtime, status.st_ctime) > _SETTLED_SECONDS
    found = file_fingerprint(path)
    if is_settled and note == _note_of(path):
        with suppress(OSError):
            write_file(note, found.encode())
    return found


def hash_in_background(paths: list[Path]) -> Callable[[], list[str]]:
    """Returns what waits for the hashes. The threads do not keep a stopped program alive."""
    pool = ThreadPool(min(len(paths), _FILES_AT_ONCE))
    coming = pool.map_async(hash_once, paths, chunksize=1)
    pool.close()
    return coming.get


def _note_of(path: Path) -> Path:
    """Any write gives another: no tool sets the time of change back."""
    status = path.stat()
    times = status.st_mtime_ns, status.st_ctime_ns
    name = fingerprint([str(path.resolve()), status.st_ino, status.st_size, *times])
    return platformdirs.user_state_path("featstore") / "hashes" / name
