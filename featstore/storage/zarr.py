"""Zarr v3: one array in a group, with a shard per part."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec
from zarr.storage import MemoryStore

from featstore.errors import DamageError
from featstore.storage.backends import ARRAY, ReadRows, Stored
from featstore.storage.geometry import Generation
from featstore.storage.records import sync, written_aside


class ZarrBackend:
    def __init__(self, folder: Path, generation: Generation) -> None:
        self._generation = generation
        self.public_path = folder / "layer.zarr"

    def part_path(self, part: int) -> Path:
        return self.public_path / ARRAY / f"c.{part}.0"

    def create(self) -> None:
        for path, content in self._wrong_documents().items():
            with written_aside(path) as aside:
                aside.write_bytes(content)

    def damaged_metadata(self) -> Path | None:
        return next(iter(self._wrong_documents()), None)

    def _wrong_documents(self) -> dict[Path, bytes]:
        """Each with what it should hold."""
        generation = self._generation
        documents: dict[str, Any] = {}
        zarr.create_group(MemoryStore(documents), zarr_format=3).create_array(
            ARRAY,
            shape=(generation.rows, generation.width),
            dtype=generation.dtype,
            chunks=(generation.chunk_rows, generation.width),
            shards=(generation.part_rows, generation.width),
            chunk_key_encoding={"name": "default", "separator": "."},
            compressors=[Crc32cCodec()],  # So that outside readers, too, notice a flipped byte.
            fill_value=np.nan,
            dimension_names=("word", f"unit_{generation.width}"),
        )
        wanted = {self.public_path / key: each.to_bytes() for key, each in documents.items()}
        return {path: content for path, content in wanted.items() if not _says(path, content)}

    def write_part(self, part: int, values: Stored) -> None:
        # No chunk is skipped as empty, because the fill value is NaN and NaN is never stored.
        rows, path = self._generation.rows_of(part), self.part_path(part)
        path.unlink(missing_ok=True)  # zarr would merge a short last part into what is there.
        zarr.open_array(self.public_path / ARRAY, mode="r+")[rows.start : rows.stop] = values
        sync(path)
        sync(path.parent)

    def finish(self) -> None:
        """The array is whole as soon as its shards are."""

    @contextmanager
    def open_part(self, part: int) -> Iterator[ReadRows]:
        first = self._generation.rows_of(part).start
        yield lambda start, stop: np.asarray(self._array[first + start : first + stop])

    @cached_property
    def _array(self) -> "zarr.Array[Any]":
        try:
            return zarr.open_array(self.public_path / ARRAY, mode="r")
        except (ValueError, KeyError, TypeError, FileNotFoundError) as error:
            path = self.public_path / ARRAY / "zarr.json"
            advice = "Run featstore verify --repair, which restores it."
            raise DamageError.at(path, "is missing or damaged", advice) from error


def _says(path: Path, content: bytes) -> bool:
    """Versions of zarr differ in spacing, and in whether they write keys without a value."""

    def meaning(text: bytes) -> dict[str, object]:
        return {key: value for key, value in json.loads(text).items() if value}

    try:
        return meaning(path.read_bytes()) == meaning(content)
    except (FileNotFoundError, ValueError, AttributeError):
        return False
