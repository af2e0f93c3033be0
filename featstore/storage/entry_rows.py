"""The row table of an entry whose rows are texts, tokens or spans.

Their tables belong to the entry. Splits and labels stay those of the corpus, so that a corrected
label reaches every kind of row.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from featstore.errors import NotFoundError, listed
from featstore.rows import Indices, Rows, as_indices, spread
from featstore.storage.paths import StorePath
from featstore.storage.records import RowsRecord
from featstore.storage.row_table import SENTENCE_COLUMNS, Corpus, RowTable
from featstore.storage.tables import Table

SPAN_LABEL = "span"
_OF_TEXTS = ("text", "text_pair", "tokens", "token_ids")
_NEARBY = 2_000
"""Characters on each side of a span."""


class TokenizedText(NamedTuple):
    """All that a model needs to give the rows of one text."""

    token_ids: list[int]
    token_types: list[int] | None
    """None if all are 0."""
    words: list[str] | None
    """For a model whose tokens are words."""
    pooled: list[list[int]]
    """For each vector, the places of the tokens that make it. A row has `side_by_side` of them."""
    side_by_side: int
    by_max: bool
    """Else by their mean."""


class EntryRows(RowTable):
    def __init__(
        self,
        corpus: Corpus,
        folder: StorePath,
        record: RowsRecord,
        table: Callable[[StorePath, str], Table] = Table,
    ) -> None:
        self._made_from, self.record = (corpus, folder, record, table), record
        self._corpus, self.kind = corpus, record.kind
        self.text_table = table(folder, record.text_table)
        self.row_table = table(folder, record.row_table) if record.row_table else None
        labels = {
            name: each
            for name, each in corpus.label_tables.items()
            # A head counts words, so it says nothing of a token.
            if name in corpus.sentence_labels or (self.kind == "token" and name != "head")
        }
        self._span_task = self._shown(SPAN_LABEL) if record.label_table else None
        if self._span_task and record.label_table:
            labels[self._span_task] = table(folder, record.label_table)
        super().__init__(corpus.record, corpus.sentence_table, labels)
        self.id, self.rows = record.id, range(record.count)

    def __reduce__(self) -> tuple[object, ...]:
        return EntryRows, self._made_from, self._added_state()

    @property
    def corpus(self) -> Corpus:
        return self._corpus

    @property
    def shown_columns(self) -> list[str]:
        own = [name for name in self._own if self._own[name] not in ("word", "token_ids")]
        if self.kind == "text":
            return ["split", "sentence", *own, *self.tasks]
        own = [name for name in own if self._own[name] not in _OF_TEXTS]
        return ["split", "sentence", "position", *own, *self.tasks]

    @property
    def text_columns(self) -> list[str]:
        return [name for name, stored in self._own.items() if stored in ("text", "text_pair")]

    @cached_property
    def _own(self) -> dict[str, str]:
        """The stored name of each column that is neither a label nor the corpus's."""
        stored = [*(self.row_table.names if self.row_table else []), *_OF_TEXTS]
        absent = {"text_pair"} - set(self.text_table.names)
        return {self._shown(name): name for name in stored if name not in absent}

    def _shown(self, name: str) -> str:
        """A label keeps its name, also if it is `role` or `start`."""
        while name in self._corpus.label_tables:
            name = f"row_{name}"
        return name

    @cached_property
    def boundaries(self) -> Indices:
        starts = self.text_table.column("first_row", self._sentences)
        return np.append(starts.to_numpy(), len(self)).astype(np.int64)

    @cached_property
    def forms(self) -> tuple[NDArray[np.int32], list[str]]:
        if self.row_table:
            return self.row_table.codes(self._form, self.rows)
        texts, codes = np.unique(np.array(self.texts(self.rows), object), return_inverse=True)
        return codes.astype(np.int32), texts.tolist()

    @property
    def _form(self) -> str:
        return "token" if self.kind == "token" else "form"

    @property
    def held_out(self) -> Indices:
        return self._corpus.held_out

    def split_rows(self, split: str) -> Rows:
        words = self._corpus.split_rows(split)
        if isinstance(words, range):
            return self.rows_of(self._corpus.sentences_over(words)) if words else words
        chosen = np.flatnonzero(self.in_split(split))
        return spread(self.boundaries[chosen], self.boundaries[chosen + 1])

    def column(self, name: str, rows: Rows) -> pa.ChunkedArray:
        if name in self.of_the_model:
            return self.of_the_model[name].column(name, rows)
        if name == self._span_task:
            return self.label_tables[name].column(SPAN_LABEL, rows)
        if name in self.label_tables:
            words = self._words_for(name, rows)
            found, places = np.unique(words.clip(min=0), return_inverse=True)
            return self._corpus.column(name, found).take(pa.array(places, mask=words < 0))
        sentences, stored = self.sentence_numbers(rows), self._own.get(name, name)
        if name in SENTENCE_COLUMNS:
            return self.sentence_table.column(name, sentences)
        if name == "sentence":
            return pa.chunked_array([sentences])
        if name == "position":
            return pa.chunked_array([(as_indices(rows) - self.boundaries[sentences]).astype("i4")])
        if name == "form" and self.row_table:
            return self.row_table.column(self._form, rows)
        if name == "form":
            return pa.chunked_array([self.texts(sentences)], pa.string())
        if name in self._own and stored in _OF_TEXTS:
            return self.text_table.column(stored, sentences)
        if name in self._own and self.row_table:
            return self.row_table.column(stored, rows)
        choices = listed([*self.tasks, "sentence", "position", *self._own, *SENTENCE_COLUMNS], 100)
        raise NotFoundError(
            f"The {self.kind}s of {self.name} have no column {name!r}. Choose from: {choices}."
        )

    def label_codes(self, task: str) -> tuple[NDArray[np.int32], list[str]]:
        if task in self.of_the_model:
            return super().label_codes(task)
        if task == self._span_task:
            return self.label_tables[task].codes(SPAN_LABEL, self.rows)
        if task in self.sentence_labels:
            codes, values = self.label_tables[task].codes(task, self._corpus.boundaries[:-1])
            return codes[self.sentence_numbers(self.rows)], values
        codes, values = self._corpus.label_codes(task)
        return np.append(codes, np.int32(-1))[self._words_for(task, self.rows)], values

    def _words_for(self, task: str, rows: Rows) -> Indices:
        """The word of the corpus whose label each row takes, or -1."""
        if task in self.sentence_labels or not self.row_table:
            return self._corpus.boundaries[self.sentence_numbers(rows)]
        return np.asarray(self.row_table.column("word", rows).fill_null(-1).to_numpy())

    def require_task(self, task: str | None) -> str:
        lacking = [name for name in self._corpus.tasks if name not in self.tasks]
        if task in lacking or (lacking and not self.tasks):
            raise NotFoundError(
                f"{task or lacking[0]} labels the words of {self.name}, and these rows are "
                f"{self.kind}s. Build it with --rows word."
            )
        return super().require_task(task)

    def texts(self, sentences: Rows) -> list[str]:
        """As the model read them. The two of a pair have a line each."""
        halves = (self.text_table.column(self._own[n], sentences) for n in self.text_columns)
        return list(pc.binary_join_element_wise(*halves, "\n").to_pylist())

    def in_context(self, rows: Indices) -> list[tuple[list[str], int]]:
        if self.kind != "span":
            return super().in_context(rows)
        assert self.row_table is not None
        rows, places = np.unique(rows, return_inverse=True)
        sentences, table, found = self.sentence_numbers(rows), self.row_table, []
        halves = [self.text_table.column(self._own[n], sentences) for n in self.text_columns]
        sides = table.column("segment", rows).to_numpy() if halves[1:] else np.zeros_like(rows)
        edges = zip(*(table.column(n, rows).to_pylist() for n in ("start", "end")), strict=True)
        for number, (start, end) in enumerate(edges):
            text = halves[sides[number]][number].as_py()
            before, after = text[:start][-_NEARBY:].split(), text[end:][:_NEARBY].split()
            found.append(([*before, text[start:end], *after], len(before)))
        return [found[place] for place in places]

    def inputs(self, sentences: range) -> list[TokenizedText]:
        record, stored = self.record, TokenizedText._fields[:4]
        columns = (self.text_table.column(name, sentences).to_pylist() for name in stored)
        shared = record.side_by_side, record.pooling == "max"
        return [TokenizedText._make((*each, *shared)) for each in zip(*columns, strict=True)]

    def name_sentence(self, sentence: int) -> str:
        return self._corpus.name_sentence(sentence)
