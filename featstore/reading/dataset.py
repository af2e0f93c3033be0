"""Labelled words for a torch DataLoader, which asks only for these methods and not for torch."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from featstore.rows import Indices, Vectors
from featstore.storage.chunks import LayerReader


class WordDataset:
    """Items are a word's vector and its label's index in `classes`."""

    def __init__(
        self, reader: LayerReader, rows: Indices, labels: NDArray[np.int32], classes: list[str]
    ) -> None:
        self._reader, self._rows, self._labels = reader, rows, labels
        self.classes = classes

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> tuple[Vectors, int]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[tuple[Vectors, int]]:
        """A whole batch in one read."""
        places = np.asarray(indices, np.int64)
        vectors = self._reader.read(self._rows[places])
        return list(zip(vectors, self._labels[places].tolist(), strict=True))

    def __repr__(self) -> str:
        width = self._reader.generation.width
        return f"<WordDataset: {len(self):,} words, width {width}, {len(self.classes)} classes>"
