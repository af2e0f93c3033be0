"""Tables whose rows name their cells, as those of JSON, Arrow and Python do."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import count, islice, takewhile
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from featstore.corpora.formats.limits import LINE_CHARACTERS, Allowance, BadLineError, check_columns
from featstore.corpora.formats.lines import BLANKS, Parser, Stream, blamed_on
from featstore.corpora.formats.sample import CHARACTERS, ROWS
from featstore.corpora.labels import is_unicode, label_of
from featstore.corpora.options import NOT_LABELS, SKIP, ReadOptions
from featstore.corpora.sentence import Sentence
from featstore.corpora.tables.rows import Record, Rows
from featstore.corpora.tables.schema import WORDS, Head, Schema, form_column, role, schema_of
from featstore.errors import InputError

_DECODER = json.JSONDecoder(strict=False)
_BETWEEN = re.compile(r"[\s,\ufeff]*")
_ROWS_AT_ONCE = 32
_PARQUET, _FEATHER, _ARROW = b"PAR1\x15", b"ARROW1\0", b"\xff\xff\xff\xff"
_NO_OBJECT = "this is not a JSON object ({}). Give each row one, on a line or in an array."

ReadRecords = Callable[[Iterable[Record]], Iterator[Sentence]]


def of_records(records: Iterable[Record], options: ReadOptions) -> tuple[Schema, ReadRecords]:
    """Looks at the first records. Here `--columns` chooses keys, whatever their order."""
    if not (first := list(islice(records, ROWS))):
        raise BadLineError(1, "the table holds no sentences. Check that it is the right one.")
    line, wanted = first[0][0], set(options.columns or ()) - {"form", SKIP}
    keys = list(dict.fromkeys(key for _, record in first for key in record))
    check_columns(line, len(wanted or keys))
    is_nested = all(isinstance(value, list | dict) for value in first[0][1].values())
    if len(first) == 1 and is_nested and {*map(str.lower, keys)}.isdisjoint(WORDS):
        raise BadLineError(line, "one object holds all the rows. Save it with orient='records'.")
    if not all(map(is_unicode, keys)):
        raise BadLineError(line, "the name of a column is not Unicode text. Rename it.")
    columns = {key: [_cell(n, record.get(key)) for n, record in first] for key in keys}
    head = Head(line, keys, list(columns.values()))
    wanted |= {keys[form_column(head, options)]} if options.columns else set()

    def is_read(key: str) -> bool:
        return not wanted or key in (*wanted, options.split_column) or role(key) in NOT_LABELS

    keys = list(filter(is_read, keys))
    schema = schema_of(Head(line, keys, [columns[key] for key in keys]), options)
    known = dict(zip(keys, schema.columns, strict=True))

    def named(records: Iterable[Record]) -> Iterator[Record]:
        roles, number = dict(known), 1
        for number, record in records:
            for key in record.keys() - roles.keys():
                # A key that the first rows lack may be a label, or the split.
                is_new = is_read(key) and is_unicode(key) and role(key) not in schema.columns
                roles[key] = role(key) if is_new else SKIP
                check_columns(number, len(roles) - len(columns))
                if roles[key] != SKIP and schema.is_word_a_row:
                    raise BadLineError(number, f"give {key[:80]!r} to the first row too, as null.")
            yield number, {roles[key]: value for key, value in record.items()}
        if unseen := wanted - roles.keys():
            raise head.choose(f"no row has {min(unseen)!r}", "--columns form, and")

    def read(records: Iterable[Record]) -> Iterator[Sentence]:
        if not schema.is_word_a_row:
            return Rows(schema).texts(named(records))
        cells = ((n, [_cell(n, row.get(c)) for c in schema.columns]) for n, row in named(records))
        rows = ((n, [c.strip(BLANKS) if type(c) is str else "" for c in row]) for n, row in cells)
        return Rows(schema).words(rows, options.format == "punctuated")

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
        first = takewhile(lambda _: sample.allowance.characters < 8 * CHARACTERS, records(sample))
        schema, read = of_records(first, options)
    description = schema.describe("JSON" if is_json else "Parquet or Arrow")
    return Parser(description, lambda stream: read(records(stream)), schema.notices, unit)


def _objects(stream: Stream) -> Iterator[Record]:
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
                stream.allowance.spend(1, 0)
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
        stream.allowance.spend(0, len(block))
        text, start = text[start:] + block, 0


def arrow_kind(path: Path) -> bytes | None:
    with path.open("rb") as file:
        return next(filter(file.read(8).startswith, (_PARQUET, _FEATHER, _ARROW)), None)


def _arrow_rows(stream: Stream) -> Iterator[Record]:
    try:
        with pa.OSFile(str(stream.path)) as file:
            yield from records_of(*_batches(file, arrow_kind(stream.path)), stream.allowance)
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


def records_of(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, allowance: Allowance | None = None
) -> Iterator[Record]:
    """Those of a file, which has an allowance, count from 1."""
    classes, numbers = _class_names(schema), count(1 if allowance else 0)
    for batch in (b[n:][:_ROWS_AT_ONCE] for b in batches for n in range(0, len(b), _ROWS_AT_ONCE)):
        if allowance:  # Pictures and sound are no part of the text.
            texts = (column for column in batch.columns if "binary" not in str(column.type))
            allowance.spend(len(batch), sum(column.nbytes for column in texts))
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
