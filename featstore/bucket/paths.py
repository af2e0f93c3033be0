"""An object's key as a path, with just those of Path's methods that the store uses."""

import errno
import os
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from featstore.errors import ConflictError

if TYPE_CHECKING:
    from featstore.bucket.requests import Bucket, Listed


class Status(NamedTuple):
    st_size: int
    st_mtime_ns: int


@dataclass(frozen=True, order=True)
class BucketPath:
    """A folder exists while a key lies below it."""

    bucket: "Bucket"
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
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def parent(self) -> "BucketPath":
        return BucketPath(self.bucket, self.parts[:-1])

    def resolve(self) -> "BucketPath":
        return self

    def below(self, start: str = "", most: int | None = None) -> dict["BucketPath", "Listed"]:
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

    def stat(self) -> Status:
        if (found := self.bucket.head(self.key)) is None:
            raise self._absent()
        return Status(found.size, int(found.modified * 1e9))

    def read_bytes(self, start: int | None = None, stop: int | None = None) -> bytes:
        """A negative `start` counts from the end."""
        if (found := self.bucket.get(self.key, start, stop)) is None:
            raise self._absent()
        return found.data

    def write_bytes(self, data: bytes) -> None:
        """Whole or not at all, and never over what the next holder of a lease has written.

        The order matters. Whoever takes a lease over after the check changes the ETag.
        """
        from featstore.bucket.leases import require_held

        earlier = self.bucket.head(self.key)
        require_held(self.bucket)
        if self.bucket.put(self.key, data, earlier.etag if earlier else None) is None:
            raise ConflictError(
                f"Another process has just written {self}. Run this again when it has ended."
            )

    def unlink(self, missing_ok: bool = True) -> None:
        from featstore.bucket.leases import require_held

        require_held(self.bucket)
        self.bucket.delete(self.key)

    def _absent(self) -> FileNotFoundError:
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
