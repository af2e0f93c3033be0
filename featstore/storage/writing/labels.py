"""Adds label columns to a stored corpus, lined up with its words, from files or from Python."""

import os
from collections.abc import Iterable, Mapping, Sized
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featstore.corpus.columns import LabelType
from featstore.corpus.files import CorpusFile
from featstore.corpus.folders import find_files
from featstore.corpus.options import RESERVED_COLUMNS, ReadOptions
from featstore.corpus.sentences import Label, label_of
from featstore.corpus.splits import split_of
from featstore.errors import ConflictError, InputError, NotFoundError, SettingError, listed
from featstore.paths import PathLike
from featstore.rows import Rows
from featstore.spec import plain_scalar
from featstore.storage.layout import Layout
from featstore.storage.names import corpus_names, write_corpus_name
from featstore.storage.records import CorpusName
from featstore.storage.row_table import Corpus
from featstore.storage.tables import GROUP_ROWS, TableWriter

LabelsByRow = dict[str, dict[int, Label]]
"""For each column, the label of each row that the source speaks of."""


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
        given, of_sentences = _from_files(corpus, Path(labels).expanduser(), options, split)
    elif hasattr(labels, "items") and options == ReadOptions():
        given, of_sentences = _from_values(corpus, labels, split)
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


def _from_files(
    corpus: Corpus, path: Path, options: ReadOptions, split: str | None
) -> tuple[LabelsByRow, set[str]]:
    """With the columns that label whole sentences."""
    placed = find_files([path], {}, options)
    if split is not None and len({found for found, _ in placed}) > 1:
        raise SettingError(f"--split is for the files of one split, and {path} has several.")
    by_split: dict[str | None, list[CorpusFile]] = {}
    for found, file in placed:
        # A corpus that came as one file was split by the store, whatever that file's name says.
        named = split_of(file.path) if len(corpus.record.files) > 1 else None
        by_split.setdefault(found or split or named, []).append(file)
    forms = [sentence for group in corpus.scan_forms() for sentence in group]
    given: LabelsByRow = {}
    covered: list[int] = []
    of_sentences: set[str] = set()
    for name, files in by_split.items():
        numbers = _sentences_of(corpus, name)
        read = (
            (file, place, sentence)
            for file in files
            for place, sentence in enumerate(file.sentences(), 1)
        )
        for count, (number, found_sentence) in enumerate(zip_longest(numbers, read)):
            if number is None or found_sentence is None:
                raise InputError(
                    f"{listed(file.path for file in files)} has "
                    f"{'more' if number is None else f'{count:,}'} sentences, but "
                    f"{_part(corpus, name)} has {len(numbers):,}. They must be the same."
                )
            file, place, sentence = found_sentence
            if sentence.forms != forms[number]:
                difference = _difference(sentence.forms, forms[number])
                raise InputError(
                    f"{file.path}, sentence {place:,}: {difference} "
                    f"in {corpus.name_sentence(number)} of {_part(corpus, name)}. The words and "
                    "their order must be the same. For a file of one split, give --split."
                )
            rows = corpus.rows_of(range(number, number + 1))
            covered += rows
            if sentence.has_own_labels:
                of_sentences.update(sentence.labels)
            for column, labels in sentence.all_labels().items():
                given.setdefault(column, {}).update(zip(rows, labels, strict=True))
    given = {
        column: dict.fromkeys(covered) | labels
        for column, labels in given.items()
        if any(label is not None for label in labels.values())
    }
    return given, of_sentences & given.keys()


def _from_values(
    corpus: Corpus, columns: Mapping[str, Iterable[Any]], split: str | None
) -> tuple[LabelsByRow, set[str]]:
    rows = corpus.rows if split is None else corpus.require_split(split)
    texts, of_rows = np.unique(corpus.sentence_numbers(rows), return_inverse=True)
    given: LabelsByRow = {}
    of_sentences = set()
    for name, values in columns.items():
        if not isinstance(name, str) or not name or name in RESERVED_COLUMNS or "," in name:
            raise SettingError(f"{name!r} will not do as the name of a label. Choose another.")
        if isinstance(values, str | Mapping | set) or not isinstance(values, Iterable):
            raise SettingError(f"Give {name} as a list, array or Series of labels.")
        values = values if isinstance(values, Sized) else list(values)
        # Where each sentence is one word, the other labels tell which of the two they are.
        if len(values) == len(texts) and (len(texts) < len(rows) or corpus.sentence_labels):
            by_text = _in_row_order(name, values, texts, are_classes=False)
            labels = [by_text[number] for number in of_rows]
            of_sentences.add(name)
        elif len(values) == len(rows):
            labels = _in_row_order(name, values, rows, are_classes=True)
            is_steady = len({*zip(of_rows.tolist(), labels, strict=True)}) == len(texts)
            of_sentences |= {name} if is_steady and name in corpus.sentence_labels else set()
        else:
            raise InputError(
                f"{name} has {len(values):,} labels, but {_part(corpus, split)} has "
                f"{len(rows):,} words in {len(texts):,} sentences. Give one for each word or for "
                "each sentence, in the order of .table, with None for no label."
            )
        given[name] = dict(zip(rows, labels, strict=True))
    return given, of_sentences


def _in_row_order(name: str, values: Any, rows: Rows, *, are_classes: bool) -> list[Label]:
    import pandas as pd

    if isinstance(values, pd.Series):
        # A Series means rows by its index, in whatever order it stands.
        values = values.sort_index()
        if list(values.index) not in ([*rows], [*range(len(rows))]):
            raise SettingError(f"The index of {name} is not that of .table. Make it from .table.")
    labels: list[Label] = []
    for value in values:
        if not pd.api.types.is_scalar(value) and value is not None:
            raise SettingError(f"{name} must hold one label per word, not {value!r}.")
        label = None if pd.isna(value) else plain_scalar(value)
        if are_classes and isinstance(label, float) and not label.is_integer():
            raise SettingError(f"{name} holds {label}, but labels are classes. Put it in bins.")
        labels.append(label_of(label))
    return labels


def _sentences_of(corpus: Corpus, split: str | None) -> list[int]:
    if split is None:
        return list(corpus.source_order().tolist())
    return list(dict.fromkeys(corpus.sentence_numbers(corpus.require_split(split)).tolist()))


def _part(corpus: Corpus, split: str | None) -> str:
    return f"the {split} split of {corpus.record.name}" if split else corpus.record.name


def _difference(given: list[str], stored: list[str]) -> str:
    pairs = enumerate(zip_longest(given, stored), 1)
    place, *words = next((place, a, b) for place, (a, b) in pairs if a != b)
    here, there = ("missing" if word is None else repr(word) for word in words)
    return f"word {place} is {here}, but {there}"
