"""How a layer is cut into parts and chunks. Row counts are powers of two, so they nest."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

CHUNK_BYTES = 128 << 10
PART_BYTES = 384 << 20
"""At most this much float32 for one part of all of a model's layers."""
PART_ROWS = (1 << 10, 1 << 15)
"""Least and most: enough sentences to batch by length, few enough that a kill loses little."""


@dataclass(frozen=True)
class Generation:
    """One writing of one layer: what is fixed before its first part."""

    id: str
    format: str
    dtype: str
    rows: int
    width: int
    part_rows: int
    chunk_rows: int

    @property
    def parts(self) -> range:
        return part_numbers(self.rows, self.part_rows)

    @property
    def stored_dtype(self) -> np.dtype[np.floating]:
        return np.dtype(self.dtype).newbyteorder("<")

    @property
    def row_bytes(self) -> int:
        return self.width * self.stored_dtype.itemsize

    def rows_of(self, part: int) -> range:
        return rows_of_part(part, self.rows, self.part_rows)


def part_numbers(rows: int, part_rows: int) -> range:
    return range(-(-rows // part_rows))


def rows_of_part(part: int, rows: int, part_rows: int) -> range:
    return range(part * part_rows, min((part + 1) * part_rows, rows))


def rows_within(size: int, row_bytes: int) -> int:
    """The largest power of two of rows that fits in `size` bytes, and at least one."""
    return 1 << (max(size // row_bytes, 1).bit_length() - 1)


def choose_part_rows(widths: Iterable[int]) -> int:
    least, most = PART_ROWS
    return min(max(rows_within(PART_BYTES, 4 * sum(widths)), least), most)


def choose_chunk_rows(width: int, dtype: str, part_rows: int) -> int:
    # Half as much again, to get the power of two nearest to CHUNK_BYTES.
    return min(rows_within(CHUNK_BYTES * 3 // 2, width * np.dtype(dtype).itemsize), part_rows)
