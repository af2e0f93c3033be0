"""Paths as users give them, and files that must stay as they were found."""

import os
from pathlib import Path

from featstore.errors import InputError

PathLike = str | os.PathLike[str]


def absolute(path: Path) -> Path:
    # Not resolve(): a link keeps the name that the user typed.
    return Path(os.path.abspath(path))  # noqa: PTH100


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
