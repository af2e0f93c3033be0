"""HDF5: a file per part, because a writer killed inside one large file can ruin all of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import h5py
import numpy as np

from featstore.errors import DamageError
from featstore.storage.backends import ARRAY, ReadRows, Stored
from featstore.storage.geometry import Generation
from featstore.storage.records import file_crc32c, read_record, write_record, written_aside


class Hdf5Backend:
    def __init__(self, folder: Path, generation: Generation) -> None:
        self._folder, self._generation = folder, generation
        self.public_path = folder / "layer.h5"
        self._seal = folder / "layer.json"

    def part_path(self, part: int) -> Path:
        # With the generation in its name, no other file can stand in for a missing part when
        # HDF5 looks for the virtual dataset's sources in the current folder.
        return self._folder / f"part-{part:06d}-{self._generation.id[:8]}.h5"

    def create(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)

    def write_part(self, part: int, values: Stored) -> None:
        chunks = (min(self._generation.chunk_rows, len(values)), self._generation.width)
        with _new_file(self.part_path(part)) as file:
            file.create_dataset(ARRAY, data=values, chunks=chunks, fillvalue=np.nan)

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
        self._seal.unlink(missing_ok=True)
        with _new_file(self.public_path) as file:
            file.create_virtual_dataset(ARRAY, layout, fillvalue=np.nan)
        write_record(self._seal, self._checksum())

    def damaged_metadata(self) -> Path | None:
        try:
            sealed = read_record(self._seal)
        except DamageError:
            return self._seal
        # Earlier releases wrote no checksum of it.
        intact = self.public_path.is_file() and sealed in (None, self._checksum())
        return None if intact else self.public_path

    def _checksum(self) -> dict[str, object]:
        return {"generation": self._generation.id, "file_crc32c": file_crc32c(self.public_path)}

    @contextmanager
    def open_part(self, part: int) -> Iterator[ReadRows]:
        # Reads are whole chunks, so HDF5's chunk cache would only add a copy.
        with h5py.File(self.part_path(part), "r", rdcc_nbytes=0) as file:
            dataset = file[ARRAY]
            yield lambda start, stop: dataset[start:stop]


@contextmanager
def _new_file(path: Path) -> Iterator[h5py.File]:
    """Made in memory, because HDF5 crashes the process if a write of its own meets a full disk."""
    with h5py.File(uuid4().hex, "w", driver="core", backing_store=False) as file:
        yield file
        file.flush()
        image = file.id.get_file_image()
    with written_aside(path) as aside:
        aside.write_bytes(image)
