"""JSON records that prove their own integrity."""

import json
from collections.abc import Mapping
from functools import reduce
from typing import Any

import google_crc32c

from featstore.errors import REPAIR, DamageError, StoreError
from featstore.fingerprints import canonical
from featstore.storage.places import StorePath, blocks_of, write_file

FORMAT_VERSION = 2

_STAMP = {"version": 1}
"""A record has the lowest version that can read it, so that a lab need not upgrade all at once."""

Record = dict[str, Any]


def crc32c(data: Any) -> int:
    return int(google_crc32c.value(data))


def file_crc32c(path: StorePath) -> int:
    return reduce(google_crc32c.extend, blocks_of(path), 0)


def stamped(record: Mapping[str, Any]) -> bytes:
    versioned = {**_STAMP, **record}
    return json.dumps(
        versioned | {"record_crc32c": crc32c(canonical(versioned))}, indent=1
    ).encode()


def write_record(path: StorePath, record: Mapping[str, Any]) -> None:
    write_file(path, stamped(record))


def read_record(path: StorePath, advice: str = REPAIR) -> Record | None:
    """None if there is no such file. `advice` ends the message if it is damaged."""
    try:
        return parse_record(path.read_bytes(), path, advice)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except IsADirectoryError:
        raise DamageError.at(path, advice=advice) from None


def parse_record(data: bytes, path: StorePath, advice: str = REPAIR) -> Record:
    try:
        record = json.loads(data)
        checksum = record.pop("record_crc32c", None)
        if (version := record["version"]) > FORMAT_VERSION:
            _refuse_newer(path, version, checksum == crc32c(canonical(record | _STAMP)))
        intact = checksum == crc32c(canonical(record))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        intact = False
    if not intact:
        raise DamageError.at(path, advice=advice)
    del record["version"]
    return dict(record)


def _refuse_newer(path: StorePath, version: int, only_the_version_changed: bool) -> None:
    problem = (
        f"has format version {version}, and this featstore reads up to version {FORMAT_VERSION}"
    )
    if only_the_version_changed:
        advice = "Upgrade featstore, or if no newer one wrote it, run featstore verify --repair."
        raise DamageError.at(path, problem, advice)
    raise StoreError(f"{path} {problem}. Upgrade featstore.")
