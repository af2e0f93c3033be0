"""Reads a source once, as a stream, into typed Arrow tables of words, sentences and labels.

Labels are read as text in any format. A column gets its type once all of it is known.
"""

import gc
import pickle
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain, compress, count, groupby
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from featstore import progress
from featstore.corpus.lines import (
    LINE_CHARACTERS,
    VALUE_CHARACTERS,
    blamed_on,
    check_columns,
    check_words,
)
from featstore.corpus.sample import NUMBER
from featstore.corpus.sentences import NO_CLASS, BadLineError, Feats, Sentence
from featstore.corpus.source import SentenceFile, Source
from featstore.corpus.splits import SPLIT_ORDER, SPLITS, Overlap, SplitEvidence
from featstore.corpus.texts import Texts
from featstore.errors import listed

IGNORED = "-100"
"""The label that torch's losses pass over."""

_WHOLE = re.compile(r"[-+]?[0-9]+(\.0*)?")
_NO_NUMBER = ("NA", "N/A", "#N/A", "NaN", "nan", "null", "NULL")

_MOST_NOTICES = 4
_SENTENCE_SCHEMA = pa.schema(
    {
        "length": pa.int32(),
        "document": pa.int64(),
        "document_id": pa.string(),
        "sentence_id": pa.string(),
        "file": pa.int32(),
        "index_in_file": pa.int64(),
        "text": pa.string(),
    }
)


@dataclass
class LabelType:
    """The numbers of texts are stored as numbers. Those of words name classes, and stay text."""

    name: str
    of_texts: bool = False
    is_left_out: bool = False
    _has_text: bool = False
    _has_numbers: bool = False
    _has_fractions: bool = False
    _has_negatives: bool = False

    def see(self, distinct: pa.Array) -> None:
        if not pa.types.is_string(distinct.type):
            return
        self.is_left_out |= pc.index(distinct, NO_CLASS).as_py() >= 0
        fractions = set[float]()
        for value in () if self._has_text else distinct.to_pylist():
            if NUMBER.fullmatch(value):
                self._has_numbers = True
                if not _WHOLE.fullmatch(value):
                    # 1.1 and 1.10 in one file are two sections or senses.
                    self._has_text |= float(value) in fractions
                    fractions.add(float(value))
                    self._has_fractions = True
                self._has_negatives |= -100 != float(value) < 0
            elif not (self.of_texts and value in _NO_NUMBER):
                self._has_text = True
                break

    def typed(self, labels: pa.DictionaryArray) -> pa.Array:
        return self._of_distinct(labels.dictionary).take(labels.indices)

    def _of_distinct(self, distinct: pa.Array) -> pa.Array:
        if not pa.types.is_string(distinct.type) or self.name == "lemma":
            return distinct
        if self._has_text or not self._has_numbers:
            return pc.if_else(pc.equal(distinct, IGNORED), None, distinct)
        if self._has_fractions and not self.of_texts:
            return distinct
        numbers = [None if v in _NO_NUMBER else float(v) for v in distinct.to_pylist()]
        if self._has_fractions:
            return pa.array(numbers, pa.float64())
        ignored = (None,) if self._has_negatives else (None, int(IGNORED))
        whole = pa.array([None if n is None or n in ignored else int(n) for n in numbers], "int64")
        return whole if self.of_texts else whole.cast(pa.string())


class TableBatch(NamedTuple):
    """Consecutive sentences."""

    first_row: int
    words: pa.Table
    sentences: pa.Table
    labels: dict[str, pa.Array]
    """A value for each word. A column that labels none of these words is absent."""


@contextmanager
def parse_corpus(
    source: Source, name: str, folder: Path, batch_words: int, texts: Texts | None = None
) -> Iterator["ParsedCorpus"]:
    """Batches wait in a file in `folder` until the splits and the types of labels are known.

    `texts` is filled as the batches are taken.
    """
    with ExitStack() as stack, TemporaryFile(dir=folder) as waiting:
        if gc.isenabled():  # Sentences hold no cycles, and the search for some is slow.
            gc.disable()
            stack.callback(gc.enable)
        yield ParsedCorpus(source, name, waiting, batch_words, texts)


class ParsedCorpus:
    def __init__(
        self, source: Source, name: str, waiting: IO[bytes], batch_words: int, texts: Texts | None
    ) -> None:
        self._source, self._waiting, self._batch_words = source, waiting, batch_words
        self._evidence = SplitEvidence(to_split=source.files[0][0] is None)
        self._texts = texts
        self._document, self._has_texts = -1, False
        self.types: dict[str, LabelType] = {}
        files = [file for _, file in source.files]
        with progress.track(f"Reading {name}", sum(file.size for file in files), "bytes") as bar:
            counts = [self._read(file, number, bar) for number, file in enumerate(files)]
        self._splits, how_split = self._split(counts)
        formats = ", and as ".join(sorted({file.description for file in files})[:3])
        self.notes = [f"Read {name} as {formats}.", how_split]
        notices = []
        if others := [column for column, kind in self.types.items() if kind.is_left_out]:
            notices.append(f"These hold lists or long texts, and are no tasks: {listed(others)}.")
        notices += [f"{file.name}: {notice}" for file in files for notice in file.notices]
        overlap = Overlap(self._evidence, self._splits)
        self.notices = [*notices[:_MOST_NOTICES], *overlap.notices(name)]
        self.warnings = overlap.warnings(name)

    def batches(self) -> Iterator[TableBatch]:
        """In row order: split after split, unless the source keeps its order."""
        order = np.zeros_like(self._splits) if self._source.keeps_order else self._splits
        row = number = 0
        for turn in np.unique(order):
            self._waiting.seek(stop := 0)
            while stop < len(order):
                sentences, words, lines = pickle.load(self._waiting)
                start, stop = stop, stop + len(sentences)
                if (own := order[start:stop] == turn).any():
                    words = words.filter(own.repeat(sentences["length"].to_numpy()))
                    splits = pa.array(SPLIT_ORDER).take(self._splits[start:stop][own])
                    sentences = sentences.filter(own).add_column(1, "split", splits)
                    if self._texts:
                        self._texts.extend(compress(lines, own))
                    yield self._finished(sentences, words, row, number)
                    row, number = row + len(words), number + len(sentences)

    def _read(self, file: SentenceFile, number: int, bar: progress.Bar) -> int:
        """Returns the number of its sentences."""
        index, name = 0, None
        with blamed_on(file, file.unit):
            for batch in _batches(file.sentences(bar.advance), self._batch_words):
                rows, lines = [], []
                for s in batch:
                    self._evidence.add(s, is_first=not index)
                    if s.starts_document or not index:
                        self._document, name = self._document + 1, s.document_id
                    rows.append((len(s.forms), self._document, name, s.id, number, index, s.text))
                    if self._texts:
                        lines.append(_line_of(self._texts, s, file, s.line or index))
                    index += 1
                sentences = pa.table(list(zip(*rows, strict=True)), schema=_SENTENCE_SCHEMA)
                self._has_texts |= sentences["text"].null_count < len(batch)
                columns = _word_columns(batch)
                for column, labels, of_texts in _label_columns(batch):
                    self.types.setdefault(column, LabelType(column, of_texts))
                    self.types[column].see(labels.dictionary)
                    check_columns(batch[0].line, len(self.types))
                    columns[column] = labels
                _check_lengths(batch, sentences, words := pa.table(columns))
                pickle.dump((sentences, words, lines), self._waiting)
        return index

    def _split(self, counts: list[int]) -> tuple[NDArray[np.int8], str]:
        """An index into SPLIT_ORDER for each sentence, and how it came about."""
        if not self._evidence.to_split:
            files, placed = self._source.files, []
            for split, group in groupby(files, lambda each: each[0]):
                names = [file.name for _, file in group]
                if len(names) > 3:
                    names = [f"{len(names):,} from {names[0]} to {names[-1]}"]
                placed += [f"{name} ({split})" for name in names]
            codes = np.array([SPLIT_ORDER.index(str(split)) for split, _ in files], np.int8)
            return codes.repeat(counts), f"Files: {', '.join(placed)}."
        splits, how = self._evidence.splits()
        sizes = dict.fromkeys(SPLITS, 0) | Counter(SPLIT_ORDER[code] for code in np.sort(splits))
        *others, last = (f"{size:,} {split}" for split, size in sizes.items())
        return splits, f"It was split {how}: {', '.join(others)} and {last} sentences."

    def _finished(self, sentences: pa.Table, words: pa.Table, row: int, number: int) -> TableBatch:
        """`row` and `number` are those of the first word and sentence."""
        labels = {}
        for name in (n for n in words.column_names if n in self.types):
            if not self.types[name].is_left_out:
                values = self.types[name].typed(words[name].combine_chunks())
                if values.null_count < len(values):
                    labels[name] = values
        lengths = sentences["length"].to_numpy()
        starts = np.append(0, lengths.cumsum())[:-1]
        numbers = (number + np.arange(len(lengths))).repeat(lengths)
        positions = (np.arange(len(words)) - starts.repeat(lengths)).astype(np.int32)
        words = words.select([name for name in words.column_names if name not in self.types])
        words = words.add_column(0, "sentence", [numbers]).add_column(1, "position", [positions])
        sentences = sentences.add_column(0, "first_row", [row + starts])
        if not self._has_texts:
            sentences = sentences.drop_columns("text")
        return TableBatch(row, words, sentences, labels)


def _line_of(texts: Texts, sentence: Sentence, file: SentenceFile, line: int) -> bytes:
    try:
        return texts.line_of(sentence, f"{file}, {file.unit} {line}")
    except ValueError as problem:
        raise BadLineError(line, str(problem)) from None


def _batches(sentences: Iterable[Sentence], size: int) -> Iterator[list[Sentence]]:
    batch, words, characters = [], 0, 0
    for sentence in sentences:
        if sentence.line:  # Lists have none, and are in memory already.
            check_words(sentence.line, len(sentence.forms))
        batch.append(sentence)
        words, characters = words + len(sentence.forms), characters + sentence.characters
        if words >= size or characters > LINE_CHARACTERS:
            yield batch
            batch, words, characters = [], 0, 0
    yield from [batch] if batch else []


def _word_columns(batch: list[Sentence]) -> dict[str, pa.Array]:
    size = sum(len(s.forms) for s in batch)
    spaced, multiwords, start = np.ones(size, bool), np.full((2, size), None), 0
    for s in batch:
        for position in s.no_space_after:
            spaced[start + position] = False
        for position, multiword in s.multiwords.items():
            multiwords[:, start + position] = multiword
        start += len(s.forms)
    return {
        "form": pa.array(list(chain.from_iterable(s.forms for s in batch)), pa.string()),
        "space_after": pa.array(spaced),
        "multiword": pa.array(multiwords[0], pa.string()),
        "multiword_length": pa.array(multiwords[1], pa.int32()),
    }


def _label_columns(batch: list[Sentence]) -> Iterator[tuple[str, pa.DictionaryArray, bool]]:
    for name, holder in {name: s for s in batch for name in s.labels}.items():
        values: list[object] = []
        for s in batch:
            values += s.labels.get(name) or [None] * len(s.forms)
        kind = pa.int32() if name == "head" and str not in map(type, values) else pa.string()
        yield name, pa.array(values, kind).dictionary_encode(), holder.has_own_labels
    # Words have few different sets of features.
    sets: dict[Feats, int] = defaultdict(count().__next__)
    features = chain.from_iterable(s.features or [()] * len(s.forms) for s in batch)
    codes = np.fromiter(map(sets.__getitem__, features), np.int32)
    for name in {name: None for each in sets for name, _ in each}:
        yield name, pa.array(dict(s).get(name) for s in sets).dictionary_encode().take(codes), False


def _check_lengths(batch: list[Sentence], sentences: pa.Table, words: pa.Table) -> None:
    edges = sentences["length"].to_numpy().cumsum()
    for column in (*sentences.select(["document_id", "sentence_id"]).columns, *words.columns):
        values = getattr(array := column.chunk(0), "dictionary", array)
        most = pc.max(pc.utf8_length(values)).as_py() if values.type == pa.string() else 0
        if (most or 0) > VALUE_CHARACTERS and batch[-1].line:
            row = pc.index(pc.utf8_length(array.cast(pa.string())), most).as_py()
            line = batch[row if len(array) == len(batch) else edges.searchsorted(row, "right")].line
            problem = f"a word, label or id is over the limit of {VALUE_CHARACTERS:,}"
            raise BadLineError(line, f"{problem} characters. Split it or leave it out.")
