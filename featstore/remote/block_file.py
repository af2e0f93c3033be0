"""One cached block: an HDF5 file with a contiguous dataset, and checksums after its end.

h5py opens it. featstore goes straight to the bytes, which needs no copy and no global lock, and
never parses a damaged header.
"""

from functools import lru_cache
from pathlib import Path

import h5py
import numpy as np

from featstore.remote.cache import note_use
from featstore.storage.backends import ARRAY, Stored
from featstore.storage.chunks import Portion, chunk_checksums, fill_checked
from featstore.storage.geometry import Generation
from featstore.storage.hdf5 import file_image
from featstore.storage.records import crc32c

_NUMBER = np.dtype("<u4")


def block_file(path: Path, stored: Stored, chunk_rows: int) -> list[bytes | memoryview]:
    """Its content, in fragments."""
    head, tail = _frame(stored.shape, stored.dtype)
    checksums = np.array(chunk_checksums(stored, chunk_rows), _NUMBER) ^ _mask(path)
    return [head, stored.data, tail, np.append(checksums, len(head)).astype(_NUMBER).tobytes()]


def read_block(path: Path, portion: Portion, generation: Generation, length: int) -> bool:
    """False if the file is missing or damaged."""
    try:
        with path.open("rb") as file:
            file.seek(-_NUMBER.itemsize * (-(-length // generation.chunk_rows) + 1), 2)
            numbers = np.frombuffer(file.read(), _NUMBER)

            def read_rows(start: int, values: Stored) -> None:
                file.seek(int(numbers[-1]) + start * generation.row_bytes)
                file.readinto(values.data)

            fill_checked(
                portion, read_rows, generation, length, (numbers[:-1] ^ _mask(path)).tolist()
            )
    except (OSError, ValueError):
        return False
    note_use(path)
    return True


def _mask(path: Path) -> np.uint32:
    """Ties checksums to the layer's version and the block's number, so a moved file fails."""
    return np.uint32(crc32c(f"{path.parent.name}/{path.name}".encode()))


@lru_cache(maxsize=64)
def _frame(shape: tuple[int, ...], dtype: np.dtype[np.floating]) -> tuple[bytes, bytes]:
    """What HDF5 puts before and after the values."""
    zeros, offsets = np.zeros(shape, dtype), list[int]()

    def fill(file: h5py.File) -> None:
        offsets.append(file.create_dataset(ARRAY, data=zeros).id.get_offset())

    image = file_image(fill)
    return image[: offsets[0]], image[offsets[0] + zeros.nbytes :]
