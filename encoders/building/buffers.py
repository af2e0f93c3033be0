"""Where a part's vectors gather until it is written: in memory, or on disk if they are many."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featstore.rows import Indices, Vectors
from featstore.storage.writing import layers as layer_writing

_ROWS_AT_ONCE = 1024


class MissingPart(NamedTuple):
    site: str
    number: int
    rows: range
    widths: dict[int, int]
    """Of the layers that lack it."""

    @property
    def size(self) -> int:
        return len(self.rows) * sum(self.widths.values())


class PartBuffer(Mapping[int, Vectors]):
    """Gives each layer's vectors, once all have been put."""

    def __init__(self, part: MissingPart) -> None:
        self.part = part
        edges = len(part.rows) * np.cumsum([0, *part.widths.values()])
        self._starts = dict(zip(part.widths, edges.tolist(), strict=False))

    @abstractmethod
    def put(self, places: Indices, layers: Mapping[int, Vectors]) -> None: ...

    def __iter__(self) -> Iterator[int]:
        return iter(self.part.widths)

    def __len__(self) -> int:
        return len(self.part.widths)


class _InMemory(PartBuffer):
    def __init__(self, part: MissingPart, memory: Vectors) -> None:
        super().__init__(part)
        self._memory = memory

    def put(self, places: Indices, layers: Mapping[int, Vectors]) -> None:
        for layer, vectors in layers.items():
            self[layer][places] = vectors

    def __getitem__(self, layer: int) -> Vectors:
        rows, width = len(self.part.rows), self.part.widths[layer]
        return self._memory[self._starts[layer] :][: rows * width].reshape(rows, width)


class _OnDisk(PartBuffer):
    """Each layer has a stretch of the file, with its rows in the order in which they came."""

    def __init__(self, part: MissingPart, file: IO[bytes]) -> None:
        super().__init__(part)
        self._file, self._places, self._count = file, np.empty(len(part.rows), np.int64), 0

    def put(self, places: Indices, layers: Mapping[int, Vectors]) -> None:
        for layer, vectors in layers.items():
            self._file.seek(4 * (self._starts[layer] + self._count * vectors.shape[1]))
            self._file.write(np.ascontiguousarray(vectors, np.float32).data)
        self._places[self._count :][: len(places)] = places
        self._count += len(places)

    def __getitem__(self, layer: int) -> Vectors:
        values = np.empty((len(self._places), width := self.part.widths[layer]), np.float32)
        self._file.seek(4 * self._starts[layer])
        for start in range(0, len(values), _ROWS_AT_ONCE):
            places = self._places[start : start + _ROWS_AT_ONCE]
            data = self._file.read(4 * width * len(places))
            values[places] = np.frombuffer(data, np.float32).reshape(-1, width)
        return values


def needs_disk(parts: Sequence[MissingPart]) -> bool:
    return 4 * sum(part.size for part in parts) > layer_writing.PART_BYTES


class Buffers:
    """For one pass after another. Reusing their memory saves page faults."""

    def __init__(self, folder: Path | None) -> None:
        """`folder` is for the files, which have no names. None is the system's temporary one."""
        self._folder = folder
        self._memory, self._narrow = np.empty(0, np.float32), np.empty(0, np.float16)

    def of(self, parts: Sequence[MissingPart], files: ExitStack) -> list[PartBuffer]:
        if needs_disk(parts):
            return [_OnDisk(p, files.enter_context(TemporaryFile(dir=self._folder))) for p in parts]
        edges = np.cumsum([part.size for part in parts])
        if len(self._memory) < edges[-1]:
            self._memory = np.empty(edges[-1], np.float32)
        return list(map(_InMemory, parts, np.split(self._memory, edges)))

    def to_float16(self, values: Vectors) -> NDArray[np.float16]:
        """The same bits as NumPy's cast gives, several times faster. Valid until the next call."""
        import torch

        if self._narrow.size < values.size:
            self._narrow = np.empty(values.size, np.float16)
        narrow = self._narrow[: values.size].reshape(values.shape)
        torch.from_numpy(narrow).copy_(torch.from_numpy(values))
        return narrow
