"""Finds a test sentence, and sets each layer's predictions for it against the truth."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from featstore.results.metrics import right_words
from featstore.rows import Indices
from featstore.storage.entry import OpenEntry
from featstore.storage.options import WORD
from featstore.storage.records import Record
from featstore.storage.results import load_predictions
from featstore.storage.row_table import RowTable


class Search(NamedTuple):
    sentence: int
    find: str | None = None
    """word, error or difference: the next sentence after that one which has such a thing."""
    word: str = ""
    layer: str | None = None
    """Whose errors count, and which is compared with `other`."""
    other: str | None = None


def viewed(entry: OpenEntry, results: Mapping[str, str], best: str, search: Search) -> Record:
    """`results` has an id by the name of its layers. They all scored the same rows."""
    rows, tables = entry.table, {n: load_predictions(entry.layout, r) for n, r in results.items()}
    layer = search.layer if search.layer in tables else best
    others = (search.other, *(name for name in tables if name != layer), layer)
    other = next(name for name in others if name in tables)
    own, word = tables[layer], search.word.strip().casefold()
    scored_rows, are_classes = own["row"].to_numpy(), not pa.types.is_list(own["label"].type)
    scored = np.unique(rows.sentence_numbers(scored_rows))
    place = min(int(np.searchsorted(scored, search.sentence)), len(scored) - 1)
    marked, hits = np.empty(0, np.int64), None
    if search.find == "word":
        hits, marked = _with_word(rows, scored, word)
    elif search.find and are_classes:
        rival = own["label"] if search.find == "error" else tables[other]["predicted"]
        marked = scored_rows[~right_words(own.set_column(_place(own, "label"), "label", rival))]
        hits = np.unique(rows.sentence_numbers(marked))
    found = None
    if hits is not None and len(hits):
        found = int(np.searchsorted(hits, search.sentence, side="right")) % len(hits)
        place = int(np.searchsorted(scored, hits[found]))
    span = rows.rows_of(sentence := range(number := int(scored[place]), number + 1))
    forms = ["text"] if rows.kind == "text" else rows.column("form", span).to_pylist()
    has_scores = rows.kind in ("text", "span") and "log_odds" in own.column_names
    return {
        "number": number,
        "text": " ".join(forms) if rows.kind == WORD else rows.texts(sentence)[0],
        "forms": forms,
        "marked": np.isin(span, marked).tolist(),
        "gold": _cells(own, "label", span),
        "predictions": {name: _cells(table, "predicted", span) for name, table in tables.items()},
        "scores": {n: _cells(t, "log_odds", span) for n, t in tables.items() if has_scores},
        "are_classes": are_classes,
        "first": int(scored[0]),
        "last": int(scored[-1]),
        "previous": int(scored[place - 1]) if place else None,
        "next": int(scored[place + 1]) if place + 1 < len(scored) else None,
        "search": search._replace(layer=layer, other=other),
        "hits": None if hits is None else len(hits),
        "hit": found,
    }


def _place(table: pa.Table, column: str) -> int:
    return int(table.schema.get_field_index(column))


def _with_word(rows: RowTable, scored: Indices, word: str) -> tuple[Indices, Indices]:
    """The sentences, and any rows that are that word. Tokens spell words in their own ways."""
    if rows.kind != WORD:
        found = [bool(word) and word in text.casefold() for text in rows.texts(scored)]
        return scored[np.array(found)], np.empty(0, np.int64)
    codes, forms = rows.forms
    marked = np.flatnonzero(np.array([form.casefold() == word for form in forms])[codes])
    return np.intersect1d(rows.sentence_numbers(marked), scored), marked


def _cells(table: pa.Table, column: str, span: range) -> list[str | None]:
    """None for a row that was not scored."""
    rows = table["row"].to_numpy()
    here = np.flatnonzero((rows >= span.start) & (rows < span.stop))
    found = dict(zip(rows[here], map(_text, table[column].take(here).to_pylist()), strict=True))
    return [found.get(row) for row in span]


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(f"{number:.4g}" for number in value)
    return f"{value:+.2f}" if isinstance(value, float) else str(value)
