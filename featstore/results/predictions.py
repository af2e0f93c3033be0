"""What a probe or a baseline says of some rows, beside the truth, in the form that metrics read."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from featstore.rows import Indices

Labels = NDArray[np.int32]
Floats = NDArray[np.float64]

_OPTIONAL = ("log_odds", "positive", "sentence", "fold", "group")


class Guesses(NamedTuple):
    predicted: NDArray[Any]
    """A class number for each row, or its numbers, of shape (rows, targets)."""
    log_odds: Floats | None = None
    """Of the second of two classes, or else of the predicted one."""

    @classmethod
    def of(cls, outputs: NDArray[Any], *, are_numbers: bool) -> "Guesses":
        """From logits, or from the numbers themselves."""
        if are_numbers:
            return cls(outputs.astype(np.float64))
        predicted = outputs.argmax(axis=1).astype(np.int32)
        if outputs.shape[1] <= 2:
            return cls(predicted, outputs[:, -1].astype(np.float64) - outputs[:, 0])
        odds = np.exp(outputs - outputs.max(axis=1, keepdims=True))
        odds[np.arange(len(odds)), predicted] = 0
        return cls(predicted, -np.log(odds.sum(axis=1, dtype=np.float64).clip(min=1e-300)))

    @classmethod
    def joined(cls, parts: Sequence["Guesses"], rows: Sequence[Indices] = ()) -> "Guesses":
        """One part after another, or given each one's rows, in the order of those."""
        order = np.argsort(np.concatenate(rows)) if rows else slice(None)
        fields = (list(each) for each in zip(*parts, strict=True))
        return cls._make(None if f[0] is None else np.concatenate(f)[order] for f in fields)

    def part(self, places: Indices) -> "Guesses":
        return Guesses._make(None if each is None else each[places] for each in self)


class Predictions(NamedTuple):
    """For each scored row, its gold and its predicted label, as places in `labels`.

    Numbers stand there themselves, in the shape (rows, targets).
    """

    rows: Indices
    gold: NDArray[Any]
    predicted: NDArray[Any]
    labels: Sequence[str]
    log_odds: Floats | None = None
    positive: NDArray[np.bool_] | None = None
    """Where there are two classes, whether the gold one is the second."""
    sentence: Indices | None = None
    fold: Indices | None = None
    group: Indices | None = None

    @classmethod
    def of(cls, table: pa.Table) -> "Predictions":
        """From the table that a result keeps."""
        rows, names = table["row"].to_numpy(), table.column_names
        more = {name: table[name].to_numpy() for name in _OPTIONAL if name in names}
        both = pa.concat_arrays([*table["label"].chunks, *table["predicted"].chunks])
        if pa.types.is_list(both.type):
            gold, predicted = both.flatten().to_numpy().reshape(2, len(rows), -1)
            return cls(rows, gold, predicted, (), **more)
        encoded = both.dictionary_encode()
        gold, predicted = np.split(encoded.indices.to_numpy(), 2)
        return cls(rows, gold, predicted, encoded.dictionary.to_pylist(), **more)

    @property
    def are_numbers(self) -> bool:
        return self.gold.ndim == 2

    def part(self, chosen: NDArray[np.bool_]) -> "Predictions":
        return Predictions._make(x[chosen] if isinstance(x, np.ndarray) else x for x in self)

    def by_fold(self) -> list["Predictions"]:
        if self.fold is None:
            return [self]
        return [self.part(self.fold == fold) for fold in np.unique(self.fold)]


def number_lists(numbers: Floats) -> pa.Array:
    """As a column of a result's table."""
    edges = np.arange(0, numbers.size + 1, numbers.shape[1], dtype=np.int32)
    return pa.ListArray.from_arrays(edges, numbers.ravel())
