"""Adds layers to an entry. Nothing can be read until `publish` replaces the entry's name."""

import errno
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial

import pyarrow as pa

from featstore import progress
from featstore.fingerprints import fingerprint, random_id
from featstore.rows import Vectors
from featstore.storage.geometry import choose_part_rows, rows_of_part
from featstore.storage.layer_copier import LayerCopier
from featstore.storage.layer_writer import LayerTarget, LayerWriter, Narrow
from featstore.storage.layout import Layout
from featstore.storage.names import (
    Entry,
    EntryName,
    Pending,
    all_entry_names,
    merged_scores,
    read_entry_name,
    write_entry_name,
)
from featstore.storage.parts import reusable_parts
from featstore.storage.places import write_file
from featstore.storage.plans import UNNAMED, Plan, layers_on_disk, read_plan, write_plan
from featstore.storage.records import Record
from featstore.storage.sweeping import mark_suspect, sweep
from featstore.storage.tables import Table, TableWriter
from featstore.writing import conflicts
from featstore.writing.corpus_writer import holds_corpus, install_tables, publish_corpus
from featstore.writing.request import EntryRequest, ModelInfo, NumberWords, WriteOptions
from featstore.writing.shared_writer import SharedWriter, run_path
from featstore.writing.space import Needed, require_space

log = logging.getLogger(__name__)

UNKNOWN_ID = 0


def known_facts(layout: Layout, request: EntryRequest) -> ModelInfo | None:
    """What an earlier build found out. Like a conflict, it is known before any model loads."""
    _claim(layout, request)
    plan = read_plan(layout, fingerprint(request.fingerprint))
    return ModelInfo(plan.widths, plan.description, plan.audit) if plan else None


def stored_fingerprints(layout: Layout, storing: WriteOptions) -> list[Record]:
    """Of what these names hold, finished or not."""
    name = read_entry_name(layout, storing.model_name, storing.corpus_name)
    plans = (read_plan(layout, state.id) for state in (name.states if name else []))
    return [plan.fingerprint for plan in plans if plan]


def _claim(layout: Layout, request: EntryRequest) -> EntryName:
    corpus = request.corpus.record
    name = read_entry_name(layout, request.storing.model_name, corpus.name)
    name = name or EntryName(request.storing.model_name, corpus.name)
    if not request.storing.overwrite:
        conflicts.refuse_other_entry(layout, name, request.fingerprint)
        conflicts.refuse_other_words(layout, corpus.name, corpus.words_id)
        if request.original is None:  # A copy has a check of its own.
            conflicts.refuse_lost_labels(layout, request.corpus)
        if name.entry is None:
            conflicts.refuse_other_task(layout, request.corpus)
    return name


@contextmanager
def write_entry(layout: Layout, request: EntryRequest, facts: ModelInfo) -> Iterator["EntryWriter"]:
    """If the block fails, finished parts stay for the next try; with none, nothing stays."""
    model, corpus = request.storing.model_name, request.corpus.record
    notice = f"Waiting for another build of {model} on {corpus.name}."
    layout.create()
    with ExitStack() as locks:
        try:
            for key in (
                layout.entry_name(model, corpus.name).stem,
                fingerprint(request.fingerprint),
            ):
                locks.enter_context(layout.build_lock(key, notice))
        except OSError as error:
            if not isinstance(error, PermissionError) and error.errno != errno.EROFS:
                raise
            if not (writer := EntryWriter(layout, request, facts)).changes_nothing():
                raise
            yield writer
            return
        try:
            writer = EntryWriter(layout, request, facts)
            try:
                writer.begin()
                yield writer
                writer.publish()
            except BaseException:
                writer.abandon()
                raise
        finally:
            locks.close()
            sweep(layout)
    conflicts.warn_of_other_words(layout, corpus.name, corpus.words_id)


class EntryWriter:
    def __init__(self, layout: Layout, request: EntryRequest, facts: ModelInfo) -> None:
        self._layout, self._request, self._facts = layout, request, facts
        self._id = fingerprint(request.fingerprint)
        corpus = self._corpus = request.corpus.record
        self._name = name = _claim(layout, request)
        wanted = request.layers_among(facts.widths)
        self._published = name.entry.layers if name.entry and name.entry.id == self._id else {}
        resumed = name.pending if name.pending and name.pending.id == self._id else None
        formats = {number: layer.generation.format for number, layer in self._published.items()}
        usual_format = next(iter(formats.values()), layout.usual_format(request.storing.format))
        usual_format = resumed.format if resumed else usual_format
        if resumed:
            formats |= dict.fromkeys(resumed.layers, resumed.format)
        begun = resumed.layers if resumed else []
        self._adopts = (layout.entry(self._id) / UNNAMED).exists()
        if self._adopts:
            begun = [*begun, *layers_on_disk(layout, self._id)]  # Or nothing could remove them.
        self._pending = Pending(
            self._id,
            corpus.words_id,
            request.storing.format or usual_format,
            sorted({*wanted, *begun}),
        )
        self._plan = read_plan(layout, self._id)
        known = self._plan or (request.original and request.original.plan())
        self._part_rows = known.part_rows if known else choose_part_rows(facts.widths)
        self._run = random_id()
        self._layers = {
            layer: self._writer(layer, request.storing.format or formats.get(layer, usual_format))
            for layer in wanted
        }
        self._announced = self._wrote = False
        self.copied_bytes = 0

    @property
    def widths(self) -> list[int]:
        return self._facts.widths

    @property
    def audit(self) -> dict[str, int]:
        return self._plan.audit if self._plan else {}

    def rows_of(self, part: int) -> range:
        return rows_of_part(part, self._corpus.words, self._part_rows)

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
        asked = request.storing.format
        formats = (self._published[layer].generation.format for layer in self._layers)
        return (
            self._layers.keys() <= self._published.keys()
            and not self.missing()
            and all(asked in (None, each) for each in formats)
            and request.storing.meta.items() <= name.meta.items()
            and holds_corpus(self._layout, request.corpus)
        )

    def needed(self) -> Needed:
        """The disk space for what is not stored yet."""
        home = self._layout.corpus(self._corpus.words_id)
        there = {path.name for path in home.glob("*.parquet")}
        tables = sum(t.size() for t in self._request.corpus.tables if t.path.name not in there)
        least, most = zip(*(each.missing_bytes() for each in self._layers.values()), strict=True)
        return Needed(tables + sum(least), tables + sum(most))

    def write(self, part: int, values: Mapping[int, Vectors], narrow: Narrow) -> None:
        for layer, vectors in values.items():
            if self._layers[layer].write(part, vectors, narrow):
                _note_overflow(layer)
            self._wrote = True

    @contextmanager
    def shared(self) -> Iterator[SharedWriter]:
        """For workers. Once the block has ended, they can write no more."""
        write_file(path := run_path(self._layout, self._id), self._run.encode())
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
                _note_overflow(layer)

    def begin(self) -> None:
        """Do all that needs no model."""
        run_path(self._layout, self._id).unlink(missing_ok=True)
        if self.missing():
            require_space(self._layout.root, self.needed())
            with self._layout.names_lock():
                self._announced = True
                self._mark_suspects()
                write_entry_name(self._layout, replace(self._name, pending=self._pending))
                install_tables(self._layout, self._request.corpus)
        table = self._plan and self._plan.vocabulary_table
        if not self._plan or (table and not Table(self._layout.entry(self._id), table).is_intact()):
            self._plan = self._write_plan()
        for layer, writer in self._layers.items():
            writer.restore()
            while writer.can_copy and (parts := writer.missing()):
                total = sum(len(self.rows_of(part)) for part in parts)
                title = f"{writer.verb} layer {layer} of {self._name}"
                with progress.track(title, total, "words") as bar:
                    for part in parts:
                        self.copied_bytes += writer.copy(part)
                        self._wrote = True
                        bar.advance(len(self.rows_of(part)))

    def publish(self) -> None:
        corpus = self._corpus
        finished = {layer: writer.finish() for layer, writer in self._layers.items()}
        layers = dict(sorted((self._published | finished).items()))
        unfinished = [layer for layer in self._pending.layers if layer not in layers]
        with self._layout.names_lock():
            old = self._with_latest_scores()
            # A repair may have left none of the entry's layers finished.
            is_same = any(state.id == self._id for state in old.states[:1])
            new = replace(
                old,
                entry=Entry(self._id, corpus.words_id, corpus.words, corpus.sentences, layers),
                pending=replace(self._pending, layers=unfinished) if unfinished else None,
                meta={**(old.meta if is_same else {}), **self._request.storing.meta},
                scores=merged_scores(old.scores if is_same else [], self._request.scores),
            )
            # Another model's build may have taken the name since.
            if not self._request.storing.overwrite:
                conflicts.refuse_other_words(self._layout, corpus.name, corpus.words_id)
            keep = not self._request.storing.overwrite or self._corpus_is_shared()
            is_copy = self._request.original is not None
            publish_corpus(
                self._layout, self._request.corpus, keep_other_labels=keep, is_copy=is_copy
            )
            if new != old or self._announced:
                self._mark_suspects()
                self._announced = False
                write_entry_name(self._layout, new)
                (self._layout.entry(self._id) / UNNAMED).unlink(missing_ok=True)

    def abandon(self) -> None:
        # Layers that had lost their name are under this one now, and would go with it.
        if self._announced and not (self._wrote or self._adopts):
            with self._layout.names_lock():
                self._mark_suspects()
                write_entry_name(self._layout, self._with_latest_scores())

    def _with_latest_scores(self) -> EntryName:
        """`evaluate` does not wait for a build. The caller holds the names lock."""
        now = read_entry_name(self._layout, self._name.model, self._name.corpus)
        return replace(self._name, scores=now.scores) if now else self._name

    def _writer(self, layer: int, format: str) -> LayerWriter:
        folder, published = self._layout.layer(self._id, layer), self._published.get(layer)
        target = LayerTarget(
            folder,
            rows=self._corpus.words,
            width=self._facts.widths[layer],
            part_rows=self._part_rows,
            format=format,
            dtype=self._request.storing.dtype,
            published=published.generation.id if published else None,
            run=self._run,
            lock=self._layout.names_lock,
        )
        earlier = reusable_parts(folder, partial(self._is_named, layer))
        if original := self._request.original:
            reader, checksum = original.reader(layer), original.layer(layer).checksum
            return LayerCopier(target, earlier, reader, checksum)
        return LayerWriter(target, earlier)

    def _is_named(self, layer: int, generation: str) -> bool:
        entries = (name.entry for name in all_entry_names(self._layout, skip_damaged=True))
        known = (entry.layers.get(layer) for entry in entries if entry and entry.id == self._id)
        return any(each and each.generation.id == generation for each in known)

    def _corpus_is_shared(self) -> bool:
        others = (n for n in all_entry_names(self._layout) if n.model != self._name.model)
        return any(name.corpus == self._name.corpus for name in others)

    def _mark_suspects(self) -> None:
        for state in (*self._name.states, self._pending):
            mark_suspect(self._layout, state)

    def _write_plan(self) -> Plan:
        request, (widths, description, audit) = self._request, self._facts
        table = None
        if request.original and (original := request.original.vocabulary_table()):
            original.copy_to(self._layout.entry(self._id))
            table = original.name
        elif request.number_words:
            table, unknown = self._write_vocabulary_ids(request.number_words)
            audit = audit | {"unknown_words": unknown}
        plan = Plan(request.fingerprint, description, widths, self._part_rows, table, audit)
        write_plan(self._layout, self._id, plan)
        return plan

    def _write_vocabulary_ids(self, number_words: NumberWords) -> tuple[str, int]:
        folder = self._layout.entry(self._id)
        unknown = 0
        with TableWriter(folder, "vocabulary", pa.schema({"vocabulary_id": pa.int32()})) as table:
            for sentences in self._request.corpus.scan_forms():
                ids = [number for forms in sentences for number in number_words(forms)]
                unknown += ids.count(UNKNOWN_ID)
                table.extend(ids)
            return table.finish(), unknown


def _note_overflow(layer: int) -> None:
    log.warning(
        "Layer %s has values too large or too fine for float16. It is encoded again as float32.",
        layer,
    )
