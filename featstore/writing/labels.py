"""Adds label columns to a corpus that the store holds."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from featstore.corpora.corpus import Corpus
from featstore.corpora.labels import LabelType, label_of
from featstore.corpora.options import ReadOptions
from featstore.corpora.sentence import Label
from featstore.errors import ConflictError, InputError, NotFoundError, SettingError, listed
from featstore.paths import PathLike
from featstore.storage.layout import Layout
from featstore.storage.names import CorpusName, corpus_names, write_corpus_name
from featstore.storage.tables import GROUP_ROWS, TableWriter
from featstore.writing.aligning import labels_from_files, labels_from_values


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
    if "label" in corpus.label_tables and any(
        given.get("label") == given[column] for column in given.keys() - corpus.label_tables
    ):
        del given["label"]  # The second name of a new column in a table of two.
    if not given:
        raise InputError("No labels were found. Name a file's columns, as in --columns form,ner.")
    with layout.names_lock():
        current = _stored(layout, name)
        if current.record.words_id != corpus.record.words_id:
            raise ConflictError(f"{name} was replaced meanwhile. Add the labels again.")
        kinds = {column: LabelType(column, column in of_sentences) for column in given}
        merged = {c: _merged(current, kind, given[c], overwrite) for c, kind in kinds.items()}
        merged = {
            column: values for column, values in merged.items() if not kinds[column].is_left_out
        }
        tables = {column: _write(current, column, values) for column, values in merged.items()}
        of_sentences |= set(current.record.sentence_labels) - given.keys()
        of_sentences -= given.keys() - merged.keys()
        record = replace(current.record, sentence_labels=sorted(of_sentences))
        write_corpus_name(layout, _with_tables(record, tables))
    return {column: len(values) - values.null_count for column, values in merged.items()}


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


def _merged(corpus: Corpus, kind: LabelType, new: dict[int, Label], overwrite: bool) -> pa.Array:
    """Rows that were not spoken of keep their labels, so splits can be added one by one."""
    table, column = corpus.label_tables.get(kind.name), kind.name
    old: list[Label] = [None] * corpus.record.words
    if table and (len(new) < len(old) or table.is_intact()):
        old = corpus.column(column, corpus.rows).to_pylist()
    are_heads = all(isinstance(label, int | None) for label in (*new.values(), *old))

    def encoded(labels: list[Label]) -> pa.DictionaryArray:
        array = pa.array(labels, "int32") if are_heads else pa.array(map(label_of, labels), "utf8")
        kind.see((found := array.dictionary_encode()).dictionary)
        return found

    both = encoded(old), encoded([new.get(row, label) for row, label in enumerate(old)])
    before, after = map(kind.typed, both)
    changed = len(before) - before.null_count - pc.sum(pc.equal(before, after), min_count=0).as_py()
    if changed and not overwrite:
        raise ConflictError(
            f"{corpus.record.name} has {column} already, and {changed:,} of its labels would "
            "change. Give the column another name, or replace it for every model with --overwrite."
        )
    return after


def _write(corpus: Corpus, column: str, values: pa.Array) -> str:
    with TableWriter(corpus.folder, "label", pa.schema({column: values.type})) as table:
        for start in range(0, len(values), GROUP_ROWS):
            table.extend(values[start : start + GROUP_ROWS])
        return table.finish()
