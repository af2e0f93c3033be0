"""Lines up labels from files or from Python with the words of a stored corpus."""

from collections.abc import Iterable, Mapping
from itertools import zip_longest
from pathlib import Path
from typing import Any

from featstore.corpora.corpus import Corpus
from featstore.corpora.files import CorpusFile
from featstore.corpora.finding.split_names import split_of
from featstore.corpora.labels import label_of
from featstore.corpora.options import ReadOptions
from featstore.corpora.sentence import RESERVED_COLUMNS, Label
from featstore.corpora.source import find_source
from featstore.errors import InputError, SettingError, listed
from featstore.rows import Rows
from featstore.spec import plain_scalar

LabelsByRow = dict[str, dict[int, Label]]
"""For each column, the label of each row that the source speaks of."""


def labels_from_files(
    corpus: Corpus, path: Path, options: ReadOptions, split: str | None
) -> tuple[LabelsByRow, set[str]]:
    """With the columns that label whole sentences."""
    source = find_source([path], {}, options)
    if split is not None and len({found for found, _ in source.files}) > 1:
        raise SettingError(f"--split is for the files of one split, and {path} has several.")
    by_split: dict[str | None, list[CorpusFile]] = {}
    for found, file in source.files:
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
            for place, sentence in enumerate(file.sentences(lambda _: None), 1)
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


def labels_from_values(
    corpus: Corpus, columns: Mapping[str, Iterable[Any]], split: str | None
) -> LabelsByRow:
    rows = corpus.rows if split is None else corpus.require_split(split)
    given: LabelsByRow = {}
    for name, values in columns.items():
        if not isinstance(name, str) or not name or name in RESERVED_COLUMNS or "," in name:
            raise SettingError(f"{name!r} will not do as the name of a label. Choose another.")
        labels = _in_row_order(name, values, rows)
        if len(labels) != len(rows):
            raise InputError(
                f"{name} has {len(labels):,} labels, but {_part(corpus, split)} has "
                f"{len(rows):,} words. Give one for each row of .words, with None for no label."
            )
        given[name] = dict(zip(rows, labels, strict=True))
    return given


def _in_row_order(name: str, values: Iterable[Any], rows: Rows) -> list[Label]:
    import pandas as pd

    if isinstance(values, str | Mapping | set) or not isinstance(values, Iterable):
        raise SettingError(f"Give {name} as a list, array or Series with a label for each word.")
    if isinstance(values, pd.Series):
        # A Series means rows by its index, in whatever order it stands.
        values = values.sort_index()
        if len(values) == len(rows) and list(values.index) not in ([*rows], [*range(len(rows))]):
            raise SettingError(f"The index of {name} is not that of .words. Make it from .words.")
    labels: list[Label] = []
    for value in values:
        if not pd.api.types.is_scalar(value) and value is not None:
            raise SettingError(f"{name} must hold one label per word, not {value!r}.")
        label = None if pd.isna(value) else plain_scalar(value)
        if isinstance(label, float) and not label.is_integer():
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
