"""Reads a source as a stream and writes its tables."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from featstore import progress
from featstore.corpora.corpus import Corpus
from featstore.corpora.overlap import Overlap
from featstore.corpora.sentence import Label, Sentence
from featstore.corpora.source import SentenceFile, Source
from featstore.corpora.splitting import SPLITS, split_sentences
from featstore.fingerprints import ListFingerprint
from featstore.storage.names import CorpusName
from featstore.storage.tables import TableWriter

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
    unsplit = source.files[0][0] is None
    passes = 1 + len(SPLITS) if unsplit else 1
    notes = [f"Read {name} as {' and '.join(sorted({file.describe() for file in files}))}."]
    with (
        progress.track(f"Reading {name}", passes * sum(f.size for f in files), "bytes") as bar,
        ExitStack() as stack,
    ):
        tables = _Tables(folder, stack)
        if unsplit:
            documents = np.fromiter((at.document for _, at in _sentences(files, bar)), np.int64)
            splits, unit = split_sentences(documents)
            for code, split in enumerate(SPLITS):
                for sentence, origin in _sentences(files, bar):
                    if splits[origin.index_in_file] == code:
                        tables.add(sentence, split, origin)
            counts = np.bincount(splits, minlength=len(SPLITS))
            notes.append(
                f"{files[0].name} is a single file, so it was split 80/10/10 by {unit}: "
                f"{counts[0]:,} train, {counts[1]:,} dev and {counts[2]:,} test sentences."
            )
        else:
            for sentence, origin in _sentences(files, bar):
                tables.add(sentence, str(source.files[origin.file][0]), origin)
            placed = (f"{file.name} ({split})" for split, file in source.files)
            notes.append(f"Files: {', '.join(placed)}.")
        record = CorpusName(
            name=name,
            words_id=tables.words_id.result(),
            words=tables.words.rows,
            sentences=tables.sentences.rows,
            splits=tables.splits,
            word_table=tables.words.finish(),
            sentence_table=tables.sentences.finish(),
            labels=tables.finish_labels(),
            files=[file.name for file in files],
            source_id=source_id,
            notes=notes,
            warnings=tables.overlap.warnings(name),
        )
    return Corpus(folder, record)


def _sentences(files: list[SentenceFile], bar: progress.Bar) -> Iterator[tuple[Sentence, _Origin]]:
    document, document_id = -1, None
    for number, file in enumerate(files):
        for index, sentence in enumerate(file.sentences(bar.advance)):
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
        self.splits: dict[str, list[int]] = {}

    def add(self, sentence: Sentence, split: str, origin: _Origin) -> None:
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
        self.splits.setdefault(split, [first_row, first_row])[1] += length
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
