"""Writes one layer part by part, going on from whatever an earlier build left."""

import logging
from collections.abc import Callable
from pathlib import Path

from featstore.fingerprints import random_id
from featstore.rows import Vectors
from featstore.storage.backends import Stored
from featstore.storage.geometry import Generation, choose_chunk_rows, part_numbers, rows_of_part
from featstore.storage.names import Layer
from featstore.storage.parts import Parts
from featstore.storage.precision import overflows_float16, safe_dtype
from featstore.storage.records import PARTIAL

log = logging.getLogger(__name__)

Narrow = Callable[[Vectors], Stored]
"""Casts to float16. The caller brings it, since it may have torch, whose cast is the faster."""


class LayerWriter:
    def __init__(
        self,
        folder: Path,
        earlier: list[Parts],
        *,
        rows: int,
        width: int,
        part_rows: int,
        format: str,
        dtype: str,
    ) -> None:
        self._folder, self._format, self._dtype = folder, format, dtype
        self._rows, self._width, self._part_rows = rows, width, part_rows
        # float32 first: beside float16, it is the one that an overflow called for.
        found = sorted(earlier, key=lambda parts: parts.generation.dtype != "float32")
        self._parts = next((p for p in found if p.generation.format == format), None)
        whole = (p for p in found if p.generation.format != format and not p.missing())
        self._other_format = next(whole, None)

    @property
    def can_copy(self) -> bool:
        """Whether the other format holds all the values, so that nothing needs encoding."""
        return self._other_format is not None

    def restore(self) -> None:
        if self._parts:
            self._parts.backend.create()

    def missing_bytes(self) -> tuple[int, int]:
        """At least and at most. Whether float16 is safe shows only in the first part."""
        rows = sum(len(rows_of_part(part, self._rows, self._part_rows)) for part in self.missing())
        if known := self._other_format or self._parts:
            return (rows * known.generation.row_bytes,) * 2
        return rows * self._width * (4 if self._dtype == "float32" else 2), rows * self._width * 4

    def missing(self) -> list[int]:
        if self._parts is None:
            return list(part_numbers(self._rows, self._part_rows))
        return self._parts.missing()

    def copy(self, part: int) -> None:
        assert self._other_format is not None
        source = self._other_format
        if self._parts is None or self._parts.generation.dtype != source.generation.dtype:
            self._parts = self._begin(source.generation.dtype)
        self._parts.write(part, source.read(source.generation.rows_of(part)))

    def write(self, part: int, values: Vectors, narrow: Narrow) -> None:
        """After an overflow, `missing` lists the earlier parts again."""
        shape = (len(rows_of_part(part, self._rows, self._part_rows)), self._width)
        if values.shape != shape:
            raise ValueError(f"Part {part} must have shape {shape}, not {values.shape}.")
        if self._parts is None:
            self._parts = self._begin(safe_dtype(values) if self._dtype == "auto" else self._dtype)
        elif self._parts.generation.dtype == "float16" and overflows_float16(values):
            log.warning(
                "Layer %s has values too large for float16, so it is encoded again as float32.",
                self._folder.name,
            )
            self._parts = self._begin("float32")
        wide = self._parts.generation.dtype == "float32"
        self._parts.write(part, values if wide else narrow(values))

    def finish(self) -> Layer:
        parts = self._parts
        assert parts is not None
        generation = parts.generation
        checksum = parts.checksum()
        parts.backend.finish()
        for litter in parts.folder.rglob(f"*{PARTIAL}"):
            litter.unlink()
        size = sum(parts.backend.part_path(part).stat().st_size for part in generation.parts)
        return Layer(generation, checksum, size)

    def _begin(self, dtype: str) -> Parts:
        generation = Generation(
            id=random_id(),
            format=self._format,
            dtype=dtype,
            rows=self._rows,
            width=self._width,
            part_rows=self._part_rows,
            chunk_rows=choose_chunk_rows(self._width, dtype, self._part_rows),
        )
        parts = Parts(self._folder / generation.id, generation)
        parts.begin()
        return parts
