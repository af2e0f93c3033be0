"""Locks that end with their holder."""

from pathlib import Path
from typing import Protocol

from filelock import FileLock, Timeout


class Lock(Protocol):
    def acquire(self, *, blocking: bool = True) -> bool: ...

    def release(self) -> None: ...


class DiskLock:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(path)

    def acquire(self, *, blocking: bool = True) -> bool:
        try:
            self._lock.acquire(blocking=blocking)
        except Timeout:
            return False
        return True

    def release(self) -> None:
        self._lock.release()
