"""Foresees a full disk."""

import shutil
from pathlib import Path
from typing import NamedTuple

from featstore.errors import StoreError
from featstore.storage.places import StorePath
from featstore.wording import size_text


class Needed(NamedTuple):
    """Bytes. The two differ while it is open whether a layer will be float16 or float32."""

    least: int
    most: int

    def __str__(self) -> str:
        least, most = map(size_text, self)
        return least if least == most else f"{least} (up to {most}, if layers need float32)"


def free_bytes(folder: StorePath) -> int | None:
    """None where the file system does not say, and for a bucket."""
    if not isinstance(folder, Path):
        return None
    usage = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists()))
    return usage.free if usage.total else None


def require_space(folder: StorePath, needed: Needed, flag: str = "--store") -> None:
    free = free_bytes(folder)
    if free is not None and needed.least > free:
        raise StoreError(
            f"Not enough disk space: this needs {needed}, and {size_text(free)} is free in "
            f"{folder}. Make room, or choose fewer --layers or another {flag}. Nothing was lost."
        )
