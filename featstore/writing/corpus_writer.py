"""Brings a corpus into a store, once for all models."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from featstore.corpora.corpus import Corpus
from featstore.corpora.ingest import ingest
from featstore.corpora.source import Source
from featstore.errors import listed
from featstore.storage.layout import Layout
from featstore.storage.names import corpus_names, read_corpus_name, write_corpus_name

log = logging.getLogger(__name__)


@contextmanager
def staged_corpus(layout: Layout, source: Source, name: str) -> Iterator[Corpus]:
    """The source as tables, with the store untouched. Files it has seen are not parsed again."""
    source_id = source.fingerprint()
    for record in corpus_names(layout, name):
        stored = Corpus(layout.corpus(record.words_id), record)
        if record.source_id == source_id and all(table.is_intact() for table in stored.tables):
            yield stored
            return
    with TemporaryDirectory(prefix="featstore-") as folder:
        yield ingest(source, name, Path(folder))


def install_tables(layout: Layout, corpus: Corpus) -> None:
    for table in corpus.tables:
        table.copy_to(layout.corpus(corpus.record.words_id))


def publish_corpus(layout: Layout, corpus: Corpus) -> None:
    """Point the corpus's name at its tables. The caller holds the names lock."""
    install_tables(layout, corpus)
    new = corpus.record
    old = read_corpus_name(layout, new.name, new.words_id)
    if old is not None:
        corrected = [c for c in new.columns if old.labels.get(c, new.labels[c]) != new.labels[c]]
        if corrected:
            log.warning("Replaced labels of %s, for every model: %s.", new.name, listed(corrected))
        if kept := [column for column in old.columns if column not in new.labels]:
            log.warning("Kept labels of %s that these files lack: %s.", new.name, listed(kept))
        if old.splits != new.splits:
            log.warning("The splits of %s changed, for every model.", new.name)
        new = replace(new, labels=old.labels | new.labels)
    if new != old:
        write_corpus_name(layout, new)
