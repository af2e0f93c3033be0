"""A file's place in a store, on a disk or in a bucket, and what the two do differently."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from featstore.bucket.paths import BucketPath
from featstore.errors import is_of_the_system

PARTIAL = ".partial"

StorePath = Path | BucketPath

_REQUESTS_AT_ONCE = 16

T = TypeVar("T")
U = TypeVar("U")


def sync(path: Path) -> None:
    """Force a file, or a folder's list of names, onto the disk."""
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def written_aside(path: Path) -> Iterator[Path]:
    """Yield a path to write, which is then synced and renamed to `path`.

    Writers hold a lock, so the name is fixed, and the next try reuses what a kill left.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(path.name + PARTIAL)
    try:
        yield aside
        sync(aside)
        aside.replace(path)
        sync(path.parent)
    finally:
        aside.unlink(missing_ok=True)


def write_file(path: StorePath, data: bytes) -> None:
    """Whole or not at all."""
    if isinstance(path, BucketPath):
        path.write_bytes(data)
    else:
        with written_aside(path) as aside:
            aside.write_bytes(data)


def write_mark(path: StorePath) -> None:
    """An empty file."""
    if isinstance(path, Path):
        path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"")


def matching(folder: StorePath, pattern: str) -> list[StorePath]:
    found: list[StorePath] = [*folder.glob(pattern)]
    return sorted(found, key=lambda path: path.parts)


def blocks_of(path: StorePath) -> Iterator[bytes]:
    if isinstance(path, BucketPath):
        yield path.read_bytes()
        return
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            yield block


def file_sizes(folder: StorePath) -> dict[StorePath, int]:
    """At any depth. Listing also makes a network file system forget that a file was absent."""
    if isinstance(folder, BucketPath):
        return {path: listed.size for path, listed in folder.below().items()}
    sizes: dict[StorePath, int] = {}
    for parent, _, names in os.walk(folder, onerror=_unless_absent, followlinks=True):
        for path in (Path(parent, name) for name in names):
            with suppress(FileNotFoundError):
                sizes[path] = path.stat().st_size
    return sizes


def _unless_absent(error: OSError) -> None:
    """A folder that cannot be listed is not an empty one, whose parts would be written again."""
    if is_of_the_system(error):
        raise error


def lies_in(path: StorePath, folder: StorePath) -> bool:
    is_alike = getattr(path, "bucket", None) == getattr(folder, "bucket", None)
    return is_alike and path.parts[: len(folder.parts)] == folder.parts


def key_in(path: StorePath, folder: StorePath) -> str:
    return "/".join(path.parts[len(folder.parts) :])


def in_bulk(folder: StorePath, work: Callable[[T], U], items: Sequence[T]) -> list[U]:
    """Small jobs on a folder's files: side by side in a bucket, where each mostly waits."""
    if isinstance(folder, Path) or len(items) < 2:
        return list(map(work, items))
    pool = ThreadPoolExecutor(_REQUESTS_AT_ONCE)
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)
