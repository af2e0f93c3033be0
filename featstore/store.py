"""The store as users see it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featstore.corpus.options import Columns, CorpusSpec, Given, LabelFiles, ReadOptions
from featstore.errors import SettingError, listed
from featstore.features import Features
from featstore.paths import PathLike, output_path
from featstore.remote import routes
from featstore.storage.entry import OpenEntry
from featstore.storage.entry_rows import EntryRows
from featstore.storage.garbage_collection import remove_layers
from featstore.storage.layout import Layout
from featstore.storage.names import EntryChoice, all_entry_names, only_name
from featstore.storage.options import MetaValue, WriteOptions, with_meta
from featstore.storage.records import EntryName, Layer, Record
from featstore.storage.results import results_of
from featstore.storage.tables import Table
from featstore.wording import LayerChoice, format_layers, parse_layers

if TYPE_CHECKING:
    import dask.array as da
    import pandas as pd


_CATALOG_COLUMNS = (
    *("model", "corpus", "layer", "width", "words", "sentences"),
    *("dtype", "format", "bytes", "finished", "rows", "site"),
)


def open(
    path: PathLike | None = None,
    *,
    create: bool = False,
    results: PathLike | None = None,
    endpoint: str | None = None,
) -> Store:
    """Open the store at `path`, else at $FEATSTORE_STORE, else at ./store.

    It may be the address of `featstore serve`, as in http://host:8750, or s3://bucket/prefix,
    for which `endpoint` names a server other than that of the AWS settings.
    With `results`, else $FEATSTORE_RESULTS, new probe results go into that folder instead.
    """
    layout = layout_of(path, results, endpoint)
    if create:
        layout.create()
    layout.require()
    return Store(layout)


class Store:
    """Stored vectors and results. Get one from `featstore.open`.

    Each call sees the store as it is at that moment.

    Where `model` or `corpus` is left out, the rest must match exactly one entry. `rows` and `site`
    are needed only where there are several, and words or the residual stream are not meant.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    @property
    def path(self) -> Path | str:
        """Its folder, or its address."""
        root = self._layout.root
        return root if isinstance(root, Path) and not self._layout.service else str(self._layout)

    def __repr__(self) -> str:
        entries = listed(all_entry_names(self._layout), most=5)
        return f"<Store at {self.path}, entries: {entries}>"

    def _repr_html_(self) -> str:
        import pandas as pd

        entries = (
            {**name.parts, "layers": format_layers(name.layers), "count": name.entry.words}
            for name in all_entry_names(self._layout)
            if name.entry and name.layers
        )
        table = pd.DataFrame(entries)
        return table.to_html(index=False, max_rows=60) if len(table) else "<p>An empty store</p>"

    __iter__ = None  # Or Python would iterate by asking for store[0]. Use catalog().

    def __getitem__(self, key: tuple[str, int, str]) -> da.Array:
        """`store[model, layer, corpus]`: a lazy float32 array of shape (rows, width)."""
        if not isinstance(key, tuple) or len(key) != 3:
            raise SettingError(f"Index a store as store[model, layer, corpus], not with {key!r}.")
        model, layer, corpus = key
        return self.features(model, corpus).layer(layer)

    def features(
        self,
        model: str | None = None,
        corpus: str | None = None,
        *,
        rows: str | None = None,
        site: str | None = None,
    ) -> Features:
        """All rows of one entry, with their labels. No vector is read yet."""
        entry = OpenEntry(
            self._layout, only_name(self._layout, EntryChoice(model, corpus, rows, site))
        )
        return Features(entry, entry.table.rows)

    def catalog(self) -> pd.DataFrame:
        """A row for each layer of each entry."""
        import pandas as pd

        names = all_entry_names(self._layout)
        records = [record for name in names for record in layer_records(name)]
        return pd.DataFrame(records) if records else pd.DataFrame(columns=list(_CATALOG_COLUMNS))

    def info(
        self,
        model: str | None = None,
        corpus: str | None = None,
        *,
        rows: str | None = None,
        site: str | None = None,
    ) -> dict[str, Any]:
        """What an entry was made from, what it holds, and where its files are."""
        return describe(
            self._layout, only_name(self._layout, EntryChoice(model, corpus, rows, site))
        )

    def import_files(
        self,
        files: PathLike | Sequence[PathLike],
        corpus: Given = None,
        *,
        train: Given = None,
        dev: Given = None,
        test: Given = None,
        labels: LabelFiles = None,
        columns: Columns = None,
        corpus_format: str | None = None,
        encoding: str | None = None,
        text_column: str | None = None,
        split_column: str | None = None,
        header: bool | None = None,
        layers: LayerChoice = None,
        format: str | None = None,
        dtype: str = WriteOptions.dtype,
        model_name: str | None = None,
        corpus_name: str | None = None,
        meta: Mapping[str, MetaValue] | None = None,
        overwrite: bool = False,
    ) -> Features:
        """Store activations from NeuroX, ELMo or NumPy files, as `featstore import` does."""
        from featstore.storage.exchange.importing import import_files

        reading = ReadOptions(
            columns=columns,
            text_column=text_column,
            split_column=split_column,
            header=header,
            corpus_format=corpus_format,
            encoding=encoding,
        )
        spec = CorpusSpec(
            corpus=corpus, train=train, dev=dev, test=test, labels=labels, reading=reading
        )
        options = WriteOptions(
            corpus_name=corpus_name, format=format, dtype=dtype, meta=meta, overwrite=overwrite
        )
        return self.features(*import_files(self._layout, files, spec, layers, model_name, options))

    def add_labels(
        self,
        corpus: str,
        labels: PathLike | Mapping[str, Iterable[Any]],
        *,
        columns: Columns = None,
        corpus_format: str | None = None,
        encoding: str | None = None,
        text_column: str | None = None,
        split_column: str | None = None,
        header: bool | None = None,
        split: str | None = None,
        overwrite: bool = False,
    ) -> dict[str, int]:
        """Give a stored corpus more label columns, for every model. Nothing is encoded.

        `labels` is a file or folder with the same sentences, or for each column a label per word or
        per sentence, in the order of `Features.table`. Returns each one's labelled words.
        """
        from featstore.storage.writing.labels import add_labels

        options = ReadOptions(
            columns=columns,
            text_column=text_column,
            split_column=split_column,
            header=header,
            corpus_format=corpus_format,
            encoding=encoding,
        )
        return add_labels(self._layout.local(), corpus, labels, options, split, overwrite)

    def verify(
        self,
        model: str | None = None,
        corpus: str | None = None,
        *,
        rows: str | None = None,
        site: str | None = None,
        repair: bool = False,
    ) -> pd.DataFrame:
        """Read everything, or the matching entries, and give a row for each damaged file.

        `repair` drops those, so that the next build or probe makes them again.
        """
        import pandas as pd

        from featstore.storage.verify import COLUMNS, verify

        found = verify(self._layout.local(), EntryChoice(model, corpus, rows, site), repair).damage
        return pd.DataFrame(found, columns=list(COLUMNS)).astype(
            {"layer": "Int64", "part": "Int64"}
        )

    def copy(
        self,
        to: Store | PathLike,
        model: str | None = None,
        corpus: str | None = None,
        *,
        rows: str | None = None,
        site: str | None = None,
        layers: LayerChoice = None,
        format: str | None = None,
        model_name: str | None = None,
        corpus_name: str | None = None,
        overwrite: bool = False,
    ) -> pd.DataFrame:
        """Copy all entries, or the matching ones, with their results. Gives a row for each.

        Only what `to` lacks is copied, and it is read back before it counts.
        """
        import pandas as pd

        from featstore.storage.exchange.copying import copy_entries

        if not to:
            raise SettingError("Name the store to copy to.")
        options = WriteOptions(corpus_name=corpus_name, format=format, overwrite=overwrite)
        choice, chosen = EntryChoice(model, corpus, rows, site), parse_layers(layers)
        copied = copy_entries(self._layout, layout_of(to), choice, chosen, model_name, options)
        return pd.DataFrame(copied)

    def remove(
        self,
        model: str,
        corpus: str,
        *,
        rows: str | None = None,
        site: str | None = None,
        layers: LayerChoice = None,
    ) -> list[int]:
        """Delete an entry, or some of its layers, with their results. Returns those layers."""
        name = only_name(
            self._layout.local(), EntryChoice(model, corpus, rows, site), usual_first=False
        )
        return remove_layers(self._layout, name, parse_layers(layers))


def layout_of(
    store: Store | PathLike | None, results: PathLike | None = None, endpoint: str | None = None
) -> Layout:
    """Of a folder, a bucket or a service, with the defaults of `open`. It need not exist."""
    if isinstance(store, Store):
        return store._layout
    path = os.fspath(store or os.environ.get("FEATSTORE_STORE") or "store")
    results = results or os.environ.get("FEATSTORE_RESULTS")
    own = output_path(results).resolve() if results else None
    if own and own.exists() and not own.is_dir():
        raise SettingError(f"{own} is a file. Name a folder with --results.")
    # Path() turns // into /. The imports are here, so that a folder loads no network library.
    if re.match(r"(?i)s3:/", path):
        from featstore.remote.bucket import BucketLayout, bucket_path

        return BucketLayout(bucket_path(path, endpoint), own)
    if re.match(r"(?i)[a-z][a-z0-9+]+://|https?:/", path):
        from featstore.remote.client import ServiceLayout

        return ServiceLayout.of(path, own)
    return Layout(Path(path).expanduser().resolve(), own)


def layer_records(name: EntryName) -> list[Record]:
    """The catalogue's rows for one entry, from its name file alone."""
    blank = dict.fromkeys(_CATALOG_COLUMNS) | name.parts
    records: dict[int, Record] = {}
    if name.pending:
        for number in name.pending.layers:
            records[number] = {"format": name.pending.format, "finished": False}
    if entry := name.entry:
        counts = {"words": entry.words, "sentences": entry.sentences, "finished": True}
        records |= {number: counts | _storage_of(layer) for number, layer in entry.layers.items()}
    return [with_meta(blank | {"layer": n} | records[n], name.columns) for n in sorted(records)]


def describe(layout: Layout, name: EntryName) -> Record:
    """All that `featstore info` shows."""
    summary: Record = {
        **name.parts,
        "meta": name.meta,
        "scores": name.scores,
        "unfinished_layers": name.pending.layers if name.pending else [],
    }
    if name.entry is None:
        return summary | {"id": None, "layers": []}
    entry = OpenEntry(layout, name)
    plan, corpus, table = entry.plan(), entry.corpus, entry.table
    own = (
        {"texts": table.text_table, "rows": table.row_table} if isinstance(table, EntryRows) else {}
    )
    return summary | {
        "id": entry.id,
        "words": len(table),
        "sentences": table.sentence_count,
        "splits": {split: len(table.split_rows(split)) for split in table.splits},
        "tasks": table.tasks,
        "files": corpus.record.files,
        "fingerprint": plan.fingerprint,
        "description": plan.description,
        "audit": plan.audit,
        "results": len(results_of(layout, entry.id)),
        "layers": [
            {"layer": number, **_storage_of(layer), "path": _layer_path(entry, number)}
            for number, layer in entry.layers.items()
        ],
        "paths": {
            "words": _table_path(entry, corpus.word_table),
            "sentences": _table_path(entry, corpus.sentence_table),
            "labels": {
                task: _table_path(entry, each)
                for task, each in table.label_tables.items()
                if task not in table.of_the_model  # Those are results.
            },
            **{kind: _table_path(entry, each) for kind, each in own.items() if each},
        },
    }


def _storage_of(layer: Layer) -> Record:
    made = layer.generation
    return {"width": made.width, "dtype": made.dtype, "format": made.format, "bytes": layer.bytes}


def _layer_path(entry: OpenEntry, number: int) -> str:
    if (service := entry.layout.service) is not None:
        return f"{service}/{routes.layer(entry.name, number)}/{routes.ZARR}"
    return str(entry.layout.parts(entry.name, number).backend.public_path)


def _table_path(entry: OpenEntry, table: Table) -> str:
    if (service := entry.layout.service) is not None:
        owner = entry.id if table.name in entry.plan().tables else entry.corpus.id
        return f"{service}/{routes.table(owner, table.name)}"
    return str(table.path)
