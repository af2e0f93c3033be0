"""A text and its labels on each line. Every word of the text gets them."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from featstore.corpora.formats.fields import TAB, split_words
from featstore.corpora.formats.headers import Row
from featstore.corpora.formats.jsonl import json_object, plain_name
from featstore.corpora.formats.limits import BadLineError, check_size
from featstore.corpora.formats.lines import Line
from featstore.corpora.formats.objects import WORD_KEYS, is_list, sentence_of
from featstore.corpora.formats.parser import Parser
from featstore.corpora.formats.sample import Sample, share
from featstore.corpora.formats.table import Table
from featstore.corpora.options import NOT_LABELS, SKIP
from featstore.corpora.sentence import RESERVED_COLUMNS, Sentence

SENTEVAL = ("split", "label", "form")

_SENTEVAL_SPLITS = {"tr": "train", "va": "dev", "te": "test"}
_TEXT_KEYS = ("text", "sentence")
_IDS = ("id", "idx", "sent_id")
_ITEM = re.compile(r"[^\s,;|]+")
_ENOUGH_ROWS = 20
_PER_WORD = (
    "If these are tags, give each word one: with spaces between in a table, and in JSON Lines as a "
    'list beside a list of "tokens". Otherwise leave it out with --columns.'
)


@dataclass(frozen=True)
class LabelledRows(Parser):
    keeps_tabs = True

    table: Table

    @classmethod
    def of(cls, table: Table, rows: Sequence[Row], doubts: list[str]) -> "LabelledRows":
        whole = [row for row in rows if len(row[1]) == len(table.columns)]
        labels = {n: name for n, name in enumerate(table.columns) if name not in NOT_LABELS}
        if len(whole) > 2 and not table.header:
            (line, first), below = whole[0], [cells for _, cells in whole[1:]]
            # One word, above texts, with labels that no other row has.
            is_word = len(split_words(first[table.columns.index("form")])) == 1
            columns = {n: {cells[n] for cells in below} for n in labels}
            classes = [n for n in labels if 2 * len(columns[n]) <= len(below)]
            if is_word and classes and not any(first[n] in columns[n] for n in classes):
                table, whole = replace(table, header=tuple(first), heading=(line,)), whole[1:]
        for place, name in labels.items():
            values = [cells[place] for _, cells in whole]
            _check_classes(name, values, whole[0][0] if whole else 1, doubts)
        return cls(table)

    def describe(self) -> str:
        return f"sentences with a label each, in {self.table.describe()}"

    def read(self, lines: Iterable[Line]) -> Iterator[Sentence]:
        for number, line in lines:
            if fields := self.table.row(number, line):
                cells = dict(zip(self.table.columns, fields, strict=True))
                labels = {k: v for k, v in cells.items() if k not in NOT_LABELS}
                if self.table.twin:
                    labels[self.table.twin] = labels["label"]
                yield _sentence(number, split_words(cells["form"]), labels, cells.get("split"))


@dataclass(frozen=True)
class LabelledObjects(Parser):
    keys: tuple[str, ...]
    """Of the labels. Empty for every plain value."""

    @classmethod
    def of(cls, sample: Sample, columns: tuple[str, ...] | None) -> "LabelledObjects":
        parser = cls(tuple(name for name in columns or () if name not in ("form", SKIP)))
        records = [json_object(*row) for row in sample.rows]
        lists = [k for k, value in records[0].items() if is_list(value) and k not in WORD_KEYS]
        if lists and not columns:
            raise BadLineError(sample.rows[0][0], f"{lists[0][:80]} is a list. {_PER_WORD}")
        for key in parser._label_keys(records[0]):
            values = [str(record.get(key)) for record in records]
            _check_classes(key, values, sample.rows[0][0], sample.doubts)
        return parser

    def _label_keys(self, record: Mapping[str, Any]) -> Sequence[str]:
        return self.keys or plain_keys(record)

    def describe(self) -> str:
        return "sentences with a label each, in JSON Lines"

    def read(self, lines: Iterable[Line]) -> Iterator[Sentence]:
        for number, line in (each for each in lines if each[1]):
            record = json_object(number, line)
            words = next((record[key] for key in WORD_KEYS if is_list(record.get(key))), None)
            if words is None and (text := _text_of(record)) is not None:
                words = split_words(text.replace("\n", " ").replace("\r", " "))
            if words is None:
                raise BadLineError(number, 'it has no "text". Give each line one.')
            labels = {key: record.get(key) for key in self._label_keys(record)}
            # pandas turns whole numbers into floats wherever some are missing.
            labels |= {k: int(v) for k, v in labels.items() if type(v) is float and v.is_integer()}
            sentence = _sentence(number, words, labels, plain_name(record.get("split")))
            sentence.id = next(filter(None, (plain_name(record.get(key)) for key in _IDS)), None)
            yield sentence


def plain_keys(record: Mapping[str, Any]) -> list[str]:
    """Those that could be a sentence's labels."""
    plain = (key for key, value in record.items() if not isinstance(value, list | dict))
    return [key for key in plain if key not in (*RESERVED_COLUMNS, *_IDS)]


def is_senteval(sample: Sample) -> bool:
    rows = [line.split(TAB) for _, line in sample.rows]
    return bool(rows) and all(len(row) == 3 and row[0] in _SENTEVAL_SPLITS for row in rows)


def has_texts(sample: Sample) -> bool:
    """JSON Lines with a text, and no list of words."""
    record = json_object(*sample.rows[0]) if sample.rows else {}
    return _text_of(record) is not None and not any(is_list(record.get(key)) for key in WORD_KEYS)


def _check_classes(name: str, values: Sequence[str], line: int, doubts: list[str]) -> None:
    if 2 * len(set(values)) <= len(values):
        return
    if share(len(_ITEM.findall(value)) > 2 for value in values) > 0.5:
        raise BadLineError(
            line,
            f"{name[:80]} holds no class of sentences: {values[0][:60]!r}. Pairs of texts cannot "
            f"be probed. {_PER_WORD}",
        )
    if len(values) >= _ENOUGH_ROWS:
        doubts.append(f"most values of {name[:80]} occur once, and each is read as a class.")


def _text_of(record: Mapping[str, Any]) -> str | None:
    return next((record[key] for key in _TEXT_KEYS if isinstance(record.get(key), str)), None)


def _sentence(
    line: int, words: list[str], labels: Mapping[str, Any], split: str | None
) -> Sentence:
    check_size(line, len(words))
    try:
        sentence = sentence_of(
            words, {name: [label] * len(words) for name, label in labels.items()}
        )
    except ValueError as error:
        raise BadLineError(line, str(error)) from None
    sentence.line, sentence.has_own_labels = line, True
    sentence.split = _SENTEVAL_SPLITS.get(split or "", split or None)
    return sentence
