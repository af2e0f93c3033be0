"""Paths on this machine: as users give them, watched for changes, or temporary."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from featstore.errors import InputError, SettingError

PathLike = str | os.PathLike[str]

_PREFIX = "featstore-scratch-"
_LOCK = "lock"


def absolute(path: Path) -> Path:
    # Not resolve(): a link keeps the name that the user typed.
    return Path(os.path.abspath(path))  # noqa: PTH100


def output_path(given: PathLike) -> Path:
    """Path() would take an address for a folder named s3:, and the output would seem uploaded."""
    if re.match(r"(?i)[a-z][a-z0-9+]+://|(s3|https?):/", os.fspath(given)):
        raise SettingError("Only a store can have an address. Give a local path for this output.")
    return Path(given).expanduser()


def last_part(path: Path) -> str:
    return absolute(path).name


class WatchedFiles:
    """Shows that hashes still hold: no file has been written or replaced since `watch`."""

    def __init__(self, job: str) -> None:
        self._job = job
        self._versions: dict[Path, object] = {}

    def watch(self, path: Path) -> Path:
        self._versions[path] = _version(path)
        return path

    def check_unchanged(self) -> None:
        for path, version in self._versions.items():
            if _version(path) != version:
                job = self._job
                raise InputError(f"{path} changed during the {job}. Run the {job} again.")


def _version(path: Path) -> tuple[int, int, int] | None:
    if not path.exists():
        return None
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """It outlives no kill for long: the next one made removes those that were left."""
    remove_abandoned()
    while True:
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
        lock = FileLock(folder / _LOCK)
        # Until it is locked, another process may take it for abandoned.
        with suppress(Timeout, FileNotFoundError, FileExistsError):
            lock.acquire(blocking=False)
            if (folder / _LOCK).exists():
                break
            lock.release()
    try:
        yield folder
    finally:
        _remove(folder, lock)


def remove_abandoned() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):  # A Timeout too: its owner is alive.
            if folder.is_symlink() or (os.name != "nt" and folder.stat().st_uid != os.getuid()):
                continue
            lock = FileLock(folder / _LOCK)
            lock.acquire(blocking=False)
            _remove(folder, lock)


def _remove(folder: Path, lock: FileLock) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    lock.release()
    if os.name == "nt":  # There, a file that is open cannot be deleted.
        shutil.rmtree(folder, ignore_errors=True)
