"""JSON Lines: an object a line, with a list of words and lists of labels."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from featstore.corpora.formats.limits import BadLineError, check_columns, check_size
from featstore.corpora.formats.lines import Line
from featstore.corpora.formats.objects import is_text, sentence_of, word_key
from featstore.corpora.formats.parser import Parser
from featstore.corpora.formats.sample import Sample
from featstore.corpora.sentence import Sentence

_CHOOSE = "Mend the line, or name the lists to read, as in --columns form,ner_tags."


@dataclass(frozen=True)
class JsonLines(Parser):
    keys: tuple[str, ...]
    """Of the label lists."""
    only_those: bool

    @classmethod
    def of(cls, sample: Sample, columns: tuple[str, ...] | None) -> "JsonLines":
        if columns:
            return cls(tuple(name for name in columns if name not in ("form", "_")), True)
        keys: dict[str, None] = {}
        for number, line in sample.rows:
            record = json_object(number, line)
            keys |= dict.fromkeys(key for key, value in record.items() if _is_flat(value))
            check_columns(number, len(keys))
        return cls(tuple(keys), False)

    def describe(self) -> str:
        return "JSON Lines"

    def read(self, lines: Iterable[Line]) -> Iterator[Sentence]:
        unseen, last = set(self.keys), 1
        for last, line in lines:
            if line:
                record = json_object(last, line)
                unseen -= record.keys()
                try:
                    if record[word_key(record)]:
                        yield self._sentence(last, record)
                except BadLineError:
                    raise
                except ValueError as error:
                    raise BadLineError(last, f"{error} {_CHOOSE}") from None
        if unseen:
            problem = f"no line up to this one has {min(unseen)!r}. Name its keys with --columns."
            raise BadLineError(last, problem)

    def _sentence(self, number: int, record: dict[str, Any]) -> Sentence:
        forms, columns = record.pop(word_key(record)), {}
        check_size(number, len(forms))
        for key, values in record.items():
            if values is not None and (
                key in self.keys or (_is_flat(values) and not self.only_those)
            ):
                if values != [] and not _is_flat(values):
                    raise ValueError(f"{key} is not a list with a label for each word.")
                # pandas turns whole numbers into floats wherever some are missing.
                columns[key] = [
                    int(v) if type(v) is float and v.is_integer() else v for v in values
                ]
        check_columns(number, len(columns))
        sentence = sentence_of(forms, columns)
        sentence.line, sentence.id = number, plain_name(record.get("id", record.get("sent_id")))
        sentence.split = plain_name(record.get("split"))
        return sentence


def has_objects(sample: Sample) -> bool:
    start = sample.first.lstrip()
    if start.startswith("{"):
        with suppress(ValueError, RecursionError):
            return bool(json.loads(start))
    return start.startswith(('{"', '[{"')) and '":' in start[:200]


def json_object(number: int, line: str) -> dict[str, Any]:
    try:
        record = json.loads(line, strict=False)
    except RecursionError:
        raise BadLineError(number, "this JSON is nested too deeply. Flatten it.") from None
    except ValueError as error:
        record = str(error).replace("line 1 ", "")
    if not isinstance(record, dict):
        cause = f" ({record[:100]})" if isinstance(record, str) else ""
        raise BadLineError(
            number,
            f"this is not a JSON object{cause}. JSON Lines has one on each line, as in "
            '{"tokens": ["Hi"], "pos": ["UH"]}.',
        )
    return record


def _is_flat(value: object) -> bool:
    """A list of lists or of objects holds spans or relations, not a label per word."""
    if not isinstance(value, list) or not value:
        return False
    return not any(isinstance(each, list | dict) for each in value)


def plain_name(value: object) -> str | None:
    return str(value) if type(value) is int or is_text(value) else None
