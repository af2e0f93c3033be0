"""The parts of one generation, each with a record of the checksums that every read checks."""

import zlib
from collections.abc import Callable, Iterable
from dataclasses import asdict
from functools import cached_property, reduce
from pathlib import Path

import numpy as np

from featstore.errors import DamageError, StoreError, is_of_the_system
from featstore.fingerprints import fingerprint
from featstore.rows import Indices
from featstore.storage.chunks import (
    CHUNKS_AT_ONCE,
    Backend,
    LayerReader,
    Portion,
    Stored,
    chunk_checksums,
    fill_checked,
    portions_of,
)
from featstore.storage.paths import StorePath, blocks_of, file_sizes, in_bulk, matching, write_file
from featstore.storage.records import Generation, Record, from_record, read_record, write_record

GENERATION = "generation.json"

_CHUNKS_PER_REQUEST = 128


class Parts(LayerReader):
    def __init__(self, folder: StorePath, generation: Generation) -> None:
        self.folder, self.generation = folder, generation
        self._checksums: dict[int, list[int]] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Parts, (self.folder, self.generation)

    @property
    def identity(self) -> str:
        return str(self.folder)

    @cached_property
    def backend(self) -> Backend:
        folder, generation = self.folder, self.generation
        # Imported here, so that a store of one format never loads the other's library.
        if generation.format == "hdf5":
            if not isinstance(folder, Path):
                raise StoreError(
                    f"{folder} is HDF5, and a bucket is read as Zarr. Download the store, and "
                    "bring it to a bucket with featstore copy."
                )
            from featstore.storage.hdf5 import Hdf5Backend

            return Hdf5Backend(folder, generation)
        if generation.format == "zarr":
            from featstore.storage.zarr import ZarrBackend

            return ZarrBackend(folder, generation)
        raise StoreError(
            f"{folder} is stored as {generation.format!r}. Upgrade featstore to read it."
        )

    def begin(self) -> None:
        self.backend.create()
        stamp: Record = {"home": _home(self.folder)}
        stamp |= {"version": 4} if self.generation.scale != 1 else {}
        write_record(self.folder / GENERATION, asdict(self.generation) | stamp)

    def missing(self) -> list[int]:
        there = file_sizes(self.folder)
        return [p for p in self.generation.parts if not all(f in there for f in self._files(p))]

    def has(self, part: int) -> bool:
        return all(path.is_file() for path in self._files(part))

    def size(self) -> int:
        sizes = file_sizes(self.folder)
        return sum(sizes[self.backend.part_path(part)] for part in self.generation.parts)

    def write(self, part: int, values: Stored) -> None:
        """The record comes last: a part without one does not count."""
        stored = np.ascontiguousarray(values, self.generation.stored_dtype)
        self.drop(part)
        write_file(self.backend.part_path(part), content := self.backend.encode_part(stored))
        checksums = {
            "crc32c": chunk_checksums(stored, self.generation.chunk_rows),
            "file_crc32": _file_crc32([content]),
        }
        write_record(self.record_path(part), self._identity(part) | checksums)

    def drop(self, part: int) -> None:
        self.record_path(part).unlink(missing_ok=True)
        self._checksums.pop(part, None)

    def checksums(self, part: int) -> list[int]:
        if part not in self._checksums:
            self._checksums[part] = self._record(part)["crc32c"]
        return self._checksums[part]

    def checksum(self) -> str:
        """Of all the layer's values."""
        parts, scale = self.generation.parts, self.generation.scale
        return fingerprint([*in_bulk(self.folder, self.checksums, parts), *[scale] * (scale != 1)])

    def verify(self, part: int) -> None:
        """Checks the whole file, also the bytes that no read of featstore's would touch."""
        path, expected = self.backend.part_path(part), self._record(part).get("file_crc32")
        try:
            found = _file_crc32(blocks_of(path))
        except (FileNotFoundError, IsADirectoryError):
            found = None
        if expected is None:  # An earlier release wrote it.
            if found is None or not self.backend.damaged_metadata():
                self.read(self.generation.rows_of(part))
        elif found != expected:
            raise self._failure(path, "does not match its checksum")

    def fill(self, rows: Indices, values: Stored) -> None:
        for portion in portions_of(rows, values, self.generation.part_rows):
            self._fill_portion(portion)

    def _fill_portion(self, portion: Portion) -> None:
        part, generation = portion.number, self.generation
        expected = self.checksums(part)
        length = len(generation.rows_of(part))
        at_once = CHUNKS_AT_ONCE if isinstance(self.folder, Path) else _CHUNKS_PER_REQUEST
        try:
            with self.backend.open_part(part) as read_rows:
                fill_checked(portion, read_rows, generation, length, expected, at_once)
        except Exception as error:  # Damage makes h5py and zarr raise errors of many kinds.
            if is_of_the_system(error):
                raise
            if isinstance(error, StoreError) and self.folder.exists():
                raise
            path = self.backend.part_path(part)
            raise self._failure(path, f"is damaged ({error})") from error

    def _files(self, part: int) -> tuple[StorePath, StorePath]:
        return self.record_path(part), self.backend.part_path(part)

    def _identity(self, part: int) -> dict[str, object]:
        rows = self.generation.rows_of(part)
        return {"generation": self.generation.id, "first_row": rows.start, "rows": len(rows)}

    def _record(self, part: int) -> Record:
        path = self.record_path(part)
        record = read_record(path)
        if record is None:
            raise self._failure(path, "is missing")
        if any(record.get(key) != value for key, value in self._identity(part).items()):
            raise self._failure(path, "belongs to another part")
        return record

    def record_path(self, part: int) -> StorePath:
        return self.folder / f"part-{part:06d}.json"

    def _failure(self, path: StorePath, problem: str) -> StoreError:
        if not self.folder.exists():
            return DamageError.at(
                self.folder,
                "is missing",
                "If the layer was removed or replaced after it was opened, open it from the store "
                "again. If not, run its build again.",
            )
        return DamageError.at(path, problem if path.exists() else "is missing")


def read_generation(folder: StorePath) -> Generation | None:
    if (record := read_record(folder / GENERATION)) is None:
        return None
    if record.get("id") != folder.name:
        raise DamageError.at(folder / GENERATION, "belongs to another layer")
    return from_record(Generation, record)


def reusable_parts(layer: StorePath, is_named: Callable[[str], bool]) -> list[Parts]:
    """The generations in a layer's folder, less any that were moved there from another.

    Those of earlier releases do not say where they belong, so a name must know their id.
    """
    found = []
    for folder in matching(layer, "*/"):
        if (generation := read_generation(folder)) and (record := read_record(folder / GENERATION)):
            home = record.get("home")
            if home == _home(folder) or (home is None and is_named(generation.id)):
                found.append(Parts(folder, generation))
    return found


def _home(folder: StorePath) -> str:
    """The entry's id and the layer."""
    return "/".join(folder.parts[-3:-1])


def _file_crc32(blocks: Iterable[bytes]) -> int:
    # Not CRC32C: in a Zarr shard each chunk ends with its own, which cancels the data out.
    return reduce(lambda checksum, block: zlib.crc32(block, checksum), blocks, 0)
