"""An entry opened for reading. It pins its ids, so it never mixes two versions of the data."""

import pyarrow as pa

from featstore.corpora.corpus import Corpus
from featstore.errors import DamageError, NotFoundError
from featstore.layers import format_layers, layer_number
from featstore.rows import Rows
from featstore.storage.chunks import LayerReader
from featstore.storage.layout import Layout
from featstore.storage.names import EntryName, Layer, read_corpus_name
from featstore.storage.plans import Plan, read_plan
from featstore.storage.tables import Table


class OpenEntry:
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
            self._readers[layer] = self.layout.reader(self, layer_number(layer))
        return self._readers[layer]

    def plan(self) -> Plan:
        plan = self._plan = self._plan or read_plan(self.layout, self.id)
        if plan is None:
            raise DamageError(
                f"{self.name} was removed, or has lost its entry.json. Build it again."
            )
        return plan

    def tables(self) -> list[Table]:
        return [*self.corpus.tables, *filter(None, [self.vocabulary_table()])]

    def vocabulary_table(self) -> Table | None:
        name = self.plan().vocabulary_table
        return self.layout.table(self.layout.entry(self.id), name) if name else None

    def column(self, name: str, rows: Rows) -> pa.ChunkedArray:
        if name == "vocabulary_id" and (table := self.vocabulary_table()):
            return table.column(name, rows)
        return self.corpus.column(name, rows)
