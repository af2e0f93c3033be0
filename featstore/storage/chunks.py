"""Reading rows from chunks that each have a checksum, wherever they are kept."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from featstore.rows import Indices, Rows, Vectors, as_indices, runs
from featstore.storage.paths import StorePath
from featstore.storage.records import Generation, crc32c

ARRAY = "activations"
CHUNKS_AT_ONCE = 8
"""So few stay in the processor's cache from their reading to their conversion."""

_WIDENED_AT_ONCE = 1 << 19
_SIGN_AND_LOW_BITS = np.int32(~0x7000_0000)
_EXPONENT_SHIFT = np.float32(2.0 ** (127 - 15))
_SUBNORMAL = np.ones(1, np.int32).view(np.float32)

Stored = NDArray[np.floating]
ReadRows = Callable[[int, Stored], object]
"""Fills a contiguous array with whole chunks, from a row on that begins one."""


class Backend(Protocol):
    """Moves one generation's bytes. Checking them is the reader's job."""

    @property
    def public_path(self) -> StorePath:
        """What plain h5py or zarr opens to see the whole layer."""

    def part_path(self, part: int) -> StorePath: ...

    def create(self) -> None:
        """Write, or restore, whatever the format needs beside the parts."""

    def encode_part(self, values: Stored) -> bytes:
        """The content of a part's file."""

    def finish(self) -> None:
        """Write, or restore, what needs all the parts."""

    def damaged_metadata(self) -> StorePath | None:
        """A file of a finished layer that `create` or `finish` would have to restore."""

    def open_part(self, part: int) -> AbstractContextManager[ReadRows]:
        """Rows count within the part."""


class Portion(NamedTuple):
    """The share of a read that one file holds."""

    number: int
    offsets: Indices
    """Ascending, and counted from the file's first row."""
    values: Stored
    """Where they go. Contiguous."""


class LayerReader(ABC):
    """Every read of activations goes through one, which checks the chunks that it touches.

    It holds no open file or connection, so it pickles to Dask and DataLoader workers.
    """

    generation: Generation

    @property
    @abstractmethod
    def identity(self) -> str:
        """Equal only for readers that give the same values."""

    def read(self, rows: Rows) -> Vectors:
        """Any rows in any order, from just the chunks that hold them."""
        indices = as_indices(rows)
        values = np.empty((len(indices), self.generation.width), np.float32)
        if not len(indices):
            return values
        if (indices[1:] <= indices[:-1]).any():
            distinct, places = np.unique(indices, return_inverse=True)
            return self.read(distinct)[places]
        if indices[0] < 0 or indices[-1] >= self.generation.rows:
            raise IndexError(f"Rows must be from 0 to {self.generation.rows - 1}.")
        self.fill(indices, values)
        if (scale := self.generation.scale) != 1:
            values *= scale
        return values

    def stored(self, rows: range) -> Stored:
        """Consecutive rows in the type that they are stored in. No cache keeps them."""
        values = np.empty((len(rows), self.generation.width), self.generation.stored_dtype)
        self.fill(as_indices(rows), values)
        return values

    @abstractmethod
    def fill(self, rows: Indices, values: Stored) -> None:
        """With what is stored, before any scale. `rows` ascend, and there is at least one."""


def portions_of(rows: Indices, values: Stored, file_rows: int) -> list[Portion]:
    numbers, offsets = np.divmod(rows, file_rows)
    found = runs(numbers[1:] > numbers[:-1])
    return [Portion(int(numbers[run.start]), offsets[run], values[run]) for run in found]


def spans_of(
    portion: Portion, chunk_rows: int, length: int, most: int
) -> Iterator[tuple[range, slice]]:
    """Runs of up to `most` whole chunks that a portion touches, each with its share of it."""
    chunks = portion.offsets // chunk_rows
    groups = chunks // most
    for run in runs((chunks[1:] > chunks[:-1] + 1) | (groups[1:] > groups[:-1])):
        first, last = int(chunks[run.start]), int(chunks[run.stop - 1]) + 1
        yield range(first * chunk_rows, min(last * chunk_rows, length)), run


def copy_rows(stored: Stored, offsets: Indices, values: Stored) -> None:
    """`offsets` ascend, and there is at least one."""
    first, stop = offsets[0], offsets[-1] + 1
    chosen = stored[first:stop] if stop - first == len(offsets) else stored[offsets]
    if chosen.dtype == values.dtype or chosen.itemsize != 2:
        values[:] = chosen
    else:
        widen(chosen, values)


def fill_checked(
    portion: Portion,
    read_rows: ReadRows,
    generation: Generation,
    length: int,
    expected: Sequence[int],
    at_once: int = CHUNKS_AT_ONCE,
) -> None:
    """From a file of `length` rows. Raises ValueError for chunks that are not as expected."""
    step, dtype = generation.chunk_rows, generation.stored_dtype
    buffer = np.empty((min(at_once * step, length), generation.width), dtype)
    for span, run in spans_of(portion, step, length, at_once):
        values = portion.values[run]
        stored = (
            values if (len(values), values.dtype) == (len(span), dtype) else buffer[: len(span)]
        )
        read_rows(span.start, stored)
        if chunk_checksums(stored, step) != expected[span.start // step : -(-span.stop // step)]:
            raise ValueError("its data does not match its checksum")
        if stored is not values:
            copy_rows(stored, portion.offsets[run] - span.start, values)


def chunk_checksums(stored: Stored, chunk_rows: int) -> list[int]:
    data = np.ascontiguousarray(stored).view(np.uint8)
    return [crc32c(data[row : row + chunk_rows].ravel()) for row in range(0, len(data), chunk_rows)]


def widen(narrow: NDArray[Any], wide: NDArray[Any]) -> None:
    """Finite float16 into float32: the bits of NumPy's cast, in an eighth of its time."""
    if not (_SUBNORMAL * _EXPONENT_SHIFT)[0]:  # As after torch.set_flush_denormal(True).
        wide[:] = narrow
        return
    step = max(_WIDENED_AT_ONCE // wide.shape[1], 1)
    for row in range(0, len(wide), step):
        values = wide[row : row + step]
        bits = values.view(np.int32)
        np.left_shift(narrow[row : row + step].view("<i2"), 13, out=bits, dtype=np.int32)
        bits &= _SIGN_AND_LOW_BITS
        values *= _EXPONENT_SHIFT
