"""HDF5: a file per part, because a writer killed inside one large file can ruin all of it."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py
import numpy as np

from featstore.errors import DamageError, is_of_the_system
from featstore.fingerprints import fingerprint
from featstore.rows import Indices, runs
from featstore.storage.chunks import ARRAY, ReadRows, Stored
from featstore.storage.paths import write_file
from featstore.storage.records import Generation, crc32c, read_record, write_record

MOST_OPEN_PARTS = 16
"""A virtual dataset keeps its source files open, and reads as NaN each that the system refuses.

So more parts are joined as external storage, whose files HDF5 closes after each read.
"""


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

        def fill(file: h5py.File) -> None:
            settings = {"chunks": chunks, "fillvalue": np.nan}
            dataset = file.create_dataset(ARRAY, values.shape, self._type, **settings)
            dataset.id.write(h5py.h5s.ALL, h5py.h5s.ALL, values, self._type.id)

        return file_image(fill)

    @property
    def _type(self) -> h5py.Datatype:
        """A scale is another bias of the exponent, so HDF5 itself gives readers the true values."""
        generation = self._generation
        kind = h5py.h5t.py_create(generation.stored_dtype).copy()
        kind.set_ebias(kind.get_ebias() + 1 - generation.scale.bit_length())
        return h5py.Datatype(kind)

    def finish(self) -> None:
        """Join the parts in a virtual dataset, for outside readers only."""
        is_whole = self.public_path.exists() and not self.damaged_metadata()
        sources = self._sources()
        if is_whole and (read_record(self._seal) or {}).get("sources") == sources:
            return
        self._offsets.clear()
        image = file_image(self._join)
        # The seal first, or a kill would leave what passes for an earlier release's file.
        write_record(self._seal, self._sealing(image) | ({"sources": sources} if sources else {}))
        write_file(self.public_path, image)

    def _join(self, file: h5py.File) -> None:
        generation = self._generation
        layout = h5py.VirtualLayout((generation.rows, generation.width), self._type.dtype)
        for part in generation.parts:
            rows = generation.rows_of(part)
            source, shape = (self.part_path(part).name, ARRAY), (len(rows), generation.width)
            if len(generation.parts) > MOST_OPEN_PARTS:
                source = ".", f"parts/{part}"
                file.create_dataset(source[1], shape, self._type, external=self._byte_ranges(part))
            layout[rows.start : rows.stop] = h5py.VirtualSource(*source, shape=shape)
        file.create_virtual_dataset(ARRAY, layout, fillvalue=np.nan)

    def _byte_ranges(self, part: int) -> list[tuple[str, int, int]]:
        """HDF5 would look for a relative path in the reader's current folder."""
        path, generation = str(self.part_path(part).absolute()), self._generation
        try:
            offsets = self._find_chunks(part)
        except Exception as error:
            if is_of_the_system(error):
                raise
            # Until a repair has replaced this part, reading it fails on a file that is not there.
            return [(f"{path}.damaged", 0, generation.part_rows * generation.row_bytes)]
        size = generation.chunk_rows * generation.row_bytes
        joined = runs(np.diff(offsets) != size)
        return [(path, int(offsets[run.start]), (run.stop - run.start) * size) for run in joined]

    def _sources(self) -> str | None:
        """Changes when byte ranges no longer hold: the store has moved, or a part is new."""
        if len(self._generation.parts) <= MOST_OPEN_PARTS:
            return None
        parts = map(self.part_path, self._generation.parts)
        times = [path.exists() and path.stat().st_mtime_ns for path in parts]
        return fingerprint([str(self._folder.absolute()), times])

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
            intact = sealed.items() >= self._sealing(self.public_path.read_bytes()).items()
        return None if intact else self.public_path

    def _sealing(self, image: bytes) -> dict[str, object]:
        return {"generation": self._generation.id, "crc32c": crc32c(image)}

    def _joins_our_parts(self) -> bool:
        ours = [self.part_path(part).name for part in self._generation.parts]
        image = io.BytesIO(self.public_path.read_bytes())
        errors = (OSError, KeyError, RuntimeError, ValueError, OverflowError)
        with suppress(*errors), h5py.File(image) as file:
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
        # Through Python's file, on which HDF5 takes no lock. A part never changes, so needs none.
        with self.part_path(part).open("rb") as raw, h5py.File(raw) as file:
            dataset, generation = file[ARRAY], self._generation
            # A damaged header can change the meaning of intact bytes.
            shape = (len(generation.rows_of(part)), generation.width)
            if (dataset.id.get_type(), dataset.shape) != (self._type.id, shape):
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
