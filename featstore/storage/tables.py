"""Parquet tables: named by their content, checksummed, and read by row group."""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from featstore.errors import DamageError
from featstore.fingerprints import ListFingerprint, fingerprint
from featstore.rows import Rows, as_indices, within
from featstore.storage.records import (
    PARTIAL,
    file_crc32c,
    read_record,
    sync,
    write_record,
    written_aside,
)

GROUP_ROWS = 1 << 15

_ADVICE = "Run the build again, or featstore label if that added it. Nothing will be encoded."


class Table:
    def __init__(self, folder: Path, name: str) -> None:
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
            advice = (
                f"If its entry was removed or replaced, open the store again. If not: {_ADVICE}"
            )
            raise DamageError.at(self.path, "is gone", advice) from None
        if self._verified != (status.st_size, status.st_mtime_ns):
            record = read_record(self.record_path, _ADVICE)
            if record is None or record != self._record():
                raise DamageError.at(self.path, "does not match its checksum", _ADVICE)
            self._verified, self._checksum = (status.st_size, status.st_mtime_ns), record["crc32c"]

    def checksum(self) -> int:
        self.verify()
        return self._checksum

    def is_intact(self) -> bool:
        try:
            self.verify()
        except DamageError:
            return False
        return True

    def seal(self) -> None:
        write_record(self.record_path, self._record())

    def copy_to(self, folder: Path) -> None:
        copy = Table(folder, self.name)
        if not copy.is_intact():
            self.verify()
            with written_aside(copy.path) as aside:
                shutil.copyfile(self.path, aside)
            copy.seal()

    def column(self, name: str, rows: Rows) -> pa.ChunkedArray:
        """The values at ascending rows."""
        return pa.chunked_array(list(self.pieces(name, rows)))

    def codes(self, name: str, rows: Rows) -> tuple[NDArray[np.int32], list[str]]:
        """Each row's index among the sorted distinct values (-1 for none), and those values."""
        seen: dict[object, int] = {}
        pieces = []
        for piece in self.pieces(name, rows):
            encoded = piece.dictionary_encode()
            known = [seen.setdefault(value, len(seen)) for value in encoded.dictionary.to_pylist()]
            pieces.append(np.array([*known, -1], np.int32)[encoded.indices.fill_null(-1)])
        values = sorted(seen)  # type: ignore[type-var]
        ranks = np.full(len(values) + 1, -1, np.int32)
        ranks[[seen[value] for value in values]] = np.arange(len(values))
        return ranks[np.concatenate(pieces)], [str(value) for value in values]

    def pieces(self, name: str, rows: Rows) -> Iterator[pa.Array]:
        """The values at ascending rows, a row group at a time; always at least one piece."""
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
                    yield values.column(0).take(as_indices(wanted) - start).combine_chunks()

    def _open(self) -> pq.ParquetFile:
        self.verify()
        return pq.ParquetFile(self.path)

    def _record(self) -> dict[str, object]:
        return {"table": self.name, "crc32c": file_crc32c(self.path)}


class TableWriter:
    """Streams rows into a table, whose name is known only at the end."""

    def __init__(self, folder: Path, kind: str, schema: pa.Schema) -> None:
        self._kind, self._schema = kind, schema
        self._aside = folder / f"{kind}-{fingerprint(schema.names)}{PARTIAL}"
        self._file = pq.ParquetWriter(self._aside, schema, compression="zstd")
        self._buffers: list[list[object]] = [[] for _ in schema]
        self._hashes = [ListFingerprint() for _ in schema]
        self.rows = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
        self._aside.unlink(missing_ok=True)

    def extend(self, *columns: Iterable[object]) -> None:
        before = len(self._buffers[0])
        for buffer, values in zip(self._buffers, columns, strict=True):
            buffer.extend(values)
        self.rows += len(self._buffers[0]) - before
        if len(self._buffers[0]) >= GROUP_ROWS:
            self._flush()

    def pad_to(self, rows: int) -> None:
        while self.rows < rows:
            self.extend(*[[None] * min(rows - self.rows, GROUP_ROWS)] * len(self._schema))

    def finish(self) -> str:
        self._flush()
        self._file.close()
        content = dict(zip(self._schema.names, (h.result() for h in self._hashes), strict=True))
        table = Table(self._aside.parent, f"{self._kind}-{fingerprint(content)}")
        sync(self._aside)
        self._aside.replace(table.path)
        table.seal()
        return table.name

    def _flush(self) -> None:
        if self._buffers[0]:
            self._file.write_table(pa.table(self._buffers, schema=self._schema))
            for buffer, content in zip(self._buffers, self._hashes, strict=True):
                content.extend(buffer)
                buffer.clear()
