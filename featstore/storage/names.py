"""Names: the small files that point from what a user calls something to the ids of its data."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass, field, fields
from typing import Any, TypeVar

from featstore.errors import DamageError
from featstore.fingerprints import fingerprint, is_id
from featstore.meta import MetaValue
from featstore.storage.geometry import Generation
from featstore.storage.layout import Layout
from featstore.storage.places import StorePath
from featstore.storage.records import Record, write_record

NAME_FILES = "[0-9a-f]*.json"
"""Not what a file manager or a backup puts beside them, such as ._name.json."""

_FIRST_COLUMNS = ("upos", "xpos", "lemma", "head", "deprel")

T = TypeVar("T", bound=Any)


@dataclass(frozen=True)
class CorpusName:
    """Shared by all models on these words, so that corrected labels reach each of them."""

    name: str
    words_id: str
    """The fingerprint of the words and their sentence boundaries."""
    words: int
    sentences: int
    splits: dict[str, list[int]]
    """The first row of each, and the row after its last."""
    word_table: str
    sentence_table: str
    labels: dict[str, str]
    files: list[str]
    source_id: str
    notes: list[str]
    """How the files were understood; each build repeats it."""
    warnings: list[str]
    """What could mislead; each build and each probe repeats it."""
    added: list[str] = field(default_factory=list)
    """Label columns that came later, and not from the corpus's files. No build drops them."""
    corrected: dict[str, str] = field(default_factory=dict)
    """Columns that `label` replaced, each with the table that the files gave for it."""
    notices: list[str] = field(default_factory=list)
    """Lesser warnings, which only builds repeat."""
    sentence_labels: list[str] = field(default_factory=list)
    """Columns that have one label for a sentence, which each of its words repeats."""

    @property
    def is_interleaved(self) -> bool:
        """Then only the table of sentences tells which rows each split has."""
        return sum(stop - start for start, stop in self.splits.values()) > self.words

    @property
    def splits_key(self) -> dict[str, object]:
        """For a result's key: all that decides which rows each split has."""
        return {**self.splits, **({"table": self.sentence_table} if self.is_interleaved else {})}

    @property
    def columns(self) -> list[str]:
        first = [name for name in _FIRST_COLUMNS if name in self.labels]
        return first + sorted(set(self.labels) - set(first))


@dataclass(frozen=True)
class Layer:
    """A generation with all its parts."""

    generation: Generation
    checksum: str
    """Over all the values, and the same in either format."""
    bytes: int


@dataclass(frozen=True)
class Entry:
    id: str
    words_id: str
    words: int
    sentences: int
    layers: dict[int, Layer]


@dataclass(frozen=True)
class Pending:
    """A build that has begun. It keeps its parts from being swept away."""

    id: str
    words_id: str
    format: str
    layers: list[int]


@dataclass(frozen=True)
class EntryName:
    model: str
    corpus: str
    entry: Entry | None = None
    pending: Pending | None = None
    meta: dict[str, MetaValue] = field(default_factory=dict)
    scores: list[Record] = field(default_factory=list)
    """The model's own, from `featstore evaluate`: a record per test text, the latest last."""

    def __str__(self) -> str:
        return f"{self.model} on {self.corpus}"

    @property
    def states(self) -> list[Entry | Pending]:
        return [state for state in (self.entry, self.pending) if state]

    @property
    def columns(self) -> dict[str, MetaValue]:
        """What the catalogue and results show: the latest scores, and the user's meta."""
        if not self.scores:
            return self.meta
        latest = self.scores[-1]
        shown = {key: latest[key] for key in ("bleu", "perplexity") if key in latest}
        return shown | {"scored_on": latest["name"]} | self.meta


def merged_scores(earlier: Sequence[Record], later: Sequence[Record]) -> list[Record]:
    names = {score["name"] for score in later}
    return [*(score for score in earlier if score["name"] not in names), *later]


def from_record(kind: type[T], record: Record, **nested: object) -> T:
    """Keys that a later release added within the same format version are passed over."""
    known = {f.name: record[f.name] for f in fields(kind) if f.name in record}
    return kind(**(known | nested))  # type: ignore[no-any-return]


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
    _check_place(path, layout.corpus_name(name.name, name.words_id), [name.words_id], tables)
    return name


def entry_name_at(layout: Layout, path: StorePath) -> EntryName | None:
    if (record := _read_name(layout, path, "model", "corpus")) is None:
        return None
    name = entry_name_from(record)
    entry, pending = name.entry, name.pending
    ids = [each for state in name.states for each in (state.id, state.words_id)]
    ids += [layer.generation.id for layer in entry.layers.values()] if entry else []
    _check_place(path, layout.entry_name(name.model, name.corpus), ids)
    if pending and not all(type(layer) is int for layer in pending.layers):
        raise DamageError.at(path)
    return name


def entry_name_from(record: Record) -> EntryName:
    entry = pending = None
    if record["entry"]:
        layers = {
            int(number): from_record(
                Layer, layer, generation=from_record(Generation, layer["generation"])
            )
            for number, layer in record["entry"]["layers"].items()
        }
        entry = from_record(Entry, record["entry"], layers=dict(sorted(layers.items())))
    if record["pending"]:
        pending = from_record(Pending, record["pending"])
    return from_record(EntryName, record, entry=entry, pending=pending)


def _read_name(layout: Layout, path: StorePath, *keys: str) -> Record | None:
    record = layout.record(path)
    if record is not None and not record.keys() >= set(keys):
        raise DamageError.at(path, "is another kind of record")
    return record


def _check_place(
    path: StorePath, own: StorePath, ids: Sequence[str], tables: Sequence[str] = ()
) -> None:
    """A checksum passes a swapped file. And ids become paths, which must stay in the store."""
    if path.name != own.name:
        raise DamageError.at(path, "belongs to another name")
    if not all(map(is_id, ids)) or not all(map(is_table_name, tables)):
        raise DamageError.at(path, "points at something that is no id")


def is_table_name(name: str) -> bool:
    kind, _, content = name.partition("-")
    return kind.isalpha() and is_id(content)
