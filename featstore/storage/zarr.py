"""Zarr v3: one array in a group, with a shard per part."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import Crc32cCodec
from zarr.storage import MemoryStore

from featstore.errors import DamageError
from featstore.storage.backends import ARRAY, ReadRows, Stored
from featstore.storage.geometry import Generation
from featstore.storage.records import crc32c, sync, written_aside

_INDEX_BYTES, _CHECKSUM_BYTES = 16, 4
"""A shard ends with an offset and a length for each chunk."""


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
        """Straight from the shard: zarr's own reading takes a millisecond for each chunk."""
        generation = self._generation
        step, width = generation.chunk_rows, generation.width
        if self._array.shape != (generation.rows, width) or self._array.dtype != generation.dtype:
            raise ValueError("its array has another shape or type")
        with self.part_path(part).open("rb") as file:
            chunks = generation.part_rows // step
            file.seek(-_INDEX_BYTES * chunks - _CHECKSUM_BYTES, os.SEEK_END)
            index = _read_checked(file, np.empty((chunks, 2), "<u8"))

            def read_rows(start: int, values: Stored) -> None:
                for row in range(0, len(values), step):
                    file.seek(int(index[(start + row) // step, 0]))
                    if len(chunk := values[row : row + step]) == step:
                        _read_checked(file, chunk)
                    else:  # The layer's last chunk is stored with padding.
                        padded = _read_checked(file, np.empty((step, width), values.dtype))
                        chunk[:] = padded[: len(chunk)]

            yield read_rows

    @cached_property
    def _array(self) -> "zarr.Array[Any]":
        try:
            return zarr.open_array(self.public_path / ARRAY, mode="r")
        except (ValueError, KeyError, TypeError, FileNotFoundError) as error:
            path = self.public_path / ARRAY / "zarr.json"
            advice = "Run featstore verify --repair, which restores it."
            raise DamageError.at(path, "is missing or damaged", advice) from error


def _read_checked(file: BufferedReader, into: NDArray[Any]) -> NDArray[Any]:
    """A chunk, or the shard's index. Each is followed by its CRC32C."""
    data = into.view(np.uint8).ravel()
    file.readinto(data.data)
    if file.read(_CHECKSUM_BYTES) != crc32c(data).to_bytes(_CHECKSUM_BYTES, "little"):
        raise ValueError("its data does not match its checksum")
    return into


def _says(path: Path, content: bytes) -> bool:
    """Versions of zarr differ in spacing, and in whether they write keys without a value."""

    def meaning(text: bytes) -> dict[str, object]:
        return {key: value for key, value in json.loads(text).items() if value}

    try:
        return meaning(path.read_bytes()) == meaning(content)
    except (FileNotFoundError, ValueError, AttributeError):
        return False
