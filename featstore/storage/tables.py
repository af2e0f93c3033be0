"""Parquet tables: named by their content, checksummed, and read by row group."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from featstore.errors import DamageError
from featstore.fingerprints import ListFingerprint, canonical, fingerprint
from featstore.paths import scratch_folder
from featstore.rows import Rows, as_indices, within
from featstore.storage.paths import PARTIAL, StorePath, sync, write_file
from featstore.storage.records import crc32c, file_crc32c, read_record, write_record

GROUP_ROWS = 1 << 15
_GROUP_BYTES = 4 << 20
"""A group of long texts ends sooner."""

_ADVICE = "Run the build again, or featstore label if that added it. Nothing will be encoded."


class Table:
    def __init__(self, folder: StorePath, name: str) -> None:
        self.name = name
        self.path = folder / f"{name}.parquet"
        self.record_path = folder / f"{name}.json"
        self._verified: tuple[int, int] | None = None
        self._checksum = 0

    def verify(self) -> None:
        """Checks the whole file on first use, and again if it has changed since."""
        try:
            status = self.path.stat()
        except FileNotFoundError:
            raise self._gone() from None
        if self._verified != (status.st_size, status.st_mtime_ns):
            self._require(checksum := file_crc32c(self.path))
            self._verified, self._checksum = (status.st_size, status.st_mtime_ns), checksum

    def content(self) -> bytes:
        """The whole file, checked."""
        try:
            data = self.path.read_bytes()
        except FileNotFoundError:
            raise self._gone() from None
        self._require(crc32c(data))
        return data

    def size(self) -> int:
        return self.path.stat().st_size

    def keep(self) -> None:
        """Brings it into the cache, if it is read through one."""

    def checksum(self) -> int:
        self.verify()
        return self._checksum

    def is_intact(self) -> bool:
        try:
            self.verify()
        except DamageError:
            return False
        return True

    def seal(self, checksum: int) -> None:
        write_record(self.record_path, self._record(checksum))

    def copy_to(self, folder: StorePath) -> None:
        copy = Table(folder, self.name)
        if not copy.is_intact():
            write_file(copy.path, content := self.content())
            copy.seal(crc32c(content))

    @property
    def names(self) -> list[str]:
        with self._open() as file:
            return list(file.schema_arrow.names)

    def column(self, name: str, rows: Rows) -> pa.ChunkedArray:
        """The values at ascending rows."""
        return pa.chunked_array(list(self.by_group(name, rows)))

    def codes(self, name: str, rows: Rows) -> tuple[NDArray[np.int32], list[str]]:
        """Each row's index among the sorted distinct values (-1 for none), and those values."""
        seen: dict[object, int] = {}
        arrays = []
        for array in self.by_group(name, rows):
            encoded = array.dictionary_encode()
            known = [seen.setdefault(value, len(seen)) for value in encoded.dictionary.to_pylist()]
            arrays.append(np.array([*known, -1], np.int32)[encoded.indices.fill_null(-1)])
        values = sorted(seen)  # type: ignore[type-var]
        ranks = np.full(len(values) + 1, -1, np.int32)
        ranks[[seen[value] for value in values]] = np.arange(len(values))
        return ranks[np.concatenate(arrays)], [str(value) for value in values]

    def by_group(self, name: str, rows: Rows) -> Iterator[pa.Array]:
        """The values at ascending rows, a row group at a time; always at least once."""
        with self._open() as file:
            if not len(rows):
                yield pa.array([], file.schema_arrow.field(name).type)
            stop = 0
            for group in range(file.num_row_groups):
                start, stop = stop, stop + file.metadata.row_group(group).num_rows
                wanted = within(rows, range(start, stop))
                if len(wanted):
                    # By position: pyarrow takes a dot in a column's name for nesting.
                    position = file.schema_arrow.get_field_index(name)
                    values = file.reader.read_row_group(group, [position], use_threads=False)
                    if not isinstance(wanted, range) or len(wanted) < len(values):
                        values = values.take(as_indices(wanted) - start)
                    yield values.column(0).combine_chunks()

    def _open(self) -> pq.ParquetFile:
        self.verify()
        return pq.ParquetFile(self.path)

    def _record(self, checksum: int) -> dict[str, object]:
        return {"table": self.name, "crc32c": checksum}

    def _require(self, checksum: int) -> None:
        if read_record(self.record_path, _ADVICE) != self._record(checksum):
            raise DamageError.at(self.path, "does not match its checksum", _ADVICE)

    def _gone(self) -> DamageError:
        advice = f"If its entry was removed or replaced, open the store again. If not: {_ADVICE}"
        return DamageError.at(self.path, "is gone", advice)


class TableWriter:
    """Streams rows into a table, whose name is known only at the end."""

    def __init__(self, folder: StorePath, kind: str, schema: pa.Schema) -> None:
        self._kind, self._schema, self._home, self._stack = kind, schema, folder, ExitStack()
        if not isinstance(folder, Path):
            folder = self._stack.enter_context(scratch_folder())
        folder.mkdir(parents=True, exist_ok=True)
        self._aside = folder / f"{kind}-{fingerprint(schema.names)}{PARTIAL}"
        self._file = pq.ParquetWriter(self._aside, schema, compression="zstd")
        self._held: list[pa.Table] = []
        self._hashes = [ListFingerprint() for _ in schema]
        self.rows = self._written = self._held_bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
        self._aside.unlink(missing_ok=True)
        self._stack.close()

    def extend(self, *columns: Sequence[object] | pa.Array | pa.ChunkedArray) -> None:
        self._held.append(pa.table(list(columns), schema=self._schema))
        self.rows += len(self._held[-1])
        self._held_bytes += self._held[-1].nbytes
        if self.rows - self._written >= GROUP_ROWS or self._held_bytes >= _GROUP_BYTES:
            self._flush()

    def pad_to(self, rows: int) -> None:
        while (count := min(rows - self.rows, GROUP_ROWS)) > 0:
            self.extend(*(pa.nulls(count, kind) for kind in self._schema.types))

    def finish(self) -> str:
        self._flush()
        self._file.close()
        content = dict(zip(self._schema.names, (h.result() for h in self._hashes), strict=True))
        table = Table(self._aside.parent, f"{self._kind}-{fingerprint(content)}")
        sync(self._aside)
        self._aside.replace(self._aside.with_name(table.path.name))
        table.seal(file_crc32c(table.path))
        if self._home != self._aside.parent:
            table.copy_to(self._home)
        return table.name

    def _flush(self) -> None:
        if self.rows > self._written:
            table = pa.concat_tables(self._held).combine_chunks()
            self._file.write_table(table)
            for column, content in zip(table.columns, self._hashes, strict=True):
                content.update(_as_json(column.combine_chunks()))
        self._held, self._written, self._held_bytes = [], self.rows, 0


def _as_json(values: pa.Array) -> pa.Buffer:
    """Each value with a comma after it. Only the distinct ones pass through Python."""
    if pa.types.is_list(values.type):
        return pa.py_buffer(canonical(values.to_pylist())[1:-1] + b",")
    encoded = values.dictionary_encode(null_encoding="encode")
    lines = json.dumps(encoded.dictionary.to_pylist(), separators=(",\n", ":"), allow_nan=False)
    items = pa.array(f"{lines[1:-1]},".split("\n"), pa.string()).take(encoded.indices)
    return items.buffers()[2][: pc.sum(pc.binary_length(items)).as_py()]
