"""A text and its labels on each line. Every word of the text gets them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from featstore.corpora.formats.fields import TAB, split_words
from featstore.corpora.formats.jsonl import json_object, plain_name
from featstore.corpora.formats.limits import BadLineError, check_size
from featstore.corpora.formats.lines import Line
from featstore.corpora.formats.objects import WORD_KEYS, is_list, sentence_of
from featstore.corpora.formats.parser import Parser
from featstore.corpora.formats.sample import Sample
from featstore.corpora.formats.table import Table
from featstore.corpora.options import PLACE_COLUMNS, SKIP
from featstore.corpora.sentence import RESERVED_COLUMNS, Sentence

SENTEVAL = ("split", "label", "form")

_SENTEVAL_SPLITS = {"tr": "train", "va": "dev", "te": "test"}
_TEXT_KEYS = ("text", "sentence")
_IDS = ("id", "idx", "sent_id")


@dataclass(frozen=True)
class LabelledRows(Parser):
    keeps_tabs = True

    table: Table

    def describe(self) -> str:
        return f"sentences with a label each, in {self.table.describe()}"

    def read(self, lines: Iterable[Line]) -> Iterator[Sentence]:
        for number, line in lines:
            if fields := self.table.row(number, line):
                cells = dict(zip(self.table.columns, fields, strict=True))
                labels = {k: v for k, v in cells.items() if k not in ("form", SKIP, *PLACE_COLUMNS)}
                if self.table.twin:
                    labels[self.table.twin] = labels["label"]
                yield _sentence(number, split_words(cells["form"]), labels, cells.get("split"))


@dataclass(frozen=True)
class LabelledObjects(Parser):
    keys: tuple[str, ...]
    """Of the labels. Empty for every plain value."""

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
            plain = (k for k, value in record.items() if not isinstance(value, list | dict))
            keys = self.keys or [k for k in plain if k not in (*RESERVED_COLUMNS, *_IDS)]
            labels = {key: record.get(key) for key in keys}
            # pandas turns whole numbers into floats wherever some are missing.
            labels |= {k: int(v) for k, v in labels.items() if type(v) is float and v.is_integer()}
            sentence = _sentence(number, words, labels, plain_name(record.get("split")))
            sentence.id = next(filter(None, (plain_name(record.get(key)) for key in _IDS)), None)
            yield sentence


def is_senteval(sample: Sample) -> bool:
    rows = [line.split(TAB) for _, line in sample.rows]
    return bool(rows) and all(len(row) == 3 and row[0] in _SENTEVAL_SPLITS for row in rows)


def has_texts(sample: Sample) -> bool:
    """JSON Lines with a text, and no list of words."""
    record = json_object(*sample.rows[0]) if sample.rows else {}
    return _text_of(record) is not None and not any(is_list(record.get(key)) for key in WORD_KEYS)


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
