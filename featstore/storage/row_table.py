"""The row table: which text, split and labels each row of an entry has.

Readers know only `RowTable`. `Corpus` is the one whose rows are words, shared by all models.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from featstore.corpus.sentences import Multiword, Sentence
from featstore.corpus.splits import copy_key, hold_out
from featstore.errors import NotFoundError, listed
from featstore.rows import Indices, Rows, as_indices, spread
from featstore.storage.layout import Layout
from featstore.storage.options import USUAL_TASKS, WORD
from featstore.storage.paths import StorePath
from featstore.storage.records import CorpusName
from featstore.storage.tables import GROUP_ROWS, Table

WORD_COLUMNS = ("sentence", "position", "form", "space_after", "multiword", "multiword_length")
SENTENCE_COLUMNS = ("split", "document", "document_id", "sentence_id")


class RowTable(ABC):
    """A line for each row of an entry. Rows are in the order of their sentences.

    The record gives its counts and its splits. What a row is, a subclass says.
    """

    kind: str
    """One of ROW_KINDS."""

    def __init__(
        self, record: CorpusName, sentence_table: Table, label_tables: dict[str, Table]
    ) -> None:
        self.name, self.warnings = record.name, record.warnings
        self.id = record.words_id
        """Equal for tables with the same rows, whatever their labels and splits."""
        self.sentence_count = record.sentences
        self.rows, self._sentences = range(record.words), range(record.sentences)
        self.splits, self.splits_key = record.splits, record.splits_key
        self.sentence_table, self.label_tables = sentence_table, label_tables
        self.tasks, self.sentence_labels = list(label_tables), record.sentence_labels
        self.of_the_model: dict[str, Table] = {}
        """Those of the labels that the model gave. They have a line for each row."""

    def with_label(self, name: str, table: Table) -> Self:
        """A copy, since all models share a corpus. One of the user's own keeps that name."""
        if name in self.corpus.label_tables:
            return self
        new = object.__new__(type(self))
        vars(new).update(vars(self), of_the_model={name: table}, tasks=[*self.tasks, name])
        new.label_tables = self.label_tables | new.of_the_model
        return new

    def _added_state(self) -> dict[str, object]:
        """For a pickle, beside what it was made from."""
        names = ("of_the_model", "tasks", "label_tables") if self.of_the_model else ()
        return {name: getattr(self, name) for name in names}

    def __len__(self) -> int:
        return len(self.rows)

    @property
    @abstractmethod
    def corpus(self) -> "Corpus":
        """Whose sentences, splits and labels these are."""

    @property
    @abstractmethod
    def shown_columns(self) -> list[str]:
        """Wherever users get a table of rows."""

    @property
    def text_columns(self) -> list[str]:
        """Those with the whole text of a row, as the model read it."""
        return []

    @property
    @abstractmethod
    def boundaries(self) -> Indices:
        """Sentence i has the rows from boundaries[i] up to boundaries[i + 1]."""

    @property
    @abstractmethod
    def forms(self) -> tuple[NDArray[np.int32], list[str]]:
        """Each row's index among the sorted distinct forms, and those forms."""

    @property
    @abstractmethod
    def held_out(self) -> Indices:
        """The training sentences that stand in for a dev split."""

    @abstractmethod
    def split_rows(self, split: str) -> Rows:
        """A range where they are consecutive."""

    @abstractmethod
    def inputs(self, sentences: range) -> Sequence[Any]:
        """What a model runs on to give their rows."""

    @abstractmethod
    def column(self, name: str, rows: Rows) -> pa.ChunkedArray:
        """Any column's value for each of the ascending rows."""

    @abstractmethod
    def texts(self, sentences: Rows) -> list[str]:
        """Each of the ascending sentences as it was written."""

    @abstractmethod
    def name_sentence(self, sentence: int) -> str:
        """For a message: its number, its id, its place in the source and its beginning."""

    def label_codes(self, task: str) -> tuple[NDArray[np.int32], list[str]]:
        """Each row's index among the sorted classes (-1 for no label), and those classes."""
        return self.label_tables[task].codes(task, self.rows)

    def sentence_numbers(self, rows: Rows) -> Indices:
        return np.searchsorted(self.boundaries, as_indices(rows), side="right") - 1

    def sentences_over(self, rows: range) -> range:
        """The sentences that these consecutive rows touch."""
        first, last = self.sentence_numbers(np.array([rows[0], rows[-1]]))
        return range(first, last + 1)

    def rows_of(self, sentences: range) -> range:
        return range(self.boundaries[sentences.start], self.boundaries[sentences.stop])

    def in_context(self, rows: Indices) -> list[tuple[list[str], int]]:
        """For each row, the forms of its sentence and its place among them."""
        sentences, places = np.unique(numbers := self.sentence_numbers(rows), return_inverse=True)
        starts, stops = self.boundaries[sentences], self.boundaries[sentences + 1]
        forms = self.column("form", spread(starts, stops)).to_pylist()
        each = [forms[a:b] for a, b in pairwise([0, *np.cumsum(stops - starts)])]
        positions = (rows - self.boundaries[numbers]).tolist()
        return [(each[place], position) for place, position in zip(places, positions, strict=True)]

    def in_split(self, split: str) -> NDArray[np.bool_]:
        """For each sentence."""
        splits = self.sentence_table.column("split", self._sentences)
        return np.asarray(pc.equal(splits, split).to_numpy())

    def require_split(self, split: Any) -> Rows:
        """Its rows."""
        if split not in self.splits:
            raise NotFoundError(
                f"{self.name} has no split {split!r}. Choose from: {listed(self.splits)}."
            )
        return self.split_rows(split)

    def require_task(self, task: str | None) -> str:
        if not self.tasks:
            advice = "Check how its files are read, with featstore build --dry-run."
            raise NotFoundError(f"{self.name} has no labels. {advice}")
        given = [name for name in self.tasks if name not in self.of_the_model]
        return choose_task(task, self.tasks if task or not given else given, self.name)

    def source_order(self) -> Indices:
        """The sentences as the source files have them. Splitting a single file reorders it."""
        keys = (self.sentence_table.column(c, self._sentences) for c in ("index_in_file", "file"))
        return np.lexsort([key.to_numpy() for key in keys])


class Corpus(RowTable):
    """A row for each word: a word table, a sentence table and a table per label column."""

    kind = WORD

    def __init__(
        self,
        folder: StorePath,
        record: CorpusName,
        table: Callable[[StorePath, str], Table] = Table,
    ) -> None:
        labels = {name: table(folder, record.labels[name]) for name in record.columns}
        super().__init__(record, table(folder, record.sentence_table), labels)
        self.folder, self.record, self._table = folder, record, table
        self.word_table = table(folder, record.word_table)

    @classmethod
    def stored(cls, layout: Layout, record: CorpusName) -> "Corpus":
        return cls(layout.corpus(record.words_id), record, layout.table)

    def __reduce__(self) -> tuple[object, ...]:
        return Corpus, (self.folder, self.record, self._table), self._added_state()

    @property
    def tables(self) -> list[Table]:
        labels = (self.label_tables[name] for name in self.record.columns)
        return [self.word_table, self.sentence_table, *labels]

    @property
    def corpus(self) -> "Corpus":
        return self

    def split_rows(self, split: str) -> Rows:
        if not self.record.is_interleaved:
            return range(*self.splits.get(split, (0, 0)))
        chosen = np.flatnonzero(self.in_split(split))
        return spread(self.boundaries[chosen], self.boundaries[chosen + 1])

    def inputs(self, sentences: range) -> list[Sentence]:
        return self.sentences(sentences)

    @property
    def shown_columns(self) -> list[str]:
        return ["split", "sentence", "position", "form", *self.tasks]

    @cached_property
    def boundaries(self) -> Indices:
        starts = self.sentence_table.column("first_row", self._sentences)
        return np.append(starts.to_numpy(), len(self)).astype(np.int64)

    @cached_property
    def forms(self) -> tuple[NDArray[np.int32], list[str]]:
        return self.word_table.codes("form", self.rows)

    def sentences(self, numbers: Rows) -> list[Sentence]:
        """The ascending sentences, with their spacing but without labels."""
        chosen = as_indices(numbers)
        rows = spread(self.boundaries[chosen], self.boundaries[chosen + 1])
        names = ("position", "form", "space_after", "multiword", "multiword_length")
        columns = (self.word_table.column(name, rows).to_pylist() for name in names)
        sentences: list[Sentence] = []
        for position, form, space_after, multiword, length in zip(*columns, strict=True):
            if position == 0:
                sentences.append(sentence := Sentence(number=int(chosen[len(sentences)])))
            sentence.forms.append(form)
            if not space_after:
                sentence.no_space_after.add(position)
            if multiword:
                sentence.multiwords[position] = Multiword(multiword, length)
        return sentences

    def scan(self) -> Iterator[list[Sentence]]:
        """All the sentences, a bounded number of words at a time."""
        return map(self.sentences, self._groups())

    def scan_forms(self) -> Iterator[list[list[str]]]:
        """As `scan`, but only each sentence's words, which is faster."""
        for sentences in self._groups():
            rows = self.rows_of(sentences)
            forms = self.word_table.column("form", rows).to_pylist()
            edges = self.boundaries[sentences.start : sentences.stop + 1] - rows.start
            yield [forms[start:stop] for start, stop in pairwise(edges.tolist())]

    def _groups(self) -> list[range]:
        edges = [*np.unique(self.sentence_numbers(self.rows[::GROUP_ROWS])), self.record.sentences]
        return [range(start, stop) for start, stop in pairwise(edges)]

    @cached_property
    def copies(self) -> Indices:
        """For each sentence, a number that its near copies share."""
        return np.fromiter(map(copy_key, chain.from_iterable(self.scan_forms())), np.int64)

    @cached_property
    def held_out(self) -> Indices:
        chosen = np.flatnonzero(self.in_split("train"))
        documents = self.sentence_table.column("document", chosen).to_numpy()
        return chosen[hold_out(documents, self.copies[chosen], np.diff(self.boundaries)[chosen])]

    def column(self, name: str, rows: Rows) -> pa.ChunkedArray:
        if name in WORD_COLUMNS:
            return self.word_table.column(name, rows)
        if name in SENTENCE_COLUMNS:
            return self.sentence_table.column(name, self.sentence_numbers(rows))
        if name in self.label_tables:
            return self.label_tables[name].column(name, rows)
        choices = listed([*self.label_tables, *WORD_COLUMNS, *SENTENCE_COLUMNS], most=100)
        raise NotFoundError(f"{self.name} has no column {name!r}. Choose from: {choices}.")

    def texts(self, sentences: Rows) -> list[str]:
        rebuilt = [sentence.written()[0] for sentence in self.sentences(sentences)]
        if "text" not in self.sentence_table.names:
            return rebuilt
        exact = self.sentence_table.column("text", sentences).to_pylist()
        return [text or words for text, words in zip(exact, rebuilt, strict=True)]

    def name_sentence(self, sentence: int) -> str:
        one = range(sentence, sentence + 1)
        given_id, file, index = (
            self.sentence_table.column(name, one)[0].as_py()
            for name in ("sentence_id", "file", "index_in_file")
        )
        place = f"number {index + 1:,} in {self.record.files[file]}"
        named = f"id {given_id}, {place}" if given_id else place
        return f"sentence {sentence} ({named}), {self.texts(one)[0][:120]!r}"

    def documents(self) -> tuple[Indices, NDArray[np.bool_]]:
        """`source_order`, and which of those sentences open a document."""
        order = self.source_order()
        numbers = self.sentence_table.column("document", range(len(order))).to_numpy()[order]
        return order, np.diff(numbers, prepend=-1) != 0


def choose_task(task: str | None, tasks: list[str], corpus: object) -> str:
    """The label column meant: as named, else upos, else `label`, else the only one."""
    if task is None and (usual := [name for name in USUAL_TASKS if name in tasks]):
        return usual[0]
    if task is None and len(tasks) == 1:
        return tasks[0]
    if task not in tasks:
        problem = "has several tasks" if task is None else f"has no task {task!r}"
        raise NotFoundError(f"{corpus} {problem}. Choose --task from: {listed(tasks, 100)}.")
    return str(task)
