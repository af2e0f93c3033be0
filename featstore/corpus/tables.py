"""From a table's rows to sentences: a row is one of them, or one word.

Rows that name their cells come from JSON, Parquet and Arrow files, and from Python.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count, islice, pairwise, takewhile
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from featstore.corpus.chats import CHAT_COLUMNS, messages_of
from featstore.corpus.lines import (
    LINE_CHARACTERS,
    SENTENCE_WORDS,
    Parser,
    ReadBudget,
    Stream,
    blamed_on,
    check_columns,
    check_words,
    split_words,
)
from featstore.corpus.options import NOT_LABELS, SKIP, ReadOptions
from featstore.corpus.sample import CHARACTERS, ROWS
from featstore.corpus.schema import WORDS, Schema, TableHead, role, schema_of, text_columns
from featstore.corpus.sentences import (
    BLANKS,
    BadLineError,
    Sentence,
    as_labels,
    is_unicode,
    label_of,
    text_label_of,
)
from featstore.corpus.splits import SPLIT_ORDER, marked_split, named_split
from featstore.corpus.texts import cell_text
from featstore.errors import InputError, listed

NamedRow = tuple[int, Mapping[str, Any]]
"""Its number, and its cells by column."""
WordRow = tuple[int, Any]
"""A line's number, and the list of its cells (none for a blank line) or the text of its comment."""

CELLS = "row"
"""In a named row, the cells that the schema needs as written. No label can have this name."""

_LONGEST_LONE_SENTENCE, _LONGEST_WITHOUT_END = 250, 10
_ENDS = frozenset(".!?。！？")  # noqa: RUF001
_CLOSING = _ENDS | {"''", ")", "”", "»", "」"}

_DECODER = json.JSONDecoder(strict=False)
_BETWEEN = re.compile(r"[\s,\ufeff]*")
_ROWS_AT_ONCE = 32
_PARQUET, _FEATHER, _ARROW = b"PAR1\x15", b"ARROW1\0", b"\xff\xff\xff\xff"
_NO_OBJECT = "this is not a JSON object ({}). Give each row one, on a line or in an array."


class RowReader:
    """One pass over a table."""

    def __init__(self, schema: Schema) -> None:
        self._schema, self._form = schema, schema.columns.index("form")
        self._place: dict[str, str] = {}
        self._seen: set[int] = set()
        labels = [name for name in schema.columns if name not in NOT_LABELS]
        # With or without a header, the labels in a table of two columns are also `label`.
        self._twin = labels[0] if len(schema.names) == 2 and labels and not schema.tags else None

    def texts(self, rows: Iterable[NamedRow]) -> Iterator[Sentence]:
        """Each row has its cells under the names in the schema's columns, or under new ones."""
        for number, row in rows:
            try:
                sentence = self._text(number, row)
                cells = ((x, row.get(x)) for x in ("sentence", "document", "split"))
                place = {x: label_of(v) for x, v in cells if isinstance(v, str | int | float)}
            except ValueError as problem:
                raise BadLineError(number, str(problem)) from None
            sentence.id = place.get("sentence") and str(place["sentence"])[:200]
            yield self._placed(sentence, {name: v[:1000] for name, v in place.items() if v})

    def _text(self, number: int, row: Mapping[str, Any]) -> Sentence:
        schema, cells = self._schema, row.get(CELLS)
        given, tags = row.get("form", {}), schema.tags
        sentence = Sentence(
            line=number, has_own_labels=not tags, text_columns=schema.texts, cells=cells
        )
        if schema.has_chats:
            sentence.messages = messages_of(row.get("form"))
            given = "\n".join(message["content"] for message in sentence.messages)
        elif cells and schema.texts[1:]:
            given = "\n".join(cell_text(name, cells[name]) for name in schema.texts)
        if schema.text_is_label:
            row = {role(schema.texts[0]): row.get("form"), **row}
        if isinstance(given, dict | bytes):
            raise ValueError(f"it has no text or words under {self._schema.name_of('form')!r}.")
        if not isinstance(given, list):
            sentence.text = given if isinstance(given, str) else label_of(given) or ""
            sentence.forms = split_words(sentence.text)
        elif all(isinstance(word, str | None) for word in given):
            sentence.forms = [word or "" for word in given]
        else:
            raise ValueError(f"each word must be text in {given!r:.80}. Put them in quotes.")
        if not is_unicode("".join(sentence.forms)):
            raise ValueError("its text has half of a surrogate pair, which is not Unicode.")
        check_words(number, length := len(sentence.forms))
        for name, value in row.items() if length else ():
            if name in NOT_LABELS or name == CELLS or value is None:
                continue
            if not tags:
                sentence.labels[name] = [text_label_of(value)] * length
            elif name in tags or (isinstance(value, list) and len(value) == length):
                value = value if isinstance(value, list) else split_words(str(value))
                if len(value) != length:
                    problem = f"it has {length} words, but {len(value)} values of {name[:80]}."
                    raise ValueError(f"{problem} Give each one, or leave them out with --columns.")
                sentence.labels[name] = list(map(label_of, value))
        return sentence

    def words(self, rows: Iterable[WordRow], by_punctuation: bool) -> Iterator[Sentence]:
        """A blank line ends a sentence, or else a new value in a column that tells them apart."""
        columns, form, sentence = self._schema.columns, self._form, Sentence()
        ids = [columns.index(name) for name in ("sentence", "document", "split") if name in columns]
        ids, count, gap = ids * ("sentence" in columns), 0, False
        words: list[list[str]] = []
        for number, cells in rows:
            if not cells:
                gap = True
                continue
            is_comment, ends = type(cells) is str, gap
            if ids and words:
                # An id holds across a blank line, but a sentence's text may come twice in a row.
                ends = not is_comment and (gap and words[0][ids[0]].startswith(cells[form]))
                for n in () if is_comment else ids:
                    ends = ends or cells[n] not in ("", words[0][n] or self._place.get(columns[n]))
            elif by_punctuation and words and not gap and cells[form] not in _CLOSING:
                ends = words[-1][form] in _CLOSING and any(w[form] in _ENDS for w in words[-2:])
            if ends and words:
                yield self._of_words(sentence, words)
                sentence, words, count = Sentence(), [], count + 1
            if is_comment:
                sentence.read_comment(cells)
                continue
            sentence.line, gap = sentence.line or number, False
            words.append(cells)
            if len(words) > SENTENCE_WORDS:
                break
        if words and not (count or ids or by_punctuation):
            _require_one_sentence(sentence.line, [word[form] for word in words])
        if words:
            yield self._of_words(sentence, words)

    def _of_words(self, sentence: Sentence, words: list[list[str]]) -> Sentence:
        check_words(line := sentence.line, len(words))
        place, has_ids = dict(self._place), "sentence" in self._schema.columns
        for name, values in zip(self._schema.columns, zip(*words, strict=True), strict=True):
            if name == "form":
                sentence.forms = list(values)
            elif name not in NOT_LABELS:
                sentence.labels[name] = as_labels(values)
            elif name == "position" and has_ids:
                _check_order(line, values)
            elif name in ("sentence", "document", "split") and (found := {*values} - {""}):
                if len(found) > 1:
                    problem = "the document or split changes inside this sentence."
                    raise BadLineError(line, f"{problem} Put a blank line after each sentence.")
                place[name] = found.pop()
        if has_ids:
            if "sentence" not in place:
                raise BadLineError(line, "the first row names no sentence. Fill that cell in.")
            sentence.id, seen = place["sentence"][:200], hash(frozenset(place.items()))
            # A column of whole sentences may well repeat one.
            if seen in self._seen and sentence.id.count(" ") < 2:
                raise BadLineError(
                    line,
                    f"sentence {sentence.id!r} comes back after others. Sort the rows by sentence. "
                    "If ids start anew in each document, name that column document in --columns.",
                )
            self._seen.add(seen)
        return self._placed(sentence, place)

    def _placed(self, sentence: Sentence, place: dict[str, str]) -> Sentence:
        if mark := place.get("split"):
            sentence.split = named_split(mark) or marked_split(self._schema.name_of("split"), mark)
            if not sentence.split:
                problem = f"the split {mark[:80]!r} is none of {listed(SPLIT_ORDER)}. Rename it."
                advice = "True and false need a name such as is_test."
                raise BadLineError(sentence.line, f"{problem} {advice}")
        if place.get("document") not in (None, self._place.get("document")):
            sentence.starts_document, sentence.document_id = True, place["document"]
        if self._twin in sentence.labels:
            sentence.labels["label"] = sentence.labels[self._twin]
        self._place |= place
        return sentence


def _require_one_sentence(line: int, forms: list[str]) -> None:
    goes_on = any(a in _ENDS and b[:1].isupper() for a, b in pairwise(forms))
    is_list = len(forms) > _LONGEST_WITHOUT_END and _ENDS.isdisjoint(forms)
    if goes_on or is_list or len(forms) > _LONGEST_LONE_SENTENCE:
        count = f"over the limit of {SENTENCE_WORDS:,}" if forms[SENTENCE_WORDS:] else len(forms)
        raise BadLineError(
            line,
            f"the file has {count} words and no blank line between them. Put one after each "
            "sentence, or add a column of sentence ids. If . ! and ? end the sentences, give "
            "--corpus-format punctuated. If each row is a text, give --corpus-format sentences.",
        )


def _check_order(line: int, cells: Sequence[str]) -> None:
    positions = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 10]
    for number, (last, position) in enumerate(pairwise(positions), line + 1):
        if position <= last:
            problem = f"position {position} follows {last} in one sentence."
            raise BadLineError(number, f"{problem} Sort the rows by sentence and position.")


def reader_of(
    records: Iterable[NamedRow], options: ReadOptions
) -> tuple[Schema, Callable[[Iterable[NamedRow]], Iterator[Sentence]]]:
    """Looks at the first records. Here `--columns` chooses keys, whatever their order."""
    if not (first := list(islice(records, ROWS))):
        raise BadLineError(1, "the table holds no sentences. Check that it is the right one.")
    line, wanted = first[0][0], set(options.columns or ()) - {"form", SKIP}
    keys = list(dict.fromkeys(key for _, record in first for key in record))
    check_columns(line, len(wanted or keys))
    is_nested = all(isinstance(value, list | dict) for value in first[0][1].values())
    if len(first) == 1 and is_nested and {*map(str.lower, keys)}.isdisjoint(WORDS + CHAT_COLUMNS):
        raise BadLineError(line, "one object holds all the rows. Save it with orient='records'.")
    if not all(map(is_unicode, keys)):
        raise BadLineError(line, "the name of a column is not Unicode text. Rename it.")
    columns = {key: [_cell(n, record.get(key)) for n, record in first] for key in keys}
    head = TableHead(line, keys, list(columns.values()))
    if options.columns:
        wanted |= {*(keys[n] for n in text_columns(head, options)), *options.named_columns}

    def is_read(key: str) -> bool:
        return not wanted or key in (*wanted, options.split_column) or role(key) in NOT_LABELS

    keys = list(filter(is_read, keys))
    schema = schema_of(TableHead(line, keys, [columns[key] for key in keys]), options)
    known = dict(zip(keys, schema.columns, strict=True))

    def named(records: Iterable[NamedRow]) -> Iterator[NamedRow]:
        roles, number = dict(known), 1
        for number, record in records:
            for key in record.keys() - roles.keys():
                # A key that the first rows lack may be a label, or the split.
                is_new = is_read(key) and is_unicode(key) and role(key) not in schema.columns
                roles[key] = role(key) if is_new else SKIP
                check_columns(number, len(roles) - len(columns))
                if roles[key] != SKIP and schema.is_word_a_row:
                    raise BadLineError(number, f"give {key[:80]!r} to the first row too, as null.")
            row = {roles[key]: value for key, value in record.items()}
            if schema.cells:
                row[CELLS] = {name: record.get(name) for name in schema.cells}
            yield number, row
        if unseen := wanted - roles.keys():
            raise head.choose(f"no row has {min(unseen)!r}", "--columns form, and")

    def read(records: Iterable[NamedRow]) -> Iterator[Sentence]:
        if not schema.is_word_a_row:
            return RowReader(schema).texts(named(records))
        cells = ((n, [_cell(n, row.get(c)) for c in schema.columns]) for n, row in named(records))
        rows = ((n, [c.strip(BLANKS) if type(c) is str else "" for c in row]) for n, row in cells)
        return RowReader(schema).words(rows, options.corpus_format == "punctuated")

    return schema, read


def _cell(line: int, value: Any) -> Any:
    """A number becomes the text that a CSV file would have."""
    try:
        if isinstance(value, list | dict | bytes) or (isinstance(value, str) and is_unicode(value)):
            return value
        return label_of(value)
    except ValueError as problem:
        raise BadLineError(line, str(problem)) from None


def table_file(path: Path, options: ReadOptions, is_json: bool) -> Parser:
    records, unit = (_objects, "line") if is_json else (_arrow_rows, "row")
    sample = Stream(path, options.encoding)
    with blamed_on(path, unit):
        first = takewhile(lambda _: sample.budget.characters < 8 * CHARACTERS, records(sample))
        schema, read = reader_of(first, options)
    description = schema.describe("JSON" if is_json else "Parquet or Arrow")
    return Parser(
        description, lambda stream: read(records(stream)), schema.notices, unit, schema.needs_texts
    )


def _objects(stream: Stream) -> Iterator[NamedRow]:
    """Each with the line on which it begins."""
    blocks, text, start, line, is_open = stream.blocks(), "", 0, 1, False
    while True:
        stop = _BETWEEN.match(text, start).end()  # type: ignore[union-attr]
        line, start, problem = line + text.count("\n", start, stop), stop, None
        if text.startswith("]" if is_open else "[", start):
            is_open, start = not is_open, start + 1
            continue
        if start < len(text):
            try:
                record, stop = _DECODER.raw_decode(text, start)
            except RecursionError:
                raise BadLineError(line, "this JSON is nested too deeply. Flatten it.") from None
            except ValueError as error:
                problem = str(error).partition(": line")[0][:100]
            else:
                if not isinstance(record, dict):
                    raise BadLineError(line, _NO_OBJECT.format(f"it is {record!r:.60}"))
                stream.budget.spend(1, 0)
                yield line, record
                line, start = line + text.count("\n", start, stop), stop
                continue
        if len(text) - start > LINE_CHARACTERS:
            limit = f"within the limit of {LINE_CHARACTERS:,} characters"
            raise BadLineError(line, _NO_OBJECT.format(f"{problem}, {limit}"))
        if not (block := next(blocks, "")):
            if problem or is_open:
                raise BadLineError(line, _NO_OBJECT.format(problem or "its array is not closed"))
            return
        stream.budget.spend(0, len(block))
        text, start = text[start:] + block, 0


def arrow_kind(path: Path) -> bytes | None:
    with path.open("rb") as file:
        return next(filter(file.read(8).startswith, (_PARQUET, _FEATHER, _ARROW)), None)


def _arrow_rows(stream: Stream) -> Iterator[NamedRow]:
    try:
        with pa.OSFile(str(stream.path)) as file:
            yield from batch_rows(*_batches(file, arrow_kind(stream.path)), stream.budget)
            stream.on_bytes(file.size())
    except (pa.ArrowException, OSError, UnicodeError, OverflowError) as error:
        problem = f"{stream.path} is no whole Parquet or Arrow file ({str(error)[:200]})."
        raise InputError(f"{problem} Get it again: a clone needs git lfs pull.") from None


def _batches(file: pa.OSFile, kind: bytes | None) -> tuple[Iterable[pa.RecordBatch], pa.Schema]:
    if kind == _ARROW:
        return (reader := pa.ipc.open_stream(file)), reader.schema
    if kind == _FEATHER:
        reader = pa.ipc.open_file(file)
        return map(reader.get_batch, range(reader.num_record_batches)), reader.schema
    reader = pq.ParquetFile(file, page_checksum_verification=True)
    size = sum(reader.metadata.row_group(n).total_byte_size for n in range(reader.num_row_groups))
    rows = 1 if size > 100 * file.size() else _ROWS_AT_ONCE  # Each value may then be huge.
    return reader.iter_batches(rows), reader.schema_arrow


def batch_rows(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, budget: ReadBudget | None = None
) -> Iterator[NamedRow]:
    """Those of a file, which has a budget, count from 1."""
    classes, numbers = _class_names(schema), count(1 if budget else 0)
    for batch in (b[n:][:_ROWS_AT_ONCE] for b in batches for n in range(0, len(b), _ROWS_AT_ONCE)):
        if budget:  # Pictures and sound are no part of the text.
            texts = (column for column in batch.columns if "binary" not in str(column.type))
            budget.spend(len(batch), sum(column.nbytes for column in texts))
        # As a float, 0.1 in 32 bits would gain digits.
        columns = [c.cast(pa.string()) if c.type == "float" else c for c in batch.columns]
        for row in pa.record_batch(columns, batch.schema.names).to_pylist():
            yield next(numbers), row | {name: _named(row[name], classes[name]) for name in classes}


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """As the datasets library saves them."""
    found = {}
    for name in schema.names:
        with suppress(KeyError, TypeError, ValueError, AttributeError):
            feature = json.loads(schema.metadata[b"huggingface"])["info"]["features"][name]
            feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            found[name] = list(feature["names"]) if feature["_type"] == "ClassLabel" else []
    return {name: classes for name, classes in found.items() if classes}


def _named(value: Any, classes: list[str]) -> Any:
    """A negative number is a label that is withheld, or to be ignored."""
    if isinstance(value, list):
        return [_named(each, classes) for each in value]
    if type(value) is not int or value >= len(classes):
        return value
    return classes[value] if value >= 0 else None
