"""Brings a corpus into a store, once for all models.

Its tables are first written outside the store, so that bad input changes nothing.
"""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featstore.corpus.columns import parse_corpus
from featstore.corpus.source import Source
from featstore.corpus.splits import SPLIT_ORDER
from featstore.corpus.texts import Texts
from featstore.errors import ConflictError, listed
from featstore.fingerprints import ListFingerprint
from featstore.paths import remove_abandoned, scratch_folder
from featstore.storage.layout import Layout
from featstore.storage.names import corpus_names, read_corpus_name, write_corpus_name
from featstore.storage.options import WriteOptions, require_name
from featstore.storage.records import CorpusName
from featstore.storage.row_table import Corpus
from featstore.storage.tables import GROUP_ROWS, TableWriter

log = logging.getLogger(__name__)


@contextmanager
def staged_corpus(
    layout: Layout,
    source: Source,
    options: WriteOptions,
    texts: Texts | None = None,
    *,
    reuse: bool = True,
) -> Iterator[Corpus]:
    """The source as tables, with the store untouched.

    Files that it has seen give the stored corpus, with any columns that it kept, unless
    `reuse` is false or the options overwrite it. To fill `texts`, they are read even then.
    """
    name = source.name if options.corpus_name is None else options.corpus_name
    require_name("corpus", name)
    remove_abandoned()
    records = corpus_names(layout, name) if reuse and not options.overwrite else []
    seen = (Corpus.stored(layout, r) for r in records if r.source_id == source.fingerprint)
    stored = next((each for each in seen if all(t.is_intact() for t in each.tables)), None)
    if stored and texts is None:
        yield _announced(stored)
        return
    with scratch_folder() as folder:
        read = write_tables(source, name, folder, texts)
        is_same = stored and stored.record.sentence_table == read.record.sentence_table
        yield _announced(stored if stored and is_same else read)


def write_tables(source: Source, name: str, folder: Path, texts: Texts | None = None) -> Corpus:
    source_id, words_id = source.fingerprint, ListFingerprint()
    writers: dict[str, TableWriter] = {}
    spans: dict[str, list[int]] = {}

    def extend(key: str, kind: str, table: pa.Table, row: int = 0) -> None:
        if key not in writers:
            writers[key] = stack.enter_context(TableWriter(folder, kind, table.schema))
        writers[key].pad_to(row)
        writers[key].extend(*table.columns)

    with ExitStack() as stack:
        parsed = stack.enter_context(parse_corpus(source, name, folder, GROUP_ROWS, texts))
        for row, words, sentences, labels in parsed.batches():
            forms = words["form"].to_pylist()
            edges = [0, *sentences["length"].to_numpy().cumsum().tolist()]
            words_id.extend([forms[start:stop] for start, stop in pairwise(edges)])
            for split in sentences["split"].unique().to_pylist():
                first, last = np.flatnonzero(pc.equal(sentences["split"], split))[[0, -1]]
                spans.setdefault(split, [row + edges[first], 0])[1] = row + edges[last + 1]
            extend("form", "words", words)
            extend("sentence", "sentences", sentences)
            for column, values in labels.items():
                extend(column, "label", pa.table({column: values}), row)
        word_table, sentence_table = writers.pop("form"), writers.pop("sentence")
        for writer in writers.values():
            writer.pad_to(word_table.rows)
        record = CorpusName(
            name=name,
            words_id=words_id.result(),
            words=word_table.rows,
            sentences=sentence_table.rows,
            splits={split: spans[split] for split in SPLIT_ORDER if split in spans},
            word_table=word_table.finish(),
            sentence_table=sentence_table.finish(),
            labels={column: writers[column].finish() for column in sorted(writers)},
            files=[file.name for _, file in source.files],
            source_id=source_id,
            notes=parsed.notes,
            notices=parsed.notices,
            warnings=parsed.warnings,
            sentence_labels=[column for column in sorted(writers) if parsed.types[column].of_texts],
        )
    return Corpus(folder, record)


def _announced(corpus: Corpus) -> Corpus:
    for note in corpus.record.notes:
        log.info("%s", note)
    for warning in (*corpus.record.notices, *corpus.record.warnings):
        log.warning("%s", warning)
    return corpus


def install_tables(layout: Layout, corpus: Corpus) -> None:
    for table in corpus.tables:
        table.copy_to(layout.corpus(corpus.record.words_id))


class CorpusUpdate:
    """A corpus beside what the store holds now under the same name, for the same words."""

    def __init__(self, layout: Layout, corpus: Corpus, *, is_copy: bool = False) -> None:
        self._layout, self._corpus, self._is_copy = layout, corpus, is_copy
        new = corpus.record
        old = read_corpus_name(layout, new.name, new.words_id)
        # A correction outlasts a build from the same files, but a copy's columns stand as they are.
        if old and is_copy:
            corrected = {c: t for c, t in old.corrected.items() if c not in new.labels}
            old = replace(old, corrected=corrected)
        self.old, self.new = old, new

    @cached_property
    def changed_labels(self) -> dict[str, int]:
        """The stored columns that it would replace, with the number of labels changed."""
        if (old := self.old) is None:
            return {}
        stored, tables = Corpus.stored(self._layout, old), self.new.labels
        return {
            column: _count_changed(stored, self._corpus, column)
            for column, table in stored.label_tables.items()
            if tables.get(column, table.name) not in (table.name, old.corrected.get(column))
            and table.is_intact()
        }

    def is_stored(self) -> bool:
        """With these splits and labels, or with corrections of those labels."""
        old, new = self.old, self.new
        if old is None or old.splits != new.splits:
            return False
        return all(t in (old.labels.get(c), old.corrected.get(c)) for c, t in new.labels.items())

    def refuse_lost_labels(self) -> None:
        """What `label` added or corrected is in none of the files, so nothing restores it."""
        if (old := self.old) is None:
            return
        own = {*old.added, *(c for c, t in old.corrected.items() if self.new.labels.get(c) != t)}
        if lost := sorted(column for column in own if self.changed_labels.get(column)):
            raise ConflictError(
                f"These files have other labels for {listed(lost)} than featstore label gave "
                f"{old.name}. Keep both with a new --corpus-name, or replace them with --overwrite."
            )

    def refuse_other_task(self) -> None:
        """A new model that brings mostly other labels has another task, and no correction."""
        for column, changed in self.changed_labels.items():
            if 2 * changed > self.new.words:
                raise ConflictError(
                    f"The store holds a corpus named {self.new.name} already, in which {changed:,} "
                    f"words have another {column}. Keep both with a new --corpus-name or another "
                    "name in --columns, or replace it for every model with --overwrite."
                )

    def publish(self, *, keep_other_labels: bool) -> None:
        """Point the name at the tables. The names lock has been held since this was made."""
        layout, corpus, old, new = self._layout, self._corpus, self.old, self.new
        install_tables(layout, corpus)
        if old is not None:
            if corpus.folder == layout.corpus(new.words_id) and not self._is_copy:
                return  # It came from the store, whose labels may have been changed since.
            changed, stored = dict(self.changed_labels), Corpus.stored(layout, old)
            for column in [c for c, count in changed.items() if keep_other_labels and not count]:
                # Only their type differs, and results depend on the stored table.
                if not self._is_copy and not _count_changed(corpus, stored, column):
                    new = replace(new, labels=new.labels | {column: old.labels[column]})
                    del changed[column]
            if changed:
                counts = listed(f"{column} ({n:,} changed)" for column, n in changed.items())
                log.warning("Replaced labels of %s, for every model: %s.", new.name, counts)
            new = _merged(old, new, keep_other_labels)
        if new != old:
            write_corpus_name(layout, new)


def _count_changed(stored: Corpus, other: Corpus, column: str) -> int:
    """How many words have a stored label, and another or none in `other`."""
    changed = 0
    for start in range(0, stored.record.words, GROUP_ROWS):
        rows = stored.rows[start : start + GROUP_ROWS]
        old, new = (corpus.column(column, rows).cast(pa.string()) for corpus in (stored, other))
        changed += pc.sum(pc.not_equal(old, new.fill_null("")), min_count=0).as_py()
    return changed


def _merged(old: CorpusName, new: CorpusName, keep_other_labels: bool) -> CorpusName:
    """The new record, with the old columns that outlast it."""
    # A correction lasts until the files' own column changes.
    compared = (old.corrected if keep_other_labels else {}) | new.labels
    corrected = {c: t for c, t in old.corrected.items() if c in old.labels and compared.get(c) == t}
    labels = {column: old.labels[column] for column in old.added} | new.labels
    labels |= {column: old.labels[column] for column in corrected if column in new.labels}
    if absent := [column for column in old.columns if column not in labels]:
        done = "Kept" if keep_other_labels else "Dropped"
        log.warning("%s labels of %s that these files lack: %s.", done, new.name, listed(absent))
    if old.splits != new.splits:
        log.warning("The splits of %s changed, for every model.", new.name)
    labels = old.labels | labels if keep_other_labels else labels
    kept = {column for column, table in labels.items() if new.labels.get(column) != table}
    return replace(
        new,
        labels=labels,
        # Only a copy brings added and corrected columns of its own.
        added=sorted({*old.added, *new.added}),
        corrected=corrected | new.corrected,
        sentence_labels=sorted({*new.sentence_labels} - kept | {*old.sentence_labels} & kept),
    )
