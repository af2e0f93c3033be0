"""One model's layers over one corpus, or over a selection of their rows."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from featstore.errors import NotFoundError, require_extra, require_integer
from featstore.paths import PathLike, output_path
from featstore.rows import Indices, Rows, Vectors, as_indices, take
from featstore.storage.chunks import LayerReader
from featstore.storage.entry import OpenEntry, by_column, by_mask
from featstore.storage.options import WORD
from featstore.wording import LayerChoice, format_layers, parse_ascending

if TYPE_CHECKING:
    import dask.array as da
    import pandas as pd
    import xarray as xr

_ROWS_AT_ONCE = 4096
_ROWS_SHOWN = 8


class Features:
    """The rows of one entry, or some of them. Get one from `Store.features`.

    Vectors are read only when they are asked for.
    """

    def __init__(self, entry: OpenEntry, rows: Rows) -> None:
        self._entry, self._table, self._rows = entry, entry.table, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"<Features: {self._title()}>"

    def _title(self) -> str:
        total = len(self._table)
        share = f"{len(self):,} of " if len(self) < total else ""
        layers = format_layers(self.layers)
        size = f"{share}{total:,} {self.row_kind}s"
        return f"{self.model} on {self.corpus}, {size}, layers {layers}"

    def _repr_html_(self) -> str:
        first = Features(self._entry, self._rows[:_ROWS_SHOWN]).table.to_html()
        return f"<p><b>{escape(self._title())}</b></p>{first}"

    @property
    def model(self) -> str:
        """Its name in the store."""
        return self._entry.name.model

    @property
    def corpus(self) -> str:
        """Its name in the store."""
        return self._entry.name.corpus

    @property
    def row_kind(self) -> str:
        """What a row is: a word, token, text or span."""
        return self._entry.name.rows

    @property
    def site(self) -> str:
        """Where in each block the vectors were read."""
        return self._entry.name.site

    @property
    def layers(self) -> list[int]:
        """Those that are stored. 0 is the embedding."""
        return list(self._entry.layers)

    @property
    def tasks(self) -> list[str]:
        """The label columns."""
        return list(self._table.tasks)

    @property
    def rows(self) -> Indices:
        """Where the selected rows stand in the whole entry."""
        return as_indices(self._rows).copy()

    def select(self, mask: ArrayLike | None = None, /, **columns: object) -> Features:
        """The rows where the mask is true and each column has the value, or one of the values.

        None as a value means the rows without a label. Rows stay in corpus order.
        """
        rows = self._rows if mask is None else by_mask(self._rows, mask)
        for column, wanted in columns.items():
            rows = by_column(self._entry, rows, column, wanted)
        return Features(self._entry, rows)

    @property
    def table(self) -> pd.DataFrame:
        """Row for row with `layer`: what each is, its split and sentence, and its labels."""
        frame = self._frame(self._table.shown_columns)
        for name in (each for each in self._table.text_columns if each not in frame):
            _, firsts, places = np.unique(frame["sentence"], return_index=True, return_inverse=True)
            # As a category, or each token would hold a copy of its whole text.
            texts = self._table.column(name, self.rows[firsts]).to_pandas().astype("category")
            frame[name] = texts.take(places).array
        return frame

    @property
    def words(self) -> pd.DataFrame:
        """`table`, by its name for word rows."""
        return self.table

    def column(self, name: str) -> pd.Series[Any]:
        """One column, also those that `table` leaves out, such as sentence_id or space_after."""
        return self._frame([name])[name]

    def context(self) -> pd.DataFrame:
        """`table`, with the text of each word's sentence. Other rows have theirs already."""
        words = self.table
        if not self._table.text_columns:
            sentences, places = np.unique(words["sentence"], return_inverse=True)
            texts = pa.array(self._table.texts(sentences), pa.string())
            words.insert(4, "text", texts.take(places).to_pandas())
        return words

    def layer(self, layer: int) -> da.Array:
        """A lazy float32 array of shape (rows, width)."""
        from featstore.storage.arrays import layer_array

        return layer_array(self._entry.reader(layer), self._rows)

    def sentence(self, sentence: int, layer: int) -> Vectors:
        """All rows of one sentence, counted from 0 through the corpus whatever is selected."""
        number, last = operator.index(sentence), self._table.sentence_count - 1
        if not 0 <= number <= last:
            raise NotFoundError(f"{self.corpus} has sentences 0 to {last}, but no {number}.")
        return self._entry.reader(layer).read(self._table.rows_of(range(number, number + 1)))

    def numpy(self, layer: int, task: str | None = None) -> tuple[Vectors, NDArray[Any]]:
        """Vectors and labels in memory. Rows without a label are left out of both."""
        labels = self._entry.column(self._table.require_task(task), self._rows)
        rows = by_mask(self._rows, labels.is_valid().to_numpy())
        return self._entry.reader(layer).read(rows), labels.drop_null().to_numpy().copy()

    def neighbours(self, row: int, layer: int, k: int = 10) -> pd.DataFrame:
        """The k others that are nearest to `table`'s line `row`, by their cosine `similarity`."""
        require_integer("k", k, 1)
        if not 0 <= (row := operator.index(row)) < len(self):
            raise NotFoundError(f"These features have rows 0 to {len(self) - 1}, but no {row}.")
        reader, cosines = self._entry.reader(layer), []
        (own,) = reader.read(self._rows[row : row + 1]).astype(np.float64)
        for start in range(0, len(self), _ROWS_AT_ONCE):
            block = reader.read(self._rows[start : start + _ROWS_AT_ONCE]).astype(np.float64)
            sizes = np.linalg.norm(block, axis=1) * np.linalg.norm(own)
            cosines.append(block @ own / np.where(sizes > 0, sizes, 1))
        similarity = np.concatenate(cosines)
        order = np.argsort(-similarity, kind="stable")
        places = np.sort(nearest := order[order != row][:k])
        frame = Features(self._entry, take(self._rows, places)).context().set_index(places)
        return frame.assign(similarity=similarity[places]).reindex(nearest)

    def dataset(self, layer: int, task: str | None = None) -> WordDataset:
        """For a torch DataLoader. Rows without a label are left out.

        Classes are numbered over the whole corpus, so they agree between selections.
        """
        codes, classes = self._table.label_codes(self._table.require_task(task))
        rows = as_indices(self._rows)
        rows = rows[codes[rows] >= 0]
        return WordDataset(self._entry.reader(layer), rows, codes[rows], classes)

    def to_xarray(self) -> xr.Dataset:
        """A lazy variable per layer (layer_0, ...), with the columns of `table` as coordinates."""
        require_extra("xarray", "xarray", "to_xarray")
        import xarray as xr

        arrays = {f"layer_{layer}": self.layer(layer) for layer in self.layers}
        row = WORD if self.row_kind == WORD else "row"
        columns = {name: (row, values.to_numpy()) for name, values in self.table.items()}
        return xr.Dataset(
            {name: ((row, f"unit_{array.shape[1]}"), array) for name, array in arrays.items()},
            coords={row: self.rows, **columns},
            attrs={"model": self.model, "corpus": self.corpus},
        )

    def export(
        self,
        out: PathLike,
        layers: LayerChoice = None,
        *,
        words: PathLike | None = None,
        overwrite: bool = False,
    ) -> Path:
        """Write .hdf5 (NeuroX), .npy or .safetensors, in the order of the corpus's source files.

        `words` names a .csv or .parquet file for what each row is, and its labels.
        """
        from featstore.storage.exchange.exporting import every_layer, export_rows

        path, table = output_path(out), None if words is None else output_path(words)
        chosen = parse_ascending(layers) or every_layer(self._entry)
        export_rows(self._entry, self._rows, chosen, path, table, overwrite)
        return path

    def _frame(self, columns: list[str]) -> pd.DataFrame:
        import pandas as pd

        table = pa.table({name: self._entry.column(name, self._rows) for name in columns})
        frame: pd.DataFrame = table.to_pandas()
        # Gaps would turn whole numbers into floats.
        for name in columns:
            may_have_gaps = name in ("multiword_length", *self.tasks) or table[name].null_count
            if may_have_gaps and pa.types.is_integer(kind := table[name].type):
                frame[name] = frame[name].astype(
                    pd.Int32Dtype() if kind == pa.int32() else pd.Int64Dtype()
                )
        return frame


def unwrap(features: Features) -> tuple[OpenEntry, Rows]:
    """The entry and rows behind a selection, for the probes package. Not public."""
    return features._entry, features._rows


class WordDataset:
    """Items are a word's vector and its label's index in `classes`.

    A torch DataLoader asks only for these methods, so they need no torch.
    """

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
