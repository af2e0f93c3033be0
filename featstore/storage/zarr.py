"""Zarr v3: one array in a group, with a shard per part.

zarr makes the metadata. Shards are written and read here: its own way takes a millisecond for
each chunk, so a scan here is 3.7 times as fast, and it has no conditional write for a bucket.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from io import BufferedIOBase, BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featstore.errors import DamageError
from featstore.storage.chunks import ARRAY, ReadRows, Stored
from featstore.storage.paths import StorePath, write_file
from featstore.storage.records import Generation, crc32c

_CHECKSUM_BYTES = 4
_NO_CHUNK = 2**64 - 1
"""In the index that ends a shard, which has an offset and a length for each chunk."""


class ZarrBackend:
    def __init__(self, folder: StorePath, generation: Generation) -> None:
        self._generation = generation
        self.public_path = folder / "layer.zarr"
        self._chunk_bytes = generation.chunk_rows * generation.row_bytes + _CHECKSUM_BYTES

    def part_path(self, part: int) -> StorePath:
        return self.public_path / ARRAY / f"c.{part}.0"

    def create(self) -> None:
        for path, content in self._wrong_documents().items():
            write_file(path, content)

    def damaged_metadata(self) -> StorePath | None:
        return next(iter(self._wrong_documents()), None)

    def _wrong_documents(self) -> dict[StorePath, bytes]:
        """Each with what it should hold."""
        import zarr
        from zarr.codecs import Crc32cCodec
        from zarr.storage import MemoryStore

        generation = self._generation
        documents: dict[str, Any] = {}
        zarr.create_group(MemoryStore(documents), zarr_format=3).create_array(
            ARRAY,
            shape=(generation.rows, generation.width),
            dtype=generation.stored_dtype,
            chunks=(generation.chunk_rows, generation.width),
            shards=(generation.part_rows, generation.width),
            chunk_key_encoding={"name": "default", "separator": "."},
            compressors=[Crc32cCodec()],  # So that outside readers, too, notice a flipped byte.
            fill_value=np.nan,
            dimension_names=("word", f"unit_{generation.width}"),
        )
        wanted = {self.public_path / key: each.to_bytes() for key, each in documents.items()}
        if generation.scale != 1:
            array = self.public_path / ARRAY / "zarr.json"
            wanted[array] = _scaled(wanted[array], generation.scale)
        return {path: content for path, content in wanted.items() if not _says(path, content)}

    def encode_part(self, values: Stored) -> bytes:
        step, fragments = self._generation.chunk_rows, list[bytes | memoryview]()
        index = np.full((self._generation.part_rows // step, 2), _NO_CHUNK, "<u8")
        for number, row in enumerate(range(0, len(values), step)):
            if len(chunk := values[row : row + step]) < step:
                chunk = np.pad(chunk, [(0, step - len(chunk)), (0, 0)], constant_values=np.nan)
            index[number] = number * self._chunk_bytes, self._chunk_bytes
            fragments += _with_checksum(chunk)
        return b"".join([*fragments, *_with_checksum(index)])

    def finish(self) -> None:
        """The array is whole as soon as its shards are."""

    @contextmanager
    def open_part(self, part: int) -> Iterator[ReadRows]:
        generation, path = self._generation, self.part_path(part)
        read_as = generation.dtype if generation.scale == 1 else "float32"
        if self._shape_and_type != ([generation.rows, generation.width], read_as):
            raise ValueError("its array has another shape or type")
        step = generation.chunk_rows
        index = np.empty((generation.part_rows // step, 2), "<u8")
        index_start = -index.nbytes - _CHECKSUM_BYTES

        def offsets(start: int, values: Stored) -> list[int]:
            return list(map(int, index[start // step : -(-(start + len(values)) // step), 0]))

        if isinstance(path, Path):
            with path.open("rb") as file:
                file.seek(index_start, os.SEEK_END)
                _read_checked(file, index)
                yield lambda start, values: self._read(file, offsets(start, values), values)
            return

        def in_one_request(start: int, values: Stored) -> None:
            first = min(places := offsets(start, values))
            data = path.read_bytes(first, max(places) + self._chunk_bytes)
            self._read(BytesIO(data), [place - first for place in places], values)

        _read_checked(BytesIO(path.read_bytes(index_start)), index)
        yield in_one_request

    def _read(self, file: BufferedIOBase, offsets: list[int], values: Stored) -> None:
        step = self._generation.chunk_rows
        for row, offset in zip(range(0, len(values), step), offsets, strict=True):
            file.seek(offset)
            if len(chunk := values[row : row + step]) == step:
                _read_checked(file, chunk)
            else:  # The layer's last chunk is stored with padding.
                padded = _read_checked(file, np.empty((step, values.shape[1]), values.dtype))
                chunk[:] = padded[: len(chunk)]

    @cached_property
    def _shape_and_type(self) -> tuple[object, object]:
        path = self.public_path / ARRAY / "zarr.json"
        try:
            document = json.loads(path.read_bytes())
            return document["shape"], document["data_type"]
        except (ValueError, KeyError, TypeError, FileNotFoundError) as error:
            advice = "Run featstore verify --repair, which restores it."
            raise DamageError.at(path, "is missing or damaged", advice) from error


def _scaled(document: bytes, scale: int) -> bytes:
    """An array of float32, whose codecs give outside readers the true values."""
    array = json.loads(document) | {"data_type": "float32"}
    steps = {
        "fixedscaleoffset": {"offset": 0, "scale": 1 / scale, "dtype": "<f4", "astype": "<f4"},
        "astype": {"encode_dtype": "<f2", "decode_dtype": "<f4"},
    }
    array["codecs"][0]["configuration"]["codecs"][:0] = (
        {"name": f"numcodecs.{name}", "configuration": each} for name, each in steps.items()
    )
    return json.dumps(array, indent=2).encode()


def _with_checksum(array: NDArray[Any]) -> list[bytes | memoryview]:
    data = array.view(np.uint8).ravel()
    return [data.data, crc32c(data).to_bytes(_CHECKSUM_BYTES, "little")]


def _read_checked(file: BufferedIOBase, into: NDArray[Any]) -> NDArray[Any]:
    """A chunk, or the shard's index. Each is followed by its CRC32C."""
    data = into.view(np.uint8).ravel()
    file.readinto(data.data)
    if file.read(_CHECKSUM_BYTES) != crc32c(data).to_bytes(_CHECKSUM_BYTES, "little"):
        raise ValueError("its data does not match its checksum")
    return into


def _says(path: StorePath, content: bytes) -> bool:
    """Versions of zarr differ in spacing, and in whether they write keys without a value."""

    def meaning(text: bytes) -> dict[str, object]:
        return {key: value for key, value in json.loads(text).items() if value}

    try:
        return meaning(path.read_bytes()) == meaning(content)
    except (FileNotFoundError, ValueError, AttributeError):
        return False
