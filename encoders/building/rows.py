"""Tokenises every text before any is encoded, and writes the tables of the entry's rows.

So a text that is too long, or a span without tokens, stops the build before the store is touched.
"""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from encoders.models.protocol import TextReader
from encoders.spec import RowOptions
from encoders.tokens.texts import WORD_LEVEL, Cut, TextRows, Tokens
from featstore import progress
from featstore.corpus.lines import read_lines
from featstore.corpus.texts import Text
from featstore.errors import InputError, NotFoundError, SettingError
from featstore.fingerprints import ListFingerprint, fingerprint
from featstore.storage.entry_rows import SPAN_LABEL
from featstore.storage.records import RowsRecord
from featstore.storage.row_table import Corpus
from featstore.storage.tables import Table, TableWriter
from featstore.storage.writing.requests import ModelInfo

log = logging.getLogger(__name__)

ALGORITHM = "texts-1"
"""Change it when the same model, texts and settings would give other rows."""

_LINES_AT_ONCE = 256
_TYPES = {
    **dict.fromkeys(["text", "text_pair", "token", "form", "role", SPAN_LABEL], pa.string()),
    **dict.fromkeys(["first_row", "word"], pa.int64()),
    "token_ids": pa.list_(pa.int32()),
    "token_types": pa.list_(pa.int8()),
    "words": pa.list_(pa.string()),
    "pooled": pa.list_(pa.list_(pa.int32())),
}

Columns = dict[str, list[Any]]


def usual_pooling(reader: TextReader) -> str:
    """Only a decoder's last token has seen the whole text."""
    return "last" if reader.causal else "mean"


def with_sources(texts: Iterable[Text], corpus: Corpus, path: Path) -> Iterator[Text]:
    """Each after its line of the file, which follows the order of the corpus's own files."""
    if not path.is_file():
        raise NotFoundError(f"There is no file {path}. Check --source.")
    lines = [line for _, line in read_lines(path, lone_cr_is_space=True)]
    if len(lines) != corpus.sentence_count:
        raise InputError(
            f"{path} has {len(lines):,} lines, and {corpus.name} has {corpus.sentence_count:,} "
            "texts. Give a line for each, in the order train, dev, test."
        )
    places = np.argsort(corpus.source_order()).tolist()
    return (text.after(lines[place]) for text, place in zip(texts, places, strict=True))


def tokenise(
    reader: TextReader,
    corpus: Corpus,
    texts: Iterable[Text],
    options: RowOptions,
    pooling: str | None,
    folder: Path,
) -> ModelInfo:
    kind, span = str(options.rows), options.texts.span or ()
    side_by_side = len(span) if kind == "span" else 1
    if options.keep and not reader.window:
        raise SettingError(f"--keep does not apply to {WORD_LEVEL}. Leave it out.")
    cut = Cut(reader.window, options.keep) if reader.window and options.keep else None
    audit, spans, count, token_count = Counter[str](), ListFingerprint(), 0, 0
    with ExitStack() as stack:
        tables = {name: _Writer(stack, folder, name) for name in ("texts", "rows", "spans")}
        bar = stack.enter_context(progress.track("Tokenising", corpus.sentence_count, "texts"))
        for text, first_word in zip(texts, corpus.boundaries.tolist(), strict=False):
            try:
                tokens = _within_window(reader, text, cut)
                rows, columns = TextRows(text, tokens, options.role), Columns()
                if kind == "token":
                    pooled, columns = rows.of_tokens(first_word)
                elif kind == "span":
                    pooled, columns = rows.of_spans(side_by_side)
                    spans.extend([[columns["form"], columns[SPAN_LABEL]]])
                else:
                    pooled = rows.of_text()
            except ValueError as problem:
                raise InputError(f"{text.source}: {problem}") from None
            ends = {"first": slice(1), "last": slice(-1, None)}.get(str(pooling), slice(None))
            line = _line(tokens, [each[ends] for each in pooled], reader.reads_words)
            tables["texts"].extend({name: [v] for name, v in ({"first_row": count} | line).items()})
            if columns:
                tables["spans"].extend({SPAN_LABEL: columns.pop(SPAN_LABEL)})
                tables["rows"].extend(columns)
            count, token_count = count + len(pooled) // side_by_side, token_count + line["tokens"]
            audit += tokens.audit + rows.audit + Counter(cut_texts=bool(tokens.uncut_length))
            bar.advance(1)
        if not count:
            raise InputError(f"No line of {corpus.name} has a span in {span[0]}.")
        names = {name: table.finish() for name, table in tables.items()}
    own = {"text": None, "span": spans.result(), "token": [names["rows"], names["spans"]]}
    record = RowsRecord(
        *(kind, fingerprint([corpus.id, kind, own[kind]]), count, token_count, pooling),
        *(side_by_side, str(names["texts"]), names["rows"], names["spans"]),
    )
    if audit.pop("glued_pairs", 0):
        log.warning(
            "This tokenizer puts nothing between the two texts of a pair, not even a space. "
            "To set them apart, give a --template such as '{a} {b}'."
        )
    settings = options.key() | options.texts.key() | {"tokens": token_count}
    settings |= {"pooling": pooling, "usual_pooling": usual_pooling(reader)} if pooling else {}
    return ModelInfo(
        [side_by_side * width for width in reader.widths],
        reader.description | {"rows": settings},
        {key: audit[key] for key in _audited(reader, options)},
        record,
        [Table(folder, name) for name in names.values() if name],
    )


def _within_window(reader: TextReader, text: Text, cut: Cut | None) -> Tokens:
    tokens = reader.tokenize(text, cut)
    if not tokens.strings:
        raise ValueError("the tokenizer gives no token for this text. Drop the line.")
    if tokens.source_ids and max(len(tokens.source_ids), len(tokens.ids)) > (
        reader.window or np.inf
    ):
        raise ValueError(f"its source or target has over {reader.window:,} tokens. Drop the line.")
    if reader.window and len(tokens.strings) > reader.window:
        raise ValueError(
            f"this text has {len(tokens.strings):,} tokens, and the window holds "
            f"{reader.window:,}. Choose which of them stay with --keep first or --keep last, or "
            "if the model takes more, give a larger --window."
        )
    return tokens


def _line(tokens: Tokens, pooled: list[list[int]], reads_words: bool) -> dict[str, Any]:
    """Of the table of texts."""
    if source := tokens.source_ids:  # It comes last, so that the places of the rows stay.
        tokens.ids, tokens.types = tokens.ids + source, [0] * len(tokens.ids) + [1] * len(source)
    return dict(zip(("text", "text_pair"), tokens.texts, strict=False)) | {
        "tokens": len(tokens.strings),
        "token_ids": tokens.ids,
        "token_types": tokens.types,
        "words": tokens.strings if reads_words else None,
        "pooled": pooled,
    }


def _audited(reader: TextReader, options: RowOptions) -> list[str]:
    keys = ["texts_with_unknown_tokens", "texts_with_special_tokens"]
    keys = ["unknown_words"] * reader.has_vocabulary if reader.reads_words else keys
    keys += ["cut_texts"] * bool(options.keep)
    return keys + ["spans_within_tokens"] * bool(options.texts.span)


class _Writer:
    """Its first lines say which columns it has."""

    def __init__(self, stack: ExitStack, folder: Path, kind: str) -> None:
        self._stack, self._folder, self._kind = stack, folder, kind
        self._table: TableWriter | None = None
        self._held: Columns = {}
        self._has_values = False

    def extend(self, columns: Columns) -> None:
        if self._held and self._held.keys() != columns.keys():
            raise InputError("Some files have pairs, and others single texts. Give them the same.")
        for name, values in columns.items():
            self._held.setdefault(name, []).extend(values)
        self._has_values |= any(value is not None for value in values)
        if len(self._held[name]) >= _LINES_AT_ONCE:
            self._flush()

    def finish(self) -> str | None:
        """None if there is nothing in it."""
        return self._flush().finish() if self._has_values or len(self._held) > 1 else None

    def _flush(self) -> TableWriter:
        if self._table is None:
            types = {n: _TYPES.get(n.rstrip("_0123456789"), pa.int32()) for n in self._held}
            writer = TableWriter(self._folder, self._kind, pa.schema(types))
            self._table = self._stack.enter_context(writer)
        self._table.extend(*self._held.values())
        self._held = {name: [] for name in self._held}
        return self._table
