"""Brings a corpus into a store, once for all models."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from featstore.corpora.corpus import Corpus
from featstore.corpora.ingest import ingest
from featstore.corpora.source import SentenceFile, Source
from featstore.errors import listed
from featstore.scratch import remove_abandoned, scratch_folder
from featstore.storage.layout import Layout
from featstore.storage.names import CorpusName, corpus_names, read_corpus_name, write_corpus_name
from featstore.storage.tables import GROUP_ROWS

log = logging.getLogger(__name__)


@contextmanager
def staged_corpus(
    layout: Layout, source: Source[SentenceFile], name: str, *, reuse: bool
) -> Iterator[Corpus]:
    """The source as tables, with the store untouched.

    With `reuse`, files that it has seen give the stored corpus, with any columns that it kept.
    """
    remove_abandoned()
    source_id = source.fingerprint
    for record in corpus_names(layout, name) if reuse else []:
        stored = Corpus.stored(layout, record)
        if record.source_id == source_id and all(table.is_intact() for table in stored.tables):
            yield _announced(stored)
            return
    with scratch_folder() as folder:
        yield _announced(ingest(source, name, folder))


def _announced(corpus: Corpus) -> Corpus:
    for note in corpus.record.notes:
        log.info("%s", note)
    for warning in (*corpus.record.notices, *corpus.record.warnings):
        log.warning("%s", warning)
    return corpus


def install_tables(layout: Layout, corpus: Corpus) -> None:
    for table in corpus.tables:
        table.copy_to(layout.corpus(corpus.record.words_id))


def changed_labels(layout: Layout, corpus: Corpus, *, is_copy: bool = False) -> dict[str, int]:
    """The stored columns that this corpus would replace, with the number of labels changed."""
    new = corpus.record
    old = _held(layout, new, is_copy=is_copy)
    if old is None:
        return {}
    stored = Corpus.stored(layout, old)
    return {
        column: _count_changed(stored, corpus, column)
        for column, table in stored.label_tables.items()
        if new.labels.get(column, table.name) not in (table.name, old.corrected.get(column))
        and table.is_intact()
    }


def _count_changed(stored: Corpus, other: Corpus, column: str) -> int:
    """How many words have a stored label, and another or none in `other`."""
    changed = 0
    for start in range(0, stored.record.words, GROUP_ROWS):
        rows = stored.rows[start : start + GROUP_ROWS]
        old, new = (corpus.column(column, rows).cast(pa.string()) for corpus in (stored, other))
        changed += pc.sum(pc.not_equal(old, new.fill_null("")), min_count=0).as_py()
    return changed


def _held(layout: Layout, new: CorpusName, *, is_copy: bool) -> CorpusName | None:
    """A correction outlasts a build from the same files, but a copy's columns stand as they are."""
    old = read_corpus_name(layout, new.name, new.words_id)
    if old is None or not is_copy:
        return old
    return replace(old, corrected={c: t for c, t in old.corrected.items() if c not in new.labels})


def holds_corpus(layout: Layout, corpus: Corpus) -> bool:
    """With these splits and labels, or with corrections of those labels."""
    new = corpus.record
    old = read_corpus_name(layout, new.name, new.words_id)
    if old is None or old.splits != new.splits:
        return False
    return all(t in (old.labels.get(c), old.corrected.get(c)) for c, t in new.labels.items())


def publish_corpus(
    layout: Layout, corpus: Corpus, *, keep_other_labels: bool, is_copy: bool
) -> None:
    """Point the corpus's name at its tables. The caller holds the names lock."""
    install_tables(layout, corpus)
    new = corpus.record
    old = _held(layout, new, is_copy=is_copy)
    if old is not None:
        if corpus.folder == layout.corpus(new.words_id) and not is_copy:
            return  # It came from the store, whose labels may have been changed since.
        changed, stored = (
            changed_labels(layout, corpus, is_copy=is_copy),
            Corpus.stored(layout, old),
        )
        for column in [c for c, count in changed.items() if keep_other_labels and not count]:
            # Only their type differs, and results depend on the stored table.
            if not is_copy and not _count_changed(corpus, stored, column):
                new = replace(new, labels=new.labels | {column: old.labels[column]})
                del changed[column]
        if changed:
            counts = listed(f"{column} ({count:,} changed)" for column, count in changed.items())
            log.warning("Replaced labels of %s, for every model: %s.", new.name, counts)
        from_files = new.labels
        added = {column: old.labels[column] for column in old.added}
        # A correction lasts until the files' own column changes.
        compared = (old.corrected if keep_other_labels else {}) | new.labels
        corrected = {
            c: t for c, t in old.corrected.items() if c in old.labels and compared.get(c) == t
        }
        labels = added | new.labels | {c: old.labels[c] for c in corrected if c in new.labels}
        # Only a copy brings added and corrected columns of its own.
        every_added = sorted({*old.added, *new.added})
        new = replace(new, labels=labels, added=every_added, corrected=corrected | new.corrected)
        if absent := [column for column in old.columns if column not in new.labels]:
            done = "Kept" if keep_other_labels else "Dropped"
            log.warning(
                "%s labels of %s that these files lack: %s.", done, new.name, listed(absent)
            )
        if old.splits != new.splits:
            log.warning("The splits of %s changed, for every model.", new.name)
        if keep_other_labels:
            new = replace(new, labels=old.labels | new.labels)
        kept = {column for column, table in new.labels.items() if from_files.get(column) != table}
        marked = {*new.sentence_labels} - kept | {*old.sentence_labels} & kept
        new = replace(new, sentence_labels=sorted(marked))
    if new != old:
        write_corpus_name(layout, new)
