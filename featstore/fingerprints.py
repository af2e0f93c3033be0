"""Hashes that identify content: ids of entries, tables and results."""

import hashlib
import json
import re
import secrets
from pathlib import Path

ID_LENGTH = 24
ID = f"[0-9a-f]{{{ID_LENGTH}}}"
"""As a regular expression."""


def canonical(value: object) -> bytes:
    """The one JSON spelling of a value."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def fingerprint(value: object) -> str:
    return bytes_fingerprint(canonical(value))


def bytes_fingerprint(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:ID_LENGTH]


def file_fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:ID_LENGTH]


def is_id(text: object) -> bool:
    return isinstance(text, str) and bool(re.fullmatch(ID, text))


def random_id() -> str:
    return secrets.token_hex(ID_LENGTH // 2)


class ListFingerprint:
    """The fingerprint of a long list, fed a few items at a time."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()

    def extend(self, values: list[object]) -> None:
        if values:
            self.update(canonical(values)[1:-1] + b",")

    def update(self, items: bytes) -> None:
        """In their canonical spelling, each with a comma after it."""
        self._hash.update(items)

    def result(self) -> str:
        return self._hash.hexdigest()[:ID_LENGTH]
