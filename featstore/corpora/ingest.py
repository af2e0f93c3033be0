"""Reads a source as a stream and writes its tables."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import groupby, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from featstore import progress
from featstore.corpora.corpus import Corpus
from featstore.corpora.finding.split_names import SPLIT_ORDER
from featstore.corpora.formats import limits
from featstore.corpora.formats.lines import blamed_on
from featstore.corpora.overlap import Overlap
from featstore.corpora.sentence import Label, Sentence
from featstore.corpora.source import SentenceFile, Source
from featstore.corpora.splitting import SPLITS, assign_splits
from featstore.errors import InputError, listed
from featstore.fingerprints import ListFingerprint
from featstore.storage.names import CorpusName
from featstore.storage.tables import TableWriter

_MOST_DOUBTS = 3
_SUSPICIOUS_LONE_WORDS = 20
_WORD_SCHEMA = pa.schema(
    {
        "sentence": pa.int64(),
        "position": pa.int32(),
        "form": pa.string(),
        "space_after": pa.bool_(),
        "multiword": pa.string(),
        "multiword_length": pa.int32(),
    }
)
_SENTENCE_SCHEMA = pa.schema(
    {
        "first_row": pa.int64(),
        "length": pa.int32(),
        "split": pa.string(),
        "document": pa.int64(),
        "document_id": pa.string(),
        "sentence_id": pa.string(),
        "file": pa.int32(),
        "index_in_file": pa.int64(),
    }
)


class _Origin(NamedTuple):
    """Where a sentence stands in the source."""

    document: int
    document_id: str | None
    file: int
    index_in_file: int


def ingest(source: Source[SentenceFile], name: str, folder: Path) -> Corpus:
    """Write the tables into `folder`, which is outside the store, so bad input changes nothing."""
    source_id = source.fingerprint
    files = [file for _, file in source.files]
    add = _add
    if source.files[0][0] is None:
        add = _split_in_place if source.keeps_order else _split_and_add
    passes = {_add: 1, _split_in_place: 2, _split_and_add: 1 + len(SPLITS)}[add]
    with (
        progress.track(f"Reading {name}", passes * sum(f.size for f in files), "bytes") as bar,
        ExitStack() as stack,
    ):
        tables = _Tables(folder, stack)
        how_split = add(source, tables, bar)
        formats = listed(sorted({file.describe() for file in files}), 3)
        doubts = [doubt for file in files for doubt in file.doubts][:_MOST_DOUBTS]
        if tables.words.rows == tables.sentences.rows >= _SUSPICIOUS_LONE_WORDS:
            doubts.append(
                f"Each sentence of {name} is a single word. If its files have a word a line, put "
                "a blank line after each sentence, and for words alone give --columns form."
            )
        record = CorpusName(
            name=name,
            words_id=tables.words_id.result(),
            words=tables.words.rows,
            sentences=tables.sentences.rows,
            splits={split: tables.splits[split] for split in SPLIT_ORDER if split in tables.splits},
            word_table=tables.words.finish(),
            sentence_table=tables.sentences.finish(),
            labels=tables.finish_labels(),
            files=[file.name for file in files],
            source_id=source_id,
            notes=[f"Read {name} as {formats}.", how_split],
            notices=[*doubts, *tables.overlap.notices(name)],
            warnings=tables.overlap.warnings(name),
            sentence_labels=sorted(tables.sentence_labels),
        )
    return Corpus(folder, record)


def _add(source: Source[SentenceFile], tables: "_Tables", bar: progress.Bar) -> str:
    for sentence, origin in _sentences([file for _, file in source.files], bar):
        split, file = source.files[origin.file]
        tables.add(file, sentence, str(split), origin)
    placed = []
    for split, group in groupby(source.files, lambda each: each[0]):
        names = [file.name for _, file in group]
        shown = names if len(names) < 4 else [f"{len(names):,} from {names[0]} to {names[-1]}"]
        placed += [f"{name} ({split})" for name in shown]
    return f"Files: {', '.join(placed)}."


def _split_and_add(source: Source[SentenceFile], tables: "_Tables", bar: progress.Bar) -> str:
    files = [file for _, file in source.files]
    splits, how = assign_splits((files[at.file], each) for each, at in _sentences(files, bar))
    for wanted in np.unique(splits):
        for pair, code in zip_longest(_sentences(files, bar), splits):
            if pair is None or code is None:
                raise InputError(f"{listed(files, 3)} changed while it was read. Try again.")
            if code == wanted:
                tables.add(files[pair[1].file], pair[0], SPLIT_ORDER[code], pair[1])
    what = (
        f"{files[0].name} is a single file"
        if len(files) == 1
        else f"{len(files):,} files make one corpus"
    )
    return f"{what}, so it was split {how}: {_counted(splits)}."


def _split_in_place(source: Source[SentenceFile], tables: "_Tables", bar: progress.Bar) -> str:
    ((_, file),) = source.files
    splits, how = assign_splits((file, each) for each, _ in _sentences([file], bar))
    for (sentence, origin), code in zip(_sentences([file], bar), splits, strict=True):
        tables.add(file, sentence, SPLIT_ORDER[code], origin)
    return f"The list keeps its order, and was split {how}: {_counted(splits)}."


def _counted(splits: NDArray[np.int8]) -> str:
    counts = dict.fromkeys(SPLITS, 0) | Counter(SPLIT_ORDER[code] for code in np.sort(splits))
    *others, last = (f"{count:,} {split}" for split, count in counts.items())
    return f"{', '.join(others)} and {last} sentences"


def _sentences(files: list[SentenceFile], bar: progress.Bar) -> Iterator[tuple[Sentence, _Origin]]:
    document, document_id = -1, None
    for number, file in enumerate(files):
        for index, sentence in enumerate(file.sentences(bar.advance)):
            if sentence.line:  # Lists are in memory already.
                with blamed_on(file):
                    limits.check_sentence(sentence)
            if index == 0 or sentence.starts_document:
                document, document_id = document + 1, sentence.document_id
            yield sentence, _Origin(document, document_id, number, index)


class _Tables:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self._folder, self._stack = folder, stack
        self._labels: dict[str, TableWriter] = {}
        self.words = self._open("words", _WORD_SCHEMA)
        self.sentences = self._open("sentences", _SENTENCE_SCHEMA)
        self.words_id = ListFingerprint()
        self.overlap = Overlap()
        self.sentence_labels: set[str] = set()
        self.splits: dict[str, list[int]] = {}

    def add(self, source: SentenceFile, sentence: Sentence, split: str, origin: _Origin) -> None:
        if sentence.line and sentence.labels.keys() - self._labels:
            with blamed_on(source):
                limits.check_columns(sentence.line, len(self._labels.keys() | sentence.labels))
        first_row, length = self.words.rows, len(sentence.forms)
        positions = range(length)
        multiwords = [sentence.multiwords.get(position) for position in positions]
        self.words_id.extend([sentence.forms])
        self.overlap.add(sentence.forms, split)
        self.words.extend(
            [self.sentences.rows] * length,
            positions,
            sentence.forms,
            [position not in sentence.no_space_after for position in positions],
            [multiword and multiword.form for multiword in multiwords],
            [multiword and multiword.length for multiword in multiwords],
        )
        document, document_id, file, index = origin
        row = (first_row, length, split, document, document_id, sentence.id, file, index)
        self.sentences.extend(*([value] for value in row))
        self.splits.setdefault(split, [first_row, first_row])[1] = first_row + length
        if sentence.has_own_labels:
            self.sentence_labels.update(sentence.labels)
        for column, values in sentence.labels.items():
            self._add_labels(column, values, first_row)

    def _add_labels(self, column: str, values: list[Label], first_row: int) -> None:
        if column not in self._labels:
            example = next((value for value in values if value is not None), None)
            if example is None:
                return
            kind = pa.int32() if isinstance(example, int) else pa.string()
            self._labels[column] = self._open("label", pa.schema({column: kind}))
        self._labels[column].pad_to(first_row)
        self._labels[column].extend(values)

    def finish_labels(self) -> dict[str, str]:
        for table in self._labels.values():
            table.pad_to(self.words.rows)
        return {column: table.finish() for column, table in self._labels.items()}

    def _open(self, kind: str, schema: pa.Schema) -> TableWriter:
        return self._stack.enter_context(TableWriter(self._folder, kind, schema))
