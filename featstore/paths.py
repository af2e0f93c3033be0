"""Paths as users give them, and files that must stay as they were found."""

import os
import re
from pathlib import Path

from featstore.errors import InputError, SettingError

PathLike = str | os.PathLike[str]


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
