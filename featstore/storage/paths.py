"""A store's files, on a disk or in a bucket, and what the two do differently.

A `StorePath` is a `Path`, or a `BucketPath` with the same few methods. So building, verifying and
garbage collection are written once.
"""

import errno
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

from featstore.errors import is_of_the_system

PARTIAL = ".partial"

_REQUESTS_AT_ONCE = 16

T = TypeVar("T")
U = TypeVar("U")


class Listed(NamedTuple):
    """It also stands in for the result of `os.stat`."""

    key: str
    etag: str
    st_size: int
    st_mtime_ns: int


class Fetched(NamedTuple):
    data: bytes
    etag: str
    age: float
    """Seconds since it was written, by the server's clock alone."""


class Bucket(Protocol):
    """What paths and leases need of an object store. None stands for an absent object."""

    @property
    def name(self) -> str: ...

    def head(self, key: str) -> Listed | None: ...

    def get(self, key: str, start: int | None = None, stop: int | None = None) -> Fetched | None:
        """A negative `start` counts from the end."""

    def list(self, prefix: str, most: int | None = None) -> list[Listed]: ...

    def put(self, key: str, data: bytes, replacing: str | None) -> str | None:
        """The new ETag, or None unless the object's ETag is `replacing`, or it has none."""

    def write(self, key: str, data: bytes) -> None:
        """Whole or not at all, and never over what the next holder of a lease has written."""

    def delete(self, key: str) -> None: ...


@dataclass(frozen=True, order=True)
class BucketPath:
    """An object's key as a path. A folder exists while a key lies below it."""

    bucket: Bucket
    parts: tuple[str, ...]
    etag: str | None = field(default=None, compare=False)
    """What the listing that found it said."""

    def __str__(self) -> str:
        return "/".join((f"s3://{self.bucket.name}", *self.parts))

    def __truediv__(self, name: str) -> "BucketPath":
        return BucketPath(self.bucket, (*self.parts, *name.split("/")))

    @property
    def key(self) -> str:
        return "/".join(self.parts)

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def parent(self) -> "BucketPath":
        return BucketPath(self.bucket, self.parts[:-1])

    def resolve(self) -> "BucketPath":
        return self

    def below(self, start: str = "", most: int | None = None) -> dict["BucketPath", Listed]:
        """The objects in this folder, at any depth, whose path within it begins with `start`."""
        found = self.bucket.list("/".join((*self.parts, start)), most)
        return {BucketPath(self.bucket, tuple(o.key.split("/")), o.etag): o for o in found}

    def glob(self, pattern: str) -> list["BucketPath"]:
        wanted, found = pattern.rstrip("/").split("/"), set()
        depth = len(self.parts) + len(wanted)
        for path in self.below(pattern.partition("*")[0].partition("[")[0]):
            names = path.parts[len(self.parts) : depth]
            if len(names) == len(wanted) and all(map(fnmatchcase, names, wanted)):
                if len(path.parts) > depth:
                    found.add(replace(path, parts=path.parts[:depth], etag=None))
                elif not pattern.endswith("/"):
                    found.add(path)
        return sorted(found)

    def is_file(self) -> bool:
        return self.bucket.head(self.key) is not None

    def is_dir(self) -> bool:
        return bool(self.below(most=1))

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def stat(self) -> Listed:
        if (found := self.bucket.head(self.key)) is None:
            raise self._absent()
        return found

    def read_bytes(self, start: int | None = None, stop: int | None = None) -> bytes:
        if (found := self.bucket.get(self.key, start, stop)) is None:
            raise self._absent()
        return found.data

    def write_bytes(self, data: bytes) -> None:
        self.bucket.write(self.key, data)

    def unlink(self, missing_ok: bool = True) -> None:
        self.bucket.delete(self.key)

    def _absent(self) -> FileNotFoundError:
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))


StorePath = Path | BucketPath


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
        return {path: listed.st_size for path, listed in folder.below().items()}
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
    return in_parallel(work, items, 1 if isinstance(folder, Path) else _REQUESTS_AT_ONCE, wait=True)


def in_parallel(
    work: Callable[[T], U], items: Sequence[T], threads: int, *, wait: bool = False
) -> list[U]:
    """An error cancels the jobs that have not begun. Whoever writes must `wait` for the others."""
    if min(threads, len(items)) < 2:
        return list(map(work, items))
    pool = ThreadPoolExecutor(threads)
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(wait, cancel_futures=True)
