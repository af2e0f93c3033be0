"""Files that are written whole or not at all, and JSON records that prove their own integrity."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import google_crc32c

from featstore.errors import DamageError, StoreError
from featstore.fingerprints import canonical

FORMAT_VERSION = 1
PARTIAL = ".partial"

Record = dict[str, Any]


def crc32c(data: Any) -> int:
    return int(google_crc32c.value(data))


def file_crc32c(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = google_crc32c.extend(checksum, block)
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


def write_record(path: Path, record: Mapping[str, Any]) -> None:
    stamped = {"version": FORMAT_VERSION, **record}
    stamped["record_crc32c"] = crc32c(canonical(stamped))
    with written_aside(path) as aside:
        aside.write_text(json.dumps(stamped, indent=1), encoding="ascii")


def read_record(path: Path, advice: str = "Restore it from a backup.") -> Record | None:
    """None if there is no such file. `advice` ends the message if it is damaged."""
    try:
        record = json.loads(path.read_bytes())
        check_version(path, record["version"])
        intact = record.pop("record_crc32c") == crc32c(canonical(record))
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        intact = False
    if not intact:
        raise DamageError(f"{path} is damaged. {advice}")
    del record["version"]
    return dict(record)


def check_version(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise StoreError(
            f"{path} has format version {version}, and this featstore reads up to version "
            f"{FORMAT_VERSION}. Upgrade featstore."
        )
