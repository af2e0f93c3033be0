"""JSON records that prove their own integrity, and the kinds of record that a store holds."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import reduce
from typing import Any, TypeVar

import google_crc32c
import numpy as np

from featstore.errors import REPAIR, DamageError, StoreError
from featstore.fingerprints import canonical, fingerprint, is_id
from featstore.rows import part_numbers, rows_of_part
from featstore.storage.options import RESIDUAL, WORD, MetaValue, kind_text
from featstore.storage.paths import StorePath, blocks_of, write_file

FORMAT_VERSION = 4

SCALES = {"float16": 1, "float16x32": 32, "float16x1024": 1024, "float32": 1}
"""The types of a layer, from the narrowest. A value is what is stored times its type's scale."""

_STAMP = {"version": 1}
"""A record has the lowest version that can read it, so that a lab need not upgrade all at once."""

Record = dict[str, Any]

_FIRST_COLUMNS = ("upos", "xpos", "lemma", "head", "deprel")

T = TypeVar("T", bound=Any)


def crc32c(data: Any) -> int:
    return int(google_crc32c.value(data))


def file_crc32c(path: StorePath) -> int:
    return reduce(google_crc32c.extend, blocks_of(path), 0)


def stamped(record: Mapping[str, Any]) -> bytes:
    versioned = {**_STAMP, **record}
    return json.dumps(
        versioned | {"record_crc32c": crc32c(canonical(versioned))}, indent=1
    ).encode()


def write_record(path: StorePath, record: Mapping[str, Any]) -> None:
    write_file(path, stamped(record))


def read_record(path: StorePath, advice: str = REPAIR) -> Record | None:
    """None if there is no such file. `advice` ends the message if it is damaged."""
    try:
        return parse_record(path.read_bytes(), path, advice)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except IsADirectoryError:
        raise DamageError.at(path, advice=advice) from None


def parse_record(data: bytes, path: StorePath, advice: str = REPAIR) -> Record:
    try:
        record = json.loads(data)
        checksum = record.pop("record_crc32c", None)
        if (version := record["version"]) > FORMAT_VERSION:
            _refuse_newer(path, version, checksum == crc32c(canonical(record | _STAMP)))
        intact = checksum == crc32c(canonical(record))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        intact = False
    if not intact:
        raise DamageError.at(path, advice=advice)
    del record["version"]
    return dict(record)


def _refuse_newer(path: StorePath, version: int, only_the_version_changed: bool) -> None:
    problem = (
        f"has format version {version}, and this featstore reads up to version {FORMAT_VERSION}"
    )
    if only_the_version_changed:
        advice = "Upgrade featstore, or if no newer one wrote it, run featstore verify --repair."
        raise DamageError.at(path, problem, advice)
    raise StoreError(f"{path} {problem}. Upgrade featstore.")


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
class Generation:
    """One writing of one layer: what is fixed before its first part."""

    id: str
    format: str
    dtype: str
    rows: int
    width: int
    part_rows: int
    chunk_rows: int

    @property
    def parts(self) -> range:
        return part_numbers(self.rows, self.part_rows)

    @property
    def stored_dtype(self) -> np.dtype[np.floating]:
        return np.dtype(self.dtype.partition("x")[0]).newbyteorder("<")

    @property
    def scale(self) -> int:
        return SCALES[self.dtype]

    @property
    def row_bytes(self) -> int:
        return self.width * self.stored_dtype.itemsize

    def rows_of(self, part: int) -> range:
        return rows_of_part(part, self.rows, self.part_rows)


@dataclass(frozen=True)
class Layer:
    """A generation with all its parts."""

    generation: Generation
    checksum: str
    """Over all the values, and the same in either format."""
    bytes: int

    @property
    def version(self) -> str:
        """A repair keeps a generation, but may change its values."""
        return f"{self.generation.id}-{self.checksum}"


@dataclass(frozen=True)
class Entry:
    id: str
    words_id: str
    words: int
    """Its rows, of whatever kind."""
    sentences: int
    layers: dict[int, Layer]

    def without(self, layers: Collection[int]) -> "Entry | None":
        kept = {number: layer for number, layer in self.layers.items() if number not in layers}
        return replace(self, layers=kept) if kept else None


@dataclass(frozen=True)
class Pending:
    """A build that has begun. It keeps its parts from garbage collection."""

    id: str
    words_id: str
    format: str
    layers: list[int]

    def without(self, layers: Collection[int]) -> "Pending | None":
        kept = [layer for layer in self.layers if layer not in layers]
        return replace(self, layers=kept) if kept else None


@dataclass(frozen=True)
class EntryName:
    model: str
    corpus: str
    entry: Entry | None = None
    pending: Pending | None = None
    meta: dict[str, MetaValue] = field(default_factory=dict)
    scores: list[Record] = field(default_factory=list)
    """The model's own, from `featstore evaluate`: a record per test text, the latest last."""
    rows: str = WORD
    site: str = RESIDUAL
    """Entries with other rows or sites live side by side under one model and corpus."""

    def __str__(self) -> str:
        return f"{self.model} on {self.corpus}{kind_text(self.rows, self.site)}"

    @property
    def parts(self) -> dict[str, str]:
        """Of the name, as JSON has them."""
        return {"model": self.model, "corpus": self.corpus, "rows": self.rows, "site": self.site}

    @property
    def key(self) -> str:
        """Stands for it in its file's name, its lock and its routes."""
        unusual = [each for each in (self.rows, self.site) if each not in (WORD, RESIDUAL)]
        return fingerprint([self.model, self.corpus, *unusual])

    @property
    def layers(self) -> dict[int, Layer]:
        """The finished ones."""
        return self.entry.layers if self.entry else {}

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


@dataclass(frozen=True)
class RowsRecord:
    """Of an entry whose rows are not the corpus's words. Its tables lie in the entry's folder."""

    kind: str
    id: str
    """Equal for entries whose rows stand for the same things, whatever their models."""
    count: int
    tokens: int
    pooling: str | None
    side_by_side: int
    """How many spans a row has."""
    text_table: str
    row_table: str | None
    label_table: str | None


@dataclass(frozen=True)
class Plan:
    fingerprint: Record
    """Everything that decides the values. The entry's id is its hash."""
    description: Record
    """What the model says of itself, such as how it was trained."""
    widths: list[int]
    """Of all the model's layers, stored or not; 0 for one that an import left out."""
    part_rows: int
    vocabulary_table: str | None
    audit: dict[str, int]
    rows: RowsRecord | None = None

    @property
    def tables(self) -> list[str]:
        """The names of those in the entry's folder."""
        own = (
            (self.rows.text_table, self.rows.row_table, self.rows.label_table) if self.rows else ()
        )
        return list(filter(None, [self.vocabulary_table, *own]))


def merged_scores(earlier: Sequence[Record], later: Sequence[Record]) -> list[Record]:
    names = {score["name"] for score in later}
    return [*(score for score in earlier if score["name"] not in names), *later]


def from_record(kind: type[T], record: Record, **nested: object) -> T:
    """Keys that a later release added within the same format version are passed over."""
    known = {f.name: record[f.name] for f in fields(kind) if f.name in record}
    return kind(**(known | nested))  # type: ignore[no-any-return]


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


def is_table_name(name: str) -> bool:
    kind, _, content = name.partition("-")
    return kind.isalpha() and is_id(content)
