"""Writes one layer part by part, in a safe precision, going on from what an earlier build left."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from featstore.errors import DamageError, StoreError
from featstore.fingerprints import fingerprint
from featstore.rows import Vectors, part_numbers, rows_of_part, rows_within
from featstore.storage.chunks import LayerReader
from featstore.storage.parts import Parts, read_generation
from featstore.storage.paths import PARTIAL, StorePath
from featstore.storage.records import SCALES, Generation, Layer
from featstore.storage.writing.precision import Narrow, safe_dtype, unscaled, wider_dtype

CHUNK_BYTES = 128 << 10
PART_BYTES = 384 << 20
"""Of float32, for one part of all of a model's layers. A larger part is gathered on disk."""
PART_ROWS = (1 << 10, 1 << 15)
"""Least and most: enough sentences to batch by length, few enough that a kill loses little."""

_MARK = 12
"""A copy's id ends with this much of the original's checksum. So a stopped one is known again."""

_LEAST_POOLED_ROWS = 128
_MANY_PARTS = 25_000
"""In all layers together. To have fewer files, parts grow."""
_MOST_LAYER_BYTES = 512 << 20
"""Of float32, for one part of one layer, which is in memory while it is written."""


@dataclass(frozen=True)
class LayerTarget:
    folder: StorePath
    rows: int
    width: int
    part_rows: int
    format: str
    dtype: str
    published: str | None
    """The generation that the entry's name has now."""
    run: str
    """Drawn for each build. The ids of new generations follow from it, so its workers agree."""
    lock: Callable[[], AbstractContextManager[None]]
    """Held to begin a generation."""
    is_pooled: bool = False
    """Its rows are texts or spans."""


class LayerWriter:
    verb = "Converting"

    def __init__(self, target: LayerTarget, earlier: list[Parts]) -> None:
        self._target = target

        def preference(parts: Parts) -> tuple[bool, int]:
            # Of two types, the wider is the one that an overflow called for.
            generation = parts.generation
            return generation.id != target.published, -list(SCALES).index(generation.dtype)

        found = sorted(earlier, key=preference)
        self._parts = next((p for p in found if p.generation.format == target.format), None)
        whole = (p for p in found if p.generation.format != target.format and not p.missing())
        self._source: LayerReader | None = next(whole, None)

    @property
    def can_copy(self) -> bool:
        """Whether all the values are stored elsewhere, so that nothing needs encoding."""
        return self._source is not None

    @property
    def has_begun(self) -> bool:
        return self._parts is not None

    @property
    def is_undecided(self) -> bool:
        """The first part that is written will decide the dtype."""
        return self._parts is None and self._target.dtype == "auto"

    def restore(self) -> None:
        if self._parts:
            self._parts.backend.create()

    def missing_bytes(self) -> tuple[int, int]:
        """At least and at most. Whether float16 is safe shows only in the first part."""
        rows, target = sum(len(self._rows_of(part)) for part in self.missing()), self._target
        if known := self._source or self._parts:
            return (rows * known.generation.row_bytes,) * 2
        most = 4 * rows * target.width
        return (most if target.dtype == "float32" else most // 2), most

    def missing(self) -> list[int]:
        if self._parts is None:
            return list(part_numbers(self._target.rows, self._target.part_rows))
        return self._parts.missing()

    def has(self, part: int) -> bool:
        return self._parts is not None and self._parts.has(part)

    def catch_up(self) -> bool:
        """Takes up what other processes of this build began. True if a layer had overflowed."""
        folders = {dtype: self._target.folder / self._id(dtype) for dtype in SCALES}
        while folders:
            dtype, folder = folders.popitem()
            if self._parts and self._parts.generation.dtype == dtype:
                break
            if generation := read_generation(folder):
                was_narrower = self.has_begun or any(map(read_generation, folders.values()))
                self._parts = Parts(folder, generation)
                return was_narrower
        return False

    def copy(self, part: int) -> int:
        """Returns the bytes of its values."""
        assert self._source is not None
        source = self._source.generation
        if self._parts is None or self._parts.generation.dtype != source.dtype:
            new = replace(source, id=self._id(source.dtype), format=self._target.format)
            self._parts = self._begin(new)
        self._parts.write(part, values := self._source.stored(source.rows_of(part)))
        return values.nbytes

    def write(self, part: int, values: Vectors, narrow: Narrow) -> bool:
        """True if the layer outgrew its type. Then `missing` lists the earlier parts again."""
        shape, dtype = (len(self._rows_of(part)), self._target.width), self._target.dtype
        if values.shape != shape:
            raise ValueError(f"Part {part} must have shape {shape}, not {values.shape}.")
        overflowed = False
        if self._parts is None:
            if dtype == "auto":
                dtype = safe_dtype(values, self._target.is_pooled, narrow)
            self._parts = self._begin(self._new(dtype))
        elif wider := wider_dtype(values, self._parts.generation.dtype, self._target.is_pooled):
            overflowed, self._parts = True, self._begin(self._new(wider))
        dtype = self._parts.generation.dtype
        self._parts.write(part, values if dtype == "float32" else narrow(unscaled(values, dtype)))
        return overflowed

    def finish(self) -> Layer:
        parts = self._parts
        assert parts is not None
        checksum = parts.checksum()
        parts.backend.finish()
        for litter in parts.folder.rglob(f"*{PARTIAL}") if isinstance(parts.folder, Path) else ():
            litter.unlink()
        return Layer(parts.generation, checksum, parts.size())

    def _rows_of(self, part: int) -> range:
        return rows_of_part(part, self._target.rows, self._target.part_rows)

    def _id(self, dtype: str) -> str:
        return fingerprint([self._target.run, self._target.folder.name, dtype])

    def _new(self, dtype: str) -> Generation:
        target = self._target
        return Generation(
            id=self._id(dtype),
            format=target.format,
            dtype=dtype,
            rows=target.rows,
            width=target.width,
            part_rows=target.part_rows,
            chunk_rows=choose_chunk_rows(target.width, dtype, target.part_rows),
        )

    def _begin(self, generation: Generation) -> Parts:
        parts = Parts(self._target.folder / generation.id, generation)
        with self._target.lock():
            parts.begin()
        return parts


class LayerCopier(LayerWriter):
    """From its original in another store. It proves that the two are the same."""

    verb = "Copying"

    def __init__(
        self, target: LayerTarget, earlier: list[Parts], original: LayerReader, checksum: str
    ) -> None:
        self._checksum, self._copied = checksum, False
        super().__init__(target, list(filter(self._is_copy, earlier)))
        self._source = self._source or original

    def copy(self, part: int) -> int:
        self._copied = True
        return super().copy(part)

    def finish(self) -> Layer:
        layer, parts = super().finish(), self._parts
        assert parts is not None
        if layer.checksum != self._checksum:
            raise StoreError(f"{parts.folder} differs from its original. Run the copy again.")
        is_new = self._copied or layer.generation.id != self._target.published
        for part in layer.generation.parts if is_new else ():
            try:
                parts.verify(part)
            except DamageError as error:
                parts.drop(part)
                raise StoreError(
                    f"{error.path} did not arrive whole. Run the copy again, which replaces it."
                ) from None
        return layer

    def _is_copy(self, parts: Parts) -> bool:
        """Not what the same model gave on another machine, which differs in its last bits."""
        if parts.missing():
            return parts.generation.id.endswith(self._checksum[:_MARK])
        return parts.checksum() == self._checksum

    def _id(self, dtype: str) -> str:
        return super()._id(dtype)[:-_MARK] + self._checksum[:_MARK]


def choose_part_rows(widths: Sequence[int], tokens_per_row: int = 1, rows: int = 0) -> int:
    """Row counts are powers of two, so that chunks and parts nest."""
    least, most = PART_ROWS
    # A row that takes a whole text to make is more work to lose.
    quick = max(rows_within(most, tokens_per_row), min(least, _LEAST_POOLED_ROWS))
    chosen = min(max(rows_within(PART_BYTES, 4 * sum(widths)), least), quick)
    most, layers = (
        min(most, rows_within(_MOST_LAYER_BYTES, 4 * max(widths))),
        sum(map(bool, widths)),
    )
    while chosen < most and rows * layers > chosen * _MANY_PARTS:
        chosen *= 2
    return chosen


def choose_chunk_rows(width: int, dtype: str, part_rows: int) -> int:
    # Half as much again, to get the power of two nearest to CHUNK_BYTES.
    return min(
        rows_within(CHUNK_BYTES * 3 // 2, width * (4 if dtype == "float32" else 2)), part_rows
    )
