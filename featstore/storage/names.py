"""Finds, reads and writes names and plans.

A name points from what a user calls something to the ids of its data. A plan says what an entry
was made from.
"""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from featstore.errors import DamageError, NotFoundError, listed, require_choice
from featstore.fingerprints import fingerprint, is_id
from featstore.storage.index import Index
from featstore.storage.layout import Layout
from featstore.storage.options import RESIDUAL, ROW_KINDS, SITES, WORD
from featstore.storage.paths import StorePath
from featstore.storage.records import (
    CorpusName,
    EntryName,
    Plan,
    Record,
    RowsRecord,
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


class EntryChoice(NamedTuple):
    """What a user has said of an entry. None stands for any."""

    model: str | None = None
    corpus: str | None = None
    rows: str | None = None
    site: str | None = None

    def takes(self, name: EntryName) -> bool:
        return all(given in (None, getattr(name, key)) for key, given in self._asdict().items())


def read_entry_name(layout: Layout, name: EntryName) -> EntryName | None:
    """As it is now. `name` may be one that points at nothing."""
    layout.refresh()
    return entry_name_at(layout, layout.entry_name(name))


def all_entry_names(layout: Layout, *, skip_damaged: bool = False) -> list[EntryName]:
    layout.refresh()
    names = []
    for path in layout.find(layout.entry_names, NAME_FILES):
        with suppress(DamageError) if skip_damaged else nullcontext():
            names.append(entry_name_at(layout, path))
    return sorted(filter(None, names), key=lambda name: tuple(name.parts.values()))


def names_of(layout: Layout, target: str) -> Iterator[EntryName]:
    """Those that point at an entry or at words, by that id. The caller holds the names lock."""
    index = Index(layout, layout.entry_names)
    if (keys := index.items(target)) is None:
        every = all_entry_names(layout)
        index.rebuild({name.key: _targets(name) for name in every}, [target])
        return (name for name in every if target in _targets(name))
    names = (entry_name_at(layout, layout.entry_names / f"{key}.json") for key in keys)
    return (name for name in names if name and target in _targets(name))


def _targets(name: EntryName | None) -> set[str]:
    return {each for state in name.states for each in (state.id, state.words_id)} if name else set()


def matching_names(layout: Layout, choice: EntryChoice) -> list[EntryName]:
    """At least one, unless the store is empty and nothing was named."""
    return named(layout, choice) or among(layout, all_entry_names(layout), choice)


def named(
    layout: Layout,
    choice: EntryChoice,
    kinds: Sequence[str] = ROW_KINDS,
    sites: Sequence[str] = SITES,
) -> list[EntryName]:
    """Without a listing, which would take longer the more the store holds."""
    for flag, given, known in (("--rows", choice.rows, ROW_KINDS), ("--site", choice.site, SITES)):
        if given is not None:
            require_choice(flag, given, known)
    if choice.model is None or choice.corpus is None:
        return []
    layout.refresh()
    paths = (
        layout.entry_name(EntryName(choice.model, choice.corpus, rows=rows, site=site))
        for rows in ([choice.rows] if choice.rows else kinds)
        for site in ([choice.site] if choice.site else sites)
    )
    return list(filter(None, (entry_name_at(layout, path) for path in paths)))


def among(layout: Layout, names: list[EntryName], choice: EntryChoice) -> list[EntryName]:
    matches = list(filter(choice.takes, names))
    if not matches and choice != EntryChoice():
        wanted = " and ".join(f"{k} {v!r}" for k, v in choice._asdict().items() if v is not None)
        raise NotFoundError(f"{layout} has no entry with {wanted}. It holds: {listed(names)}.")
    return matches


def only_name(layout: Layout, choice: EntryChoice, *, usual_first: bool = True) -> EntryName:
    """Where a model and corpus have several entries, words and the residual are the default."""
    usual = named(layout, choice, [WORD], [RESIDUAL]) if usual_first else []
    if not (names := usual or matching_names(layout, choice)):
        raise NotFoundError(f"{layout} is empty. Add an entry with featstore build.")
    is_one_pair = len({(name.model, name.corpus) for name in names}) == 1
    if is_one_pair and usual_first:
        names = the_usual(names)
    if len(names) > 1:
        flags = "--rows or --site" if is_one_pair else "--model and --corpus"
        raise NotFoundError(
            f"{layout} holds several entries: {listed(names)}. Choose one with {flags}."
        )
    return names[0]


def the_usual(names: list[EntryName]) -> list[EntryName]:
    """Those of the residual stream if there are any, and of them those of words."""
    names = [name for name in names if name.site == RESIDUAL] or names
    return [name for name in names if name.rows == WORD] or names


def write_entry_name(layout: Layout, name: EntryName) -> None:
    """A name that points at nothing is deleted. The caller holds the names lock."""
    index, path, old = Index(layout, layout.entry_names), layout.entry_name(name), None
    if isinstance(path, Path):
        with suppress(DamageError):
            old = entry_name_at(layout, path)
        for target in _targets(name) - _targets(old):
            if not (layout.entry(target).exists() or layout.corpus(target).exists()):
                index.begin(target)
                if target in (state.id for state in name.states):
                    Index(layout, layout.results).begin(target)
    with index.changing([name.key], _targets(old), _targets(name)):
        _write_name(path, name)


def _write_name(path: StorePath, name: EntryName) -> None:
    if not name.states:
        path.unlink(missing_ok=True)
        return
    record = asdict(name)
    if not name.scores:
        del record["scores"]
    if name.entry:
        record["entry"]["layers"] = {str(k): v for k, v in record["entry"]["layers"].items()}
    if name.site == RESIDUAL:
        del record["site"]
    is_scaled = any(layer.generation.scale != 1 for layer in name.layers.values())
    stamp = {"version": 4} if is_scaled or "site" in record else {}
    _write_with_rows(path, record | stamp, are_words=name.rows == WORD)


def _write_with_rows(path: StorePath, record: Record, *, are_words: bool) -> None:
    """An earlier reader would take any rows for words."""
    if are_words:
        del record["rows"]
    write_record(path, record if are_words else {"version": 3} | record)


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
    _check_path(path, layout.entry_name(name), ids)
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
    if fingerprint(record.get("fingerprint")) == entry_id:
        rows = from_record(RowsRecord, record["rows"]) if record.get("rows") else None
        if all(map(is_table_name, (plan := from_record(Plan, record, rows=rows)).tables)):
            return plan
    raise DamageError.at(path, "belongs to another entry")


def write_plan(layout: Layout, entry_id: str, plan: Plan) -> None:
    _write_with_rows(plan_path(layout, entry_id), asdict(plan), are_words=plan.rows is None)
