"""A build's dry run: what it has understood, and what it would write."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from encoders.building import arguments_of
from encoders.preparing import prepared, source_of, target_of
from featstore import Store
from featstore.corpus.options import Given
from featstore.corpus.source import Source
from featstore.paths import PathLike
from featstore.storage.layout import Layout
from featstore.storage.records import Record
from featstore.storage.row_table import Corpus
from featstore.storage.writing.corpora import staged_corpus
from featstore.storage.writing.entries import EntryWriter
from featstore.storage.writing.options import WriteOptions
from featstore.storage.writing.requests import free_bytes

_COMMONEST = 5
_SENTENCES_TO_CHOOSE_FROM = 20
_TELLING_LENGTH = 5


@dataclass(frozen=True)
class Preview:
    corpus: str
    files: list[dict[str, str | None]]
    """The name, split and format of each. No split means that the build splits it."""
    sentences: int
    words: int
    splits: dict[str, dict[str, int]]
    tasks: dict[str, dict[str, Any]]
    """For each label column: its labelled words, its classes, and the commonest of them."""
    sample: dict[str, list[object]]
    warnings: list[str]
    free_bytes: int | None
    model: str | None = None
    layers: list[int] | None = None
    needed_bytes: int | None = None
    """Beyond what is stored, if each layer whose dtype is still open becomes float16."""
    most_needed_bytes: int | None = None


def preview(
    store: Store | PathLike | None, model: Any = None, corpus: Given = None, **settings: Any
) -> Preview:
    """`featstore build --dry-run`. It takes the arguments of `build`, and writes nothing.

    Without a model, it shows the corpus alone.
    """
    given = arguments_of(store, model, corpus, **settings)
    source, name = source_of(given)
    if model is None:
        layout = target_of(given)
        with staged_corpus(layout, source, WriteOptions(corpus_name=name), reuse=False) as staged:
            return _of_corpus(layout, source, staged)
    with prepared(given, source, name) as (layout, request, facts, _):
        needed = EntryWriter(layout, request, facts).needed()
        return replace(
            _of_corpus(layout, source, request.corpus),
            model=request.model_name,
            layers=request.layers_among(facts.widths),
            needed_bytes=needed.least,
            most_needed_bytes=needed.most,
        )


def _of_corpus(layout: Layout, source: Source, corpus: Corpus) -> Preview:
    record = corpus.record
    return Preview(
        corpus=record.name,
        files=[{"name": f.name, "split": s, "format": f.description} for s, f in source.files],
        sentences=record.sentences,
        words=record.words,
        splits=_split_counts(corpus),
        tasks=_label_counts(corpus),
        sample=_sample_sentence(corpus),
        warnings=[*record.notices, *record.warnings],
        free_bytes=free_bytes(layout.root),
    )


def _split_counts(corpus: Corpus) -> dict[str, dict[str, int]]:
    return {
        split: {
            "sentences": int(corpus.in_split(split).sum()),
            "words": len(corpus.split_rows(split)),
        }
        for split in corpus.record.splits
    }


def _label_counts(corpus: Corpus) -> dict[str, Record]:
    summary = {}
    for name, table in corpus.label_tables.items():
        counts = table.column(name, corpus.rows).drop_null().value_counts()
        values, words = (field.to_numpy(zero_copy_only=False) for field in counts.flatten())
        commonest = list(map(str, values[np.argsort(-words, kind="stable")[:_COMMONEST]]))
        summary[name] = {"words": int(words.sum()), "classes": len(words), "commonest": commonest}
    return summary


def _sample_sentence(corpus: Corpus) -> dict[str, list[object]]:
    """The first that is long enough to show a shift: its words, and each column that labels one."""
    first = range(min(corpus.record.sentences, _SENTENCES_TO_CHOOSE_FROM))
    spans = (corpus.rows_of(range(number, number + 1)) for number in first)
    rows = max(spans, key=lambda span: min(len(span), _TELLING_LENGTH))
    columns = {name: corpus.column(name, rows) for name in ("form", *corpus.label_tables)}
    return {name: each.to_pylist() for name, each in columns.items() if each.null_count < len(rows)}
