"""What a store holds, as plain records, and which entry a user means."""

from featstore.errors import NotFoundError, listed
from featstore.meta import with_meta
from featstore.reading.entry import OpenEntry
from featstore.remote import routes
from featstore.storage.layout import Layout
from featstore.storage.names import EntryName, all_entry_names, read_entry_name
from featstore.storage.records import Record
from featstore.storage.results import results_of
from featstore.storage.tables import Table

COLUMNS = (
    *("model", "corpus", "layer", "width", "words", "sentences"),
    *("dtype", "format", "bytes", "finished"),
)


def matching_names(layout: Layout, model: str | None, corpus: str | None) -> list[EntryName]:
    """At least one, unless the store is empty and nothing was named."""
    if (
        model is not None
        and corpus is not None
        and (name := read_entry_name(layout, model, corpus))
    ):
        return [name]
    return among(layout, all_entry_names(layout), model, corpus)


def among(
    layout: Layout, names: list[EntryName], model: str | None, corpus: str | None
) -> list[EntryName]:
    matches = [n for n in names if model in (None, n.model) and corpus in (None, n.corpus)]
    if not matches and (model, corpus) != (None, None):
        asked = {"model": model, "corpus": corpus}
        wanted = " and ".join(f"{k} {v!r}" for k, v in asked.items() if v is not None)
        raise NotFoundError(f"{layout} has no entry with {wanted}. It holds: {listed(names)}.")
    return matches


def only_name(layout: Layout, model: str | None, corpus: str | None) -> EntryName:
    names = matching_names(layout, model, corpus)
    if not names:
        raise NotFoundError(f"{layout} is empty. Add an entry with featstore build.")
    if len(names) > 1:
        raise NotFoundError(
            f"{layout} holds several entries: {listed(names)}. "
            "Choose one with --model and --corpus."
        )
    return names[0]


def layer_records(name: EntryName) -> list[Record]:
    """The catalogue's rows for one entry, from its name file alone."""
    blank = dict.fromkeys(COLUMNS) | {"model": name.model, "corpus": name.corpus}
    records: dict[int, Record] = {}
    if name.pending:
        for number in name.pending.layers:
            records[number] = {"format": name.pending.format, "finished": False}
    if name.entry:
        for number, layer in name.entry.layers.items():
            records[number] = {
                "width": layer.generation.width,
                "words": name.entry.words,
                "sentences": name.entry.sentences,
                "dtype": layer.generation.dtype,
                "format": layer.generation.format,
                "bytes": layer.bytes,
                "finished": True,
            }
    return [with_meta(blank | {"layer": n} | records[n], name.columns) for n in sorted(records)]


def describe(layout: Layout, name: EntryName) -> Record:
    """All that `featstore info` shows."""
    summary: Record = {
        "model": name.model,
        "corpus": name.corpus,
        "meta": name.meta,
        "scores": name.scores,
        "unfinished_layers": name.pending.layers if name.pending else [],
    }
    if name.entry is None:
        return summary | {"id": None, "layers": []}
    entry = OpenEntry(layout, name)
    plan, corpus = entry.plan(), entry.corpus
    return summary | {
        "id": entry.id,
        "words": corpus.record.words,
        "sentences": corpus.record.sentences,
        "splits": {split: len(corpus.split_rows(split)) for split in corpus.record.splits},
        "tasks": corpus.record.columns,
        "files": corpus.record.files,
        "fingerprint": plan.fingerprint,
        "description": plan.description,
        "audit": plan.audit,
        "results": len(results_of(layout, entry.id)),
        "layers": [
            {
                "layer": number,
                "width": layer.generation.width,
                "dtype": layer.generation.dtype,
                "format": layer.generation.format,
                "bytes": layer.bytes,
                "path": _layer_place(entry, number),
            }
            for number, layer in entry.layers.items()
        ],
        "paths": {
            "words": _table_place(entry, corpus.word_table),
            "sentences": _table_place(entry, corpus.sentence_table),
            "labels": {
                task: _table_place(entry, each) for task, each in corpus.label_tables.items()
            },
        },
    }


def _layer_place(entry: OpenEntry, number: int) -> str:
    layout, layer = entry.layout, entry.layers[number]
    if layout.service is not None:
        return f"{layout.service}/{routes.layer(entry.name, number, layer)}/{routes.ZARR}"
    return str(layout.parts(entry.id, number, layer.generation).backend.public_path)


def _table_place(entry: OpenEntry, table: Table) -> str:
    if (service := entry.layout.service) is not None:
        return f"{service}/{routes.table(entry.corpus.record.words_id, table.name)}"
    return str(table.path)
