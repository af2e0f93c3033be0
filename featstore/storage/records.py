"""Files that are written whole or not at all, and JSON records that prove their own integrity."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import google_crc32c

from featstore.errors import REPAIR, DamageError, StoreError
from featstore.fingerprints import canonical

FORMAT_VERSION = 1
PARTIAL = ".partial"

_STAMP = {"version": FORMAT_VERSION}

Record = dict[str, Any]


def crc32c(data: Any) -> int:
    return int(google_crc32c.value(data))


def file_crc32c(path: Path) -> int:
    return file_checksum(path, google_crc32c.extend)


def file_checksum(path: Path, extend: Callable[[int, bytes], int]) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = extend(checksum, block)
    return checksum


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


def stamped(record: Mapping[str, Any]) -> bytes:
    versioned = {**_STAMP, **record}
    return json.dumps(
        versioned | {"record_crc32c": crc32c(canonical(versioned))}, indent=1
    ).encode()


def write_record(path: Path, record: Mapping[str, Any]) -> None:
    with written_aside(path) as aside:
        aside.write_bytes(stamped(record))


def read_record(path: Path, advice: str = REPAIR) -> Record | None:
    """None if there is no such file. `advice` ends the message if it is damaged."""
    try:
        record = json.loads(path.read_bytes())
        checksum = record.pop("record_crc32c", None)
        if (version := record["version"]) > FORMAT_VERSION:
            _refuse_newer(path, version, checksum == crc32c(canonical(record | _STAMP)))
        intact = checksum == crc32c(canonical(record))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, IsADirectoryError):
        intact = False
    if not intact:
        raise DamageError.at(path, advice=advice)
    del record["version"]
    return dict(record)


def _refuse_newer(path: Path, version: int, only_the_version_changed: bool) -> None:
    problem = (
        f"has format version {version}, and this featstore reads up to version {FORMAT_VERSION}"
    )
    if only_the_version_changed:
        advice = "Upgrade featstore, or if no newer one wrote it, run featstore verify --repair."
        raise DamageError.at(path, problem, advice)
    raise StoreError(f"{path} {problem}. Upgrade featstore.")
