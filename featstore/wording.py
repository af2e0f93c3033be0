"""Sizes and text as people read them."""

import re
from typing import TypeVar

from featstore.errors import SettingError

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
_FORMULA = re.compile(r"[\t\r]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")

T = TypeVar("T")


def parse_size(size: int | str, meaning: str) -> int:
    match = re.fullmatch(r"\s*([0-9]+(?:\.[0-9]+)?)\s*([kmgt]i?)?b?\s*", str(size).lower())
    if not match:
        raise SettingError(f"Cannot read {size!r} as {meaning}. Write 2GB or 256MB.")
    return int(float(match[1]) * _UNITS[match[2] or ""])


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.95:
            return f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def printable(text: str) -> str:
    """Words and names come from files, so their control characters must not reach a terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def in_number_order(name: str) -> list[int | str]:
    """A sort key that puts step2 before step10."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"([0-9]+)", name))]


def as_text_cell(value: T) -> T | str:
    """For a CSV file. A spreadsheet would run text that begins like a formula."""
    is_formula = isinstance(value, str) and _FORMULA.match(value)
    return f"'{value}" if is_formula else value
