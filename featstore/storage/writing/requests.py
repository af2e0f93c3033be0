"""What a build, an import or a copy asks the store to hold, and why the store may refuse.

One name means one thing, so a request that would change that needs `--overwrite`.
"""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from featstore.errors import ConflictError, NotFoundError, StoreError, listed
from featstore.fingerprints import fingerprint
from featstore.storage.entry import OpenEntry
from featstore.storage.layout import Layout
from featstore.storage.names import corpus_names, read_entry_name, read_plan
from featstore.storage.options import RESIDUAL, WORD, WriteOptions, kind_text, require_name
from featstore.storage.paths import StorePath
from featstore.storage.records import EntryName, Record, RowsRecord
from featstore.storage.row_table import Corpus
from featstore.storage.tables import Table
from featstore.storage.writing.corpora import CorpusUpdate
from featstore.wording import format_layers, size_text

ENTRY_VERSION = 1
"""Raise it when the same model, words and settings would be stored as other values."""

UNKNOWN_ID = 0
NumberWords = Callable[[Sequence[str]], list[int]]
"""A word-level model's vocabulary ids for a sentence, with UNKNOWN_ID for the words it lacks."""

_SETTINGS = ("dtype", "pooling", "input", "window", "seed", "context", "language", "keep", "role")
"""The keys of a fingerprint whose values a user chose; the others are hashes."""


class ModelInfo(NamedTuple):
    """What the entry's plan keeps, since finding it out may take a loaded model."""

    widths: list[int]
    description: Record
    """Sections of facts for `featstore info`."""
    audit: dict[str, int]
    rows: RowsRecord | None = None
    """Unless they are the corpus's words."""
    tables: Sequence[Table] = ()
    """To be copied into the entry's folder."""


@dataclass(frozen=True)
class EntryRequest:
    model_name: str
    options: WriteOptions
    corpus: Corpus
    model_fingerprint: Mapping[str, object]
    layers: Sequence[int] | None = None
    number_words: NumberWords | None = None
    scores: Sequence[Record] = ()
    original: OpenEntry | None = None
    """For a copy."""

    def __post_init__(self) -> None:
        require_name("model", self.model_name)

    @property
    def corpus_name(self) -> str:
        return self.corpus.record.name

    @property
    def name(self) -> EntryName:
        """Pointing at nothing."""
        rows = str(self.model_fingerprint.get("rows", WORD))
        site = str(self.model_fingerprint.get("site", RESIDUAL))
        return EntryName(self.model_name, self.corpus_name, rows=rows, site=site)

    @property
    def fingerprint(self) -> Record:
        return {
            **self.model_fingerprint,
            "entry_version": self.model_fingerprint.get("entry_version", ENTRY_VERSION),
            "words": self.corpus.record.words_id,
            "dtype": self.options.dtype,
        }

    @property
    def entry_id(self) -> str:
        return fingerprint(self.fingerprint)

    def layers_among(self, widths: Sequence[int]) -> list[int]:
        existing = [layer for layer, width in enumerate(widths) if width]
        if absent := set(self.layers or []) - set(existing):
            raise NotFoundError(
                f"{self.model_name} has no layer {format_layers(absent)}"
                f"{kind_text(None, self.name.site)}. "
                f"Choose --layers from {format_layers(existing)}."
            )
        return list(self.layers or existing)


def writable(layout: Layout, format: str | None) -> Layout:
    """Refuses a store that cannot take this format, or is none, before any input is read."""
    layout = layout.local()
    layout.usual_format(format)
    layout.exists()
    return layout


def stored_model_info(layout: Layout, request: EntryRequest) -> ModelInfo | None:
    """What an earlier build found out. Like a conflict, it is known before any model loads."""
    claim_name(layout, request)
    if (plan := read_plan(layout, request.entry_id)) is None:
        return None
    tables = (Table(layout.entry(request.entry_id), name) for name in plan.tables)
    if plan.rows and not all(table.is_intact() for table in tables):
        return None
    return ModelInfo(plan.widths, plan.description, plan.audit, plan.rows)


def stored_fingerprints(layout: Layout, wanted: EntryName) -> list[Record]:
    """Of what this name holds, finished or not."""
    name = read_entry_name(layout, wanted)
    plans = (read_plan(layout, state.id) for state in (name.states if name else []))
    return [plan.fingerprint for plan in plans if plan]


def claim_name(layout: Layout, request: EntryRequest) -> EntryName:
    """The entry's name as it stands, unless the request conflicts with what it means."""
    name = read_entry_name(layout, request.name) or request.name
    if not request.options.overwrite:
        _refuse_other_entry(layout, name, request)
        refuse_other_words(layout, request.corpus)
        update = CorpusUpdate(layout, request.corpus)
        if request.original is None:  # A copy has a check of its own.
            update.refuse_lost_labels()
        if name.entry is None:
            update.refuse_other_task()
    return name


def _refuse_other_entry(layout: Layout, name: EntryName, request: EntryRequest) -> None:
    made_from = request.fingerprint
    for state in (state for state in name.states if state.id != request.entry_id):
        plan = read_plan(layout, state.id)
        changes = listed(_changes(plan.fingerprint, made_from)) if plan else "unknown"
        add = ""
        if plan and plan.fingerprint | {"dtype": made_from["dtype"]} == made_from:
            add = f"Add to it with --dtype {plan.fingerprint['dtype']}. "
        unfinished = "" if state is name.entry else "an unfinished build of "
        raise ConflictError(
            f"The store holds {unfinished}{name} already, made differently (changed: "
            f"{changes}). {add}Replace all its layers and results with --overwrite, or keep "
            "both with a new --model-name or --corpus-name."
        )


def _changes(old: Record, new: Record) -> Iterator[str]:
    old, new = ({"context": "sentence"} | made_from for made_from in (old, new))
    for key in sorted(old.keys() | new.keys()):
        if old.get(key) != new.get(key):
            readable = key in _SETTINGS and key in old and key in new
            yield f"{key} from {old[key]} to {new[key]}" if readable else key


def refuse_other_words(layout: Layout, corpus: Corpus) -> None:
    """Models are compared by corpus name, so that name must mean the same words."""
    new = corpus.record
    known = corpus_names(layout, new.name)
    if known and all(record.words_id != new.words_id for record in known):
        raise ConflictError(
            f"The store holds a corpus named {new.name} already, with other words or sentence "
            "boundaries. Keep both with a new --corpus-name, or pass --overwrite."
        )


class Needed(NamedTuple):
    """Bytes. The two differ while it is open whether a layer will be float16 or float32."""

    least: int
    most: int

    def __str__(self) -> str:
        least, most = map(size_text, self)
        return least if least == most else f"{least} (up to {most}, if layers need float32)"


def free_bytes(folder: StorePath) -> int | None:
    """None where the file system does not say, and for a bucket."""
    if not isinstance(folder, Path):
        return None
    usage = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists()))
    return usage.free if usage.total else None


def require_space(folder: StorePath, needed: Needed, flag: str = "--store") -> None:
    free = free_bytes(folder)
    if free is not None and needed.least > free:
        raise StoreError(
            f"Not enough disk space: this needs {needed}, and {size_text(free)} is free in "
            f"{folder}. Make room, or choose fewer --layers or another {flag}. Nothing was lost."
        )
