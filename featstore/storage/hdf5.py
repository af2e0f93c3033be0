"""HDF5: a file per part, because a writer killed inside one large file can ruin all of it."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py
import numpy as np

from featstore.errors import DamageError
from featstore.rows import Indices
from featstore.storage.backends import ARRAY, ReadRows, Stored
from featstore.storage.geometry import Generation
from featstore.storage.places import write_file
from featstore.storage.records import crc32c, read_record, write_record


class Hdf5Backend:
    def __init__(self, folder: Path, generation: Generation) -> None:
        self._folder, self._generation = folder, generation
        self.public_path = folder / "layer.h5"
        self._seal = folder / "layer.json"
        self._offsets: dict[int, Indices] = {}

    def part_path(self, part: int) -> Path:
        # With the generation in its name, no other file can stand in for a missing part when
        # HDF5 looks for the virtual dataset's sources in the current folder.
        return self._folder / f"part-{part:06d}-{self._generation.id[:8]}.h5"

    def create(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)

    def encode_part(self, values: Stored) -> bytes:
        chunks = (min(self._generation.chunk_rows, len(values)), self._generation.width)
        settings = {"data": values, "chunks": chunks, "fillvalue": np.nan}
        return file_image(lambda file: file.create_dataset(ARRAY, **settings))

    def finish(self) -> None:
        """Join the parts in a virtual dataset, for outside readers only."""
        if self.public_path.exists() and not self.damaged_metadata():
            return
        generation = self._generation
        layout = h5py.VirtualLayout((generation.rows, generation.width), generation.stored_dtype)
        for part in generation.parts:
            rows = generation.rows_of(part)
            layout[rows.start : rows.stop] = h5py.VirtualSource(
                self.part_path(part).name, ARRAY, shape=(len(rows), generation.width)
            )
        image = file_image(
            lambda file: file.create_virtual_dataset(ARRAY, layout, fillvalue=np.nan)
        )
        # The seal first, or a kill would leave what passes for an earlier release's file.
        write_record(self._seal, self._sealing(image))
        write_file(self.public_path, image)

    def damaged_metadata(self) -> Path | None:
        try:
            sealed = read_record(self._seal)
        except DamageError:
            return self._seal
        if not self.public_path.is_file():
            intact = False
        elif sealed is None:  # An earlier release wrote it.
            intact = self._joins_our_parts()
        else:
            intact = sealed == self._sealing(self.public_path.read_bytes())
        return None if intact else self.public_path

    def _sealing(self, image: bytes) -> dict[str, object]:
        return {"generation": self._generation.id, "crc32c": crc32c(image)}

    def _joins_our_parts(self) -> bool:
        ours = [self.part_path(part).name for part in self._generation.parts]
        with (
            suppress(OSError, KeyError, RuntimeError, ValueError),
            h5py.File(self.public_path) as file,
        ):
            return [source.file_name for source in file[ARRAY].virtual_sources()] == ours
        return False

    @contextmanager
    def open_part(self, part: int) -> Iterator[ReadRows]:
        if part not in self._offsets:
            self._offsets[part] = self._find_chunks(part)
        offsets, step = self._offsets[part], self._generation.chunk_rows
        # Without HDF5, which is slow to open a file, and lets one thread read at a time.
        with self.part_path(part).open("rb", buffering=0) as file:

            def read_rows(start: int, values: Stored) -> None:
                for row in range(0, len(values), step):
                    chunk = values[row : row + step]
                    file.seek(offsets[(start + row) // step])
                    if file.readinto(chunk.data) != chunk.nbytes:
                        raise ValueError("it is cut short")

            yield read_rows

    def _find_chunks(self, part: int) -> Indices:
        """Where each begins in the file. A wrong place would show in the chunk's checksum."""
        with h5py.File(self.part_path(part), "r") as file:
            dataset, generation = file[ARRAY], self._generation
            # A damaged header can change the meaning of intact bytes.
            shape = (len(generation.rows_of(part)), generation.width)
            if (dataset.dtype, dataset.shape) != (generation.stored_dtype, shape):
                raise ValueError(f"it holds {dataset.dtype} of shape {dataset.shape}")
            offsets: list[int] = []
            dataset.id.chunk_iter(lambda chunk: offsets.append(chunk.byte_offset))
        return np.array(offsets, np.int64)


def file_image(fill: Callable[[h5py.File], object]) -> bytes:
    """Made in memory, because HDF5 crashes the process if a write of its own meets a full disk."""
    image = io.BytesIO()  # HDF5's own driver for memory takes eight times as long.
    with h5py.File(image, "w", rdcc_nbytes=0) as file:
        fill(file)
    return image.getvalue()
