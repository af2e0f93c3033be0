"""An entry opened for reading, and selections of its rows."""

import logging
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featstore.errors import DamageError, NotFoundError, SettingError, listed
from featstore.rows import Rows, take, within
from featstore.storage.chunks import LayerReader
from featstore.storage.entry_rows import EntryRows
from featstore.storage.layout import Layout
from featstore.storage.names import read_corpus_name, read_plan
from featstore.storage.options import WORD
from featstore.storage.records import EntryName, Layer, Plan, Record
from featstore.storage.row_table import Corpus, RowTable
from featstore.storage.surprisal import SURPRISAL, SurprisalColumn
from featstore.storage.tables import Table
from featstore.wording import format_layers, layer_number

log = logging.getLogger(__name__)


_OF_A_BUILD = (
    *("pooling", "template", "chat", "system", "span", "role", "keep", "input", "context"),
    *("window", "precision", "bos", "language", "dtype"),
)


class OpenEntry:
    """It pins its ids, so it never mixes two versions of the data."""

    def __init__(self, layout: Layout, name: EntryName) -> None:
        if name.entry is None:
            raise NotFoundError(f"{name} is unfinished. Run its build again to finish it.")
        record = read_corpus_name(layout, name.corpus, name.entry.words_id)
        if record is None:
            path = layout.corpus_name(name.corpus, name.entry.words_id)
            raise DamageError(f"{path} is missing. Run the build of {name} again to restore it.")
        self.layout, self.name = layout, name
        self.id, self.layers = name.entry.id, name.entry.layers
        self.corpus = Corpus.stored(layout, record)
        self._plan: Plan | None = None
        self._readers: dict[int, LayerReader] = {}

    @cached_property
    def table(self) -> RowTable:
        table: RowTable = self.corpus
        if self.name.rows != WORD and (rows := self.plan().rows):
            table = EntryRows(self.corpus, self.layout.entry(self.id), rows, self.layout.table)
        surprisal = SurprisalColumn.of(self.layout, self.id)
        return table.with_label(SURPRISAL, surprisal) if surprisal else table

    def build_settings(self) -> Record:
        """The keywords of `encoders.build`, beside model and corpus, that would give such rows."""
        made_from = self.plan().fingerprint
        settings = {name: made_from[name] for name in _OF_A_BUILD if name in made_from}
        settings |= {"rows": self.name.rows, "site": self.name.site}
        settings |= {"weights": made_from["weights_dtype"]} if "weights_dtype" in made_from else {}
        if made_from.get("weights") == "untrained":
            settings |= {"untrained": True, "seed": made_from["seed"]}
        return settings

    def layer(self, layer: int) -> Layer:
        layer = layer_number(layer)
        if layer in self.layers:
            return self.layers[layer]
        stored = f"(stored: {format_layers(self.layers)})"
        if self.name.pending and layer in self.name.pending.layers:
            raise NotFoundError(
                f"Layer {layer} of {self.name} is unfinished {stored}. Run its build again."
            )
        possible = [number for number, width in enumerate(self.plan().widths) if width]
        advice = (
            f"Add it: featstore build --layers {layer} ..."
            if layer in possible
            else f"The model's layers are {format_layers(possible)}."
        )
        raise NotFoundError(f"{self.name} has no layer {layer} {stored}. {advice}")

    def reader(self, layer: int) -> LayerReader:
        self.layer(layer)
        if layer not in self._readers:
            self._readers[layer] = self.layout.reader(self.name, layer_number(layer), self.tables)
        return self._readers[layer]

    def plan(self) -> Plan:
        plan = self._plan = self._plan or read_plan(self.layout, self.id)
        if plan is None:
            raise DamageError(
                f"{self.name} was removed, or has lost its entry.json. Build it again."
            )
        return plan

    def tables(self) -> list[Table]:
        return [*self.corpus.tables, *self.own_tables()]

    def own_tables(self) -> list[Table]:
        return [self.layout.table(self.layout.entry(self.id), n) for n in self.plan().tables]

    def column(self, name: str, rows: Rows) -> pa.ChunkedArray:
        """Of its row table, or one that only this model has."""
        if name == "vocabulary_id" and (table := self.plan().vocabulary_table):
            return self.layout.table(self.layout.entry(self.id), table).column(name, rows)
        return self.table.column(name, rows)


def by_mask(rows: Rows, mask: Any) -> Rows:
    if hasattr(mask, "sort_index"):
        # A pandas Series means rows by its index, in whatever order it stands.
        mask = mask.sort_index()
        if len(mask) == len(rows) and not np.array_equal(mask.index, np.arange(len(rows))):
            raise SettingError("The mask's index is not that of .table. Make it from .table.")
        if mask.dtype == "boolean":
            mask = mask.fillna(False).astype(bool)
    flags = np.asarray(mask)
    if flags.dtype != bool or flags.shape != (len(rows),):
        raise SettingError(
            f"A mask needs True or False for each of the {len(rows):,} rows selected, but this "
            f"one has {flags.dtype} values and shape {flags.shape}."
        )
    return take(rows, np.flatnonzero(flags))


def by_column(entry: OpenEntry, rows: Rows, column: str, wanted: object) -> Rows:
    several = isinstance(wanted, Iterable) and not isinstance(wanted, str)
    given: list[Any] = list(wanted) if several else [wanted]  # type: ignore[call-overload]
    values = [_plain(value) for value in given]
    if column == "split":
        spans = [entry.table.require_split(value) for value in values]
        if len(spans) == 1:
            return within(rows, spans[0])
    held = entry.column(column, rows)
    try:
        value_set = pa.array(values).cast(held.type)
    except (pa.ArrowException, OverflowError):
        raise SettingError(f"{column} holds {held.type} values, not {wanted!r}.") from None
    if column in entry.table.tasks or column == "role":
        _warn_of_absent(entry, column, value_set, held)
    return take(rows, np.flatnonzero(pc.is_in(held, value_set=value_set).to_numpy()))


def by_number(
    entry: OpenEntry, rows: Rows, column: str, compare: Callable[[Any, float], Any], limit: float
) -> Rows:
    """Words without a value are left out."""
    try:
        numbers = entry.column(column, rows).cast(pa.float64()).to_numpy()
    except pa.ArrowException:
        raise SettingError(
            f"{column} holds other values than numbers, so it has no order. Choose with = or !=."
        ) from None
    return take(rows, np.flatnonzero(compare(numbers, limit)))


def _plain(value: Any) -> Any:
    """As Python has it, with None for each of pandas's spellings of a missing value."""
    import pandas as pd

    if pd.api.types.is_scalar(value) and pd.isna(value):
        return None
    return value.item() if isinstance(value, np.generic) else value


def _warn_of_absent(entry: OpenEntry, column: str, values: pa.Array, held: pa.ChunkedArray) -> None:
    """A label that no word of the whole corpus has is most likely a typing mistake."""
    absent = set(values.drop_null().to_pylist()) - set(held.unique().to_pylist())
    if absent:
        known = entry.column(column, entry.table.rows).unique().drop_null()
        if absent := absent - set(known.to_pylist()):
            choices = listed(sorted(known.to_pylist()))
            found = f"{entry.table.kind} has {column} {listed(absent)}"
            log.warning("No %s. Its values are: %s.", found, choices)
