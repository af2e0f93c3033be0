"""Adds label columns to a corpus that the store holds."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from featstore.corpora.aligning import LabelsByRow, labels_from_files, labels_from_values
from featstore.corpora.corpus import Corpus
from featstore.corpora.options import ReadOptions
from featstore.corpora.sentence import Label
from featstore.errors import ConflictError, InputError, NotFoundError, SettingError, listed
from featstore.paths import PathLike
from featstore.storage.layout import Layout
from featstore.storage.names import CorpusName, corpus_names, write_corpus_name
from featstore.storage.tables import GROUP_ROWS, TableWriter


def add_labels(
    layout: Layout,
    name: str,
    labels: PathLike | Mapping[str, Iterable[Any]],
    options: ReadOptions,
    split: str | None,
    overwrite: bool,
) -> dict[str, int]:
    corpus = _stored(layout, name)
    if isinstance(labels, str | os.PathLike):
        given, of_sentences = labels_from_files(corpus, Path(labels).expanduser(), options, split)
    elif hasattr(labels, "items") and options == ReadOptions():
        given = labels_from_values(corpus, labels, split)
        of_sentences = set(corpus.record.sentence_labels)
    else:
        raise SettingError('Give a path (with columns), or labels by name: {"ner": [...]}.')
    if not given:
        raise InputError("No labels were found. Name a file's columns, as in --columns form,ner.")
    with layout.names_lock():
        current = _stored(layout, name)
        if current.record.words_id != corpus.record.words_id:
            raise ConflictError(f"{name} was replaced meanwhile. Add the labels again.")
        merged = {column: _merged(current, column, given, overwrite) for column in given}
        tables = {column: _write(current, column, values) for column, values in merged.items()}
        of_sentences |= set(current.record.sentence_labels) - given.keys()
        record = replace(current.record, sentence_labels=sorted(of_sentences))
        write_corpus_name(layout, _with_tables(record, tables))
    return {column: len(values) - values.count(None) for column, values in merged.items()}


def _with_tables(record: CorpusName, tables: dict[str, str]) -> CorpusName:
    from_files = {c: t for c, t in record.labels.items() if c not in record.added}
    from_files |= record.corrected
    labels = record.labels | tables
    corrected = {c: t for c, t in from_files.items() if labels.get(c) != t}
    added = sorted({*record.added, *(tables.keys() - from_files.keys())})
    return replace(record, labels=labels, added=added, corrected=corrected)


def _stored(layout: Layout, name: str) -> Corpus:
    records = corpus_names(layout, name)
    if not records:
        held = listed(sorted({record.name for record in corpus_names(layout)}))
        raise NotFoundError(f"{layout.root} has no corpus {name!r}. It holds: {held}.")
    if len(records) > 1:
        raise ConflictError(
            f"Models were built on different words under the name {name}. Build the older ones "
            "again with --overwrite, or remove them, before you add labels."
        )
    return Corpus.stored(layout, records[0])


def _merged(corpus: Corpus, column: str, given: LabelsByRow, overwrite: bool) -> list[Label]:
    """Rows that were not spoken of keep their labels, so splits can be added one by one."""
    table, new = corpus.label_tables.get(column), given[column]
    values: list[Label] = [None] * corpus.record.words
    if table and len(new) == len(values) and not table.is_intact():
        table = None
    if table:
        values = corpus.column(column, corpus.rows).to_pylist()
    changed = sum(values[r] is not None and str(values[r]) != str(new[r]) for r in new)
    if changed and not overwrite:
        raise ConflictError(
            f"{corpus.record.name} has {column} already, and {changed:,} of its labels would "
            "change. Give the column another name, or replace it for every model with --overwrite."
        )
    for row, label in new.items():
        values[row] = label
    return values


def _write(corpus: Corpus, column: str, values: list[Label]) -> str:
    numbers = not any(isinstance(value, str) for value in values)
    schema = pa.schema({column: pa.int32() if numbers else pa.string()})
    with TableWriter(corpus.folder, "label", schema) as table:
        for start in range(0, len(values), GROUP_ROWS):
            group = values[start : start + GROUP_ROWS]
            table.extend(group if numbers else [v if v is None else str(v) for v in group])
        return table.finish()
