"""Adds layers to an entry. Nothing can be read until `publish` replaces the entry's name."""

import errno
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from featstore import progress
from featstore.errors import ConflictError, StoreError, listed
from featstore.fingerprints import random_id
from featstore.rows import Vectors, rows_of_part
from featstore.storage.entry_rows import EntryRows
from featstore.storage.garbage_collection import collect_garbage, mark_candidate
from featstore.storage.layout import Layout
from featstore.storage.names import (
    UNNAMED,
    all_entry_names,
    corpus_names,
    layers_on_disk,
    names_of,
    read_entry_name,
    read_plan,
    write_entry_name,
    write_plan,
)
from featstore.storage.parts import reusable_parts
from featstore.storage.paths import write_file
from featstore.storage.records import Entry, EntryName, Pending, Plan, Record, merged_scores
from featstore.storage.row_table import Corpus, RowTable
from featstore.storage.tables import Table, TableWriter
from featstore.storage.writing.corpora import CorpusUpdate, install_tables
from featstore.storage.writing.layers import (
    LayerCopier,
    LayerTarget,
    LayerWriter,
    choose_part_rows,
)
from featstore.storage.writing.precision import Narrow
from featstore.storage.writing.requests import (
    UNKNOWN_ID,
    EntryRequest,
    ModelInfo,
    Needed,
    NumberWords,
    claim_name,
    refuse_other_words,
    require_space,
)

log = logging.getLogger(__name__)

_RUN = "run"
"""A file in the entry's folder that names the run whose workers may write. A build removes it."""
_SECONDS_BETWEEN_LOOKS = 0.1
_OVERFLOW = "Layer %s has values too large or too fine for its type. It is encoded in a wider one."


@contextmanager
def write_entry(
    layout: Layout, request: EntryRequest, info: ModelInfo, check: Callable[[], None] = lambda: None
) -> Iterator["EntryWriter"]:
    """If the block fails, finished parts stay for the next try; with none, nothing stays.

    `check` may still refuse the entry, at a moment when no one else can change a name.
    """
    corpus, notice = request.corpus.record, f"Waiting for another build of {request.name}."
    layout.create()
    with ExitStack() as locks:
        try:
            for key in (request.name.key, request.entry_id):
                locks.enter_context(layout.lock(key, notice))
        except OSError as error:
            if not isinstance(error, PermissionError) and error.errno != errno.EROFS:
                raise
            if not (writer := EntryWriter(layout, request, info)).changes_nothing():
                raise
            yield writer
            return
        try:
            writer = EntryWriter(layout, request, info)
            try:
                writer.begin()
                yield writer
                writer.publish(check)
            except BaseException:
                writer.abandon()
                raise
        finally:
            locks.close()
            collect_garbage(layout)
    if len(corpus_names(layout, corpus.name)) > 1:
        names = (name for name in all_entry_names(layout) if name.corpus == corpus.name)
        if models := [n.model for n in names if n.entry and n.entry.words_id != corpus.words_id]:
            log.warning(
                "These models were built on other words under the name %s: %s. Build them again "
                "with --overwrite before you compare them.",
                corpus.name,
                listed(models),
            )


def copy_scores(layout: Layout, model: Record, scores: Sequence[Record]) -> list[str]:
    """Into the entries whose fingerprint holds `model`, whatever their names. Returns those."""
    found = []
    with layout.names_lock():
        for name in all_entry_names(layout):
            plan = name.entry and read_plan(layout, name.entry.id)
            if plan and model.items() <= plan.fingerprint.items():
                found.append(str(name))
                if (merged := merged_scores(name.scores, scores)) != name.scores:
                    write_entry_name(layout, replace(name, scores=merged))
    return found


class EntryWriter:
    def __init__(self, layout: Layout, request: EntryRequest, info: ModelInfo) -> None:
        self._layout, self._request, self._info = layout, request, info
        self._id, self.widths = request.entry_id, info.widths
        self._folder = layout.entry(self._id)
        corpus = self._corpus = request.corpus.record
        self._name = name = claim_name(layout, request)
        wanted = request.layers_among(info.widths)
        self._published = name.entry.layers if name.entry and name.entry.id == self._id else {}
        resumed = name.pending if name.pending and name.pending.id == self._id else None
        begun = resumed.layers if resumed else []
        # Unless a format is asked for, a layer keeps its own, and a new one follows the others.
        asked = request.options.format
        formats = {number: layer.generation.format for number, layer in self._published.items()}
        usual = next(iter(formats.values()), layout.usual_format(asked))
        if resumed:
            usual, formats = resumed.format, formats | dict.fromkeys(begun, resumed.format)
        self._adopts = (self._folder / UNNAMED).exists()
        if self._adopts:
            begun = [*begun, *layers_on_disk(layout, self._id)]  # Or nothing could remove them.
        layers = sorted({*wanted, *begun})
        self._pending = Pending(self._id, corpus.words_id, asked or usual, layers)
        self._plan = read_plan(layout, self._id)
        known = self._plan or (request.original and request.original.plan())
        if self._plan and self._plan.rows != info.rows:
            raise ConflictError(
                f"The tokenizer now gives other tokens than when {name} was begun. "
                "Remove that entry with featstore rm, and build it again."
            )
        self.row_count = info.rows.count if info.rows else corpus.words
        tokens_per_row = max(info.rows.tokens // info.rows.count, 1) if info.rows else 1
        self.part_rows = (
            known.part_rows
            if known
            else choose_part_rows(info.widths, tokens_per_row, self.row_count)
        )
        self._run = random_id()
        self._layers = {n: self._writer(n, asked or formats.get(n, usual)) for n in wanted}
        self._announced = self._wrote = False
        self.copied_bytes = 0

    @property
    def audit(self) -> dict[str, int]:
        return self._plan.audit if self._plan else {}

    def rows_of(self, part: int) -> range:
        return rows_of_part(part, self.row_count, self.part_rows)

    def table(self, corpus: Corpus) -> RowTable:
        """Of its rows, once it has begun."""
        rows = self._info.rows
        return EntryRows(corpus, self._folder, rows, self._layout.table) if rows else corpus

    def missing(self) -> dict[int, list[int]]:
        """The layers that each unfinished part lacks, in the order of the parts."""
        layers = defaultdict(list)
        for layer, writer in self._layers.items():
            for part in writer.missing():
                layers[part].append(layer)
        return dict(sorted(layers.items()))

    def changes_nothing(self) -> bool:
        """Whether the store holds all that is asked for, so that it need not be written."""
        request, name = self._request, self._name
        asked = request.options.format
        formats = (self._published[layer].generation.format for layer in self._layers)
        return (
            self._layers.keys() <= self._published.keys()
            and not self.missing()
            and all(asked in (None, each) for each in formats)
            and (request.options.meta or {}).items() <= name.meta.items()
            and CorpusUpdate(self._layout, request.corpus).is_stored()
        )

    def needed(self) -> Needed:
        """The disk space for what is not stored yet."""
        home = self._layout.corpus(self._corpus.words_id)
        there = {path.name for path in home.glob("*.parquet")}
        tables = sum(t.size() for t in self._request.corpus.tables if t.path.name not in there)
        tables += sum(t.size() for t in self._info.tables if not self._plan)
        least, most = zip(*(each.missing_bytes() for each in self._layers.values()), strict=True)
        return Needed(tables + sum(least), tables + sum(most))

    def write(self, part: int, values: Mapping[int, Vectors], narrow: Narrow) -> None:
        for layer in values:
            if self._layers[layer].write(part, values[layer], narrow):
                log.warning(_OVERFLOW, layer)
            self._wrote = True

    @contextmanager
    def shared(self) -> Iterator["SharedWriter"]:
        """For workers. Once the block has ended, they can write no more."""
        write_file(path := self._folder / _RUN, self._run.encode())
        # Until a look at the store shows otherwise, since `abandon` would delete their parts.
        wrote, self._wrote = self._wrote, True
        try:
            yield SharedWriter(self._layout, self._id, self._run, self._layers)
        finally:
            with suppress(OSError):
                path.unlink(missing_ok=True)
                self.catch_up()
                self._wrote = wrote or any(each.has_begun for each in self._layers.values())

    def catch_up(self) -> None:
        """With what workers have written."""
        for layer, writer in self._layers.items():
            if writer.catch_up():
                log.warning(_OVERFLOW, layer)

    def begin(self) -> None:
        """Do all that needs no model."""
        (self._folder / _RUN).unlink(missing_ok=True)
        if self.missing():
            require_space(self._layout.root, self.needed())
            with self._layout.names_lock():
                self._announced = True
                self._mark_candidates()
                write_entry_name(self._layout, replace(self._name, pending=self._pending))
                install_tables(self._layout, self._request.corpus)
        for own in self._info.tables:
            own.copy_to(self._folder)
        table = self._plan and self._plan.vocabulary_table
        if not self._plan or (table and not Table(self._folder, table).is_intact()):
            self._plan = self._write_plan()
        for layer, writer in self._layers.items():
            writer.restore()
            while writer.can_copy and (parts := writer.missing()):
                total = sum(len(self.rows_of(part)) for part in parts)
                title = f"{writer.verb} layer {layer} of {self._name}"
                with progress.track(title, total, f"{self._name.rows}s") as bar:
                    for part in parts:
                        self.copied_bytes += writer.copy(part)
                        self._wrote = True
                        bar.advance(len(self.rows_of(part)))

    def publish(self, check: Callable[[], None]) -> None:
        layout, request, corpus = self._layout, self._request, self._corpus
        finished = {layer: writer.finish() for layer, writer in self._layers.items()}
        layers = dict(sorted((self._published | finished).items()))
        with layout.names_lock():
            check()
            old = self._with_latest_scores()
            # A repair may have left none of the entry's layers finished.
            is_same = any(state.id == self._id for state in old.states[:1])
            new = replace(
                old,
                entry=Entry(self._id, corpus.words_id, self.row_count, corpus.sentences, layers),
                pending=self._pending.without(layers),
                meta={**(old.meta if is_same else {}), **(request.options.meta or {})},
                scores=merged_scores(old.scores if is_same else [], request.scores),
            )
            # Another model's build may have taken the name since.
            if not request.options.overwrite:
                refuse_other_words(layout, request.corpus)
            keep = not request.options.overwrite or self._corpus_is_shared()
            update = CorpusUpdate(layout, request.corpus, is_copy=request.original is not None)
            update.publish(keep_other_labels=keep)
            if new != old or self._announced:
                self._mark_candidates()
                self._announced = False
                write_entry_name(layout, new)
                (self._folder / UNNAMED).unlink(missing_ok=True)

    def abandon(self) -> None:
        # Layers that had lost their name are under this one now, and would go with it.
        if self._announced and not (self._wrote or self._adopts):
            with self._layout.names_lock():
                self._mark_candidates()
                write_entry_name(self._layout, self._with_latest_scores())

    def _with_latest_scores(self) -> EntryName:
        """`evaluate` does not wait for a build. The caller holds the names lock."""
        now = read_entry_name(self._layout, self._name)
        return replace(self._name, scores=now.scores) if now else self._name

    def _writer(self, layer: int, format: str) -> LayerWriter:
        folder, published = self._layout.layer(self._id, layer), self._published.get(layer)
        target = LayerTarget(
            folder,
            rows=self.row_count,
            width=self.widths[layer],
            part_rows=self.part_rows,
            format=format,
            dtype=self._request.options.dtype,
            published=published.generation.id if published else None,
            run=self._run,
            lock=self._layout.names_lock,
            is_pooled=bool(self._info.rows and self._info.rows.pooling),
        )
        earlier = reusable_parts(folder, partial(self._is_named, layer))
        if original := self._request.original:
            reader, checksum = original.reader(layer), original.layer(layer).checksum
            return LayerCopier(target, earlier, reader, checksum)
        return LayerWriter(target, earlier)

    def _is_named(self, layer: int, generation: str) -> bool:
        names = all_entry_names(self._layout, skip_damaged=True)
        known = (n.layers.get(layer) for n in names if n.entry and n.entry.id == self._id)
        return any(each and each.generation.id == generation for each in known)

    def _corpus_is_shared(self) -> bool:
        layout, own = self._layout, self._name
        ids = {self._corpus.words_id, *(each.words_id for each in corpus_names(layout, own.corpus))}
        names = (name for words_id in ids for name in names_of(layout, words_id))
        return any(name.corpus == own.corpus and name.key != own.key for name in names)

    def _mark_candidates(self) -> None:
        for state in (*self._name.states, self._pending):
            mark_candidate(self._layout, state)

    def _write_plan(self) -> Plan:
        request, info = self._request, self._info
        table = request.original.plan().vocabulary_table if request.original else None
        audit = info.audit
        if request.number_words:
            table, unknown = self._write_vocabulary_ids(request.number_words)
            audit = audit | {"unknown_words": unknown}
        plan = Plan(
            request.fingerprint,
            info.description,
            info.widths,
            self.part_rows,
            table,
            audit,
            info.rows,
        )
        write_plan(self._layout, self._id, plan)
        return plan

    def _write_vocabulary_ids(self, number_words: NumberWords) -> tuple[str, int]:
        unknown, schema = 0, pa.schema({"vocabulary_id": pa.int32()})
        with TableWriter(self._folder, "vocabulary", schema) as table:
            for sentences in self._request.corpus.scan_forms():
                ids = [number for forms in sentences for number in number_words(forms)]
                unknown += ids.count(UNKNOWN_ID)
                table.extend(ids)
            return table.finish(), unknown


@dataclass(frozen=True)
class SharedWriter:
    """A worker's share of a build: it adds parts, while the build that sent it holds the entry."""

    layout: Layout
    entry_id: str
    run: str
    layers: Mapping[int, LayerWriter]

    def check(self) -> None:
        """That this is the very store, and not a copy under the same path, and can be written."""
        self._require_current()
        self.write(0, {}, np.asarray)

    def lacking(self, part: int, layers: Iterable[int]) -> list[int]:
        """A task that is run twice finds none the second time."""
        for layer in layers:
            self.layers[layer].catch_up()
        return [layer for layer in layers if not self.layers[layer].has(part)]

    def await_dtypes(self, seconds: float) -> bool:
        """Which the first part decides, as it does in one process. False if they did not come."""
        deadline = time.monotonic() + seconds
        for writer in self.layers.values():
            while writer.is_undecided:
                if time.monotonic() > deadline:
                    return False
                time.sleep(_SECONDS_BETWEEN_LOOKS)
                self._require_current()
                writer.catch_up()
        return True

    def write(self, part: int, values: Mapping[int, Vectors], narrow: Narrow) -> None:
        # A worker that was given up for dead may still be at work on the same part.
        with self.layout.part_lock(self.entry_id, part):
            self._require_current()
            for layer in self.lacking(part, values):
                self.layers[layer].write(part, values[layer], narrow)

    def _require_current(self) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            if (self.layout.entry(self.entry_id) / _RUN).read_bytes() == self.run.encode():
                return
        raise StoreError(
            f"It does not see this build in {self.layout}. Put the store on a file system that "
            "every worker has under the same path, or in a bucket."
        )
