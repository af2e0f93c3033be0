"""Finds, reads and writes names and plans.

A name points from what a user calls something to the ids of its data. A plan says what an entry
was made from.
"""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict

from featstore.errors import DamageError, NotFoundError, listed
from featstore.fingerprints import fingerprint, is_id
from featstore.storage.layout import Layout
from featstore.storage.paths import StorePath
from featstore.storage.records import (
    CorpusName,
    EntryName,
    Plan,
    Record,
    entry_name_from,
    from_record,
    is_table_name,
    write_record,
)

NAME_FILES = "[0-9a-f]*.json"
"""Not what a file manager or a backup puts beside them, such as ._name.json."""
PLAN = "entry.json"
UNNAMED = "unnamed"
"""An empty file in an entry's folder: a repair found its name lost, and kept it for a build."""


def read_entry_name(layout: Layout, model: str, corpus: str) -> EntryName | None:
    layout.refresh()
    return entry_name_at(layout, layout.entry_name(model, corpus))


def all_entry_names(layout: Layout, *, skip_damaged: bool = False) -> list[EntryName]:
    layout.refresh()
    names = []
    for path in layout.find(layout.entry_names, NAME_FILES):
        with suppress(DamageError) if skip_damaged else nullcontext():
            names.append(entry_name_at(layout, path))
    return sorted(filter(None, names), key=lambda name: (name.model, name.corpus))


def matching_names(layout: Layout, model: str | None, corpus: str | None) -> list[EntryName]:
    """At least one, unless the store is empty and nothing was named."""
    name = None if model is None or corpus is None else read_entry_name(layout, model, corpus)
    return [name] if name else among(layout, all_entry_names(layout), model, corpus)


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


def write_entry_name(layout: Layout, name: EntryName) -> None:
    """A name that points at nothing is deleted."""
    path = layout.entry_name(name.model, name.corpus)
    if not name.states:
        path.unlink(missing_ok=True)
        return
    record = asdict(name)
    if not name.scores:
        del record["scores"]
    if name.entry:
        record["entry"]["layers"] = {str(k): v for k, v in record["entry"]["layers"].items()}
    write_record(path, record)


def read_corpus_name(layout: Layout, name: str, words_id: str) -> CorpusName | None:
    return corpus_name_at(layout, layout.corpus_name(name, words_id))


def corpus_names(layout: Layout, name: str | None = None, words_id: str = "*") -> list[CorpusName]:
    """One name has several only while models are being rebuilt on changed words."""
    pattern = f"{'[0-9a-f]*' if name is None else fingerprint(name)}-{words_id}.json"
    paths = layout.find(layout.corpus_names, pattern)
    return list(filter(None, (corpus_name_at(layout, path) for path in paths)))


def write_corpus_name(layout: Layout, record: CorpusName) -> None:
    written = asdict(record)
    for key in ("added", "corrected", "notices", "sentence_labels"):
        if not written[key]:
            del written[key]
    if record.is_interleaved:  # A reader of version 1 would train on the test words.
        written["version"] = 2
    write_record(layout.corpus_name(record.name, record.words_id), written)


def corpus_name_at(layout: Layout, path: StorePath) -> CorpusName | None:
    if (record := _read_name(layout, path, "name", "words_id")) is None:
        return None
    name = from_record(CorpusName, record)
    tables = (name.word_table, name.sentence_table, *name.labels.values())
    _check_path(path, layout.corpus_name(name.name, name.words_id), [name.words_id], tables)
    return name


def entry_name_at(layout: Layout, path: StorePath) -> EntryName | None:
    if (record := _read_name(layout, path, "model", "corpus")) is None:
        return None
    name = entry_name_from(record)
    ids = [each for state in name.states for each in (state.id, state.words_id)]
    ids += [layer.generation.id for layer in name.layers.values()]
    _check_path(path, layout.entry_name(name.model, name.corpus), ids)
    if name.pending and not all(type(layer) is int for layer in name.pending.layers):
        raise DamageError.at(path)
    return name


def _read_name(layout: Layout, path: StorePath, *keys: str) -> Record | None:
    record = layout.record(path)
    if record is not None and not record.keys() >= set(keys):
        raise DamageError.at(path, "is another kind of record")
    return record


def _check_path(
    path: StorePath, own: StorePath, ids: Sequence[str], tables: Sequence[str] = ()
) -> None:
    """A checksum passes a swapped file. And ids become paths, which must stay in the store."""
    if path.name != own.name:
        raise DamageError.at(path, "belongs to another name")
    if not all(map(is_id, ids)) or not all(map(is_table_name, tables)):
        raise DamageError.at(path, "points at something that is no id")


def plan_path(layout: Layout, entry_id: str) -> StorePath:
    return layout.entry(entry_id) / PLAN


def layers_on_disk(layout: Layout, entry_id: str) -> list[int]:
    folders = layout.entry(entry_id).glob("*/")
    return sorted(int(folder.name) for folder in folders if folder.name.isdecimal())


def read_plan(layout: Layout, entry_id: str) -> Plan | None:
    path = plan_path(layout, entry_id)
    if (record := layout.record(path)) is None:
        return None
    table = record.get("vocabulary_table")
    if fingerprint(record.get("fingerprint")) != entry_id or (table and not is_table_name(table)):
        raise DamageError.at(path, "belongs to another entry")
    return from_record(Plan, record)


def write_plan(layout: Layout, entry_id: str, plan: Plan) -> None:
    write_record(plan_path(layout, entry_id), asdict(plan))
