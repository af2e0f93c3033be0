"""Reads a source once, as a stream, and writes its tables."""

import gc
import pickle
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain, count, groupby, pairwise
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from featstore import progress
from featstore.corpora.corpus import WORD_COLUMNS, Corpus
from featstore.corpora.finding.split_names import SPLIT_ORDER
from featstore.corpora.formats import limits
from featstore.corpora.formats.lines import blamed_on
from featstore.corpora.labels import LabelType
from featstore.corpora.sentence import Features, Sentence
from featstore.corpora.source import SentenceFile, Source
from featstore.corpora.splitting import SPLITS, Overlap, Texts
from featstore.errors import listed
from featstore.fingerprints import ListFingerprint
from featstore.storage.names import CorpusName
from featstore.storage.tables import GROUP_ROWS, TableWriter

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


def ingest(source: Source[SentenceFile], name: str, folder: Path) -> Corpus:
    """Write the tables into `folder`, which is outside the store, so bad input changes nothing."""
    source_id, files = source.fingerprint, [file for _, file in source.files]
    texts = Texts(to_split=source.files[0][0] is None)
    with ExitStack() as stack:
        if gc.isenabled():  # Sentences hold no cycles, and the search for some is slow.
            gc.disable()
            stack.callback(gc.enable)
        tables = _Tables(folder, stack)
        with progress.track(f"Reading {name}", sum(file.size for file in files), "bytes") as bar:
            counts = [tables.read(file, n, texts, bar) for n, file in enumerate(files)]
        splits, how_split = _splits(source, texts, counts)
        order = np.zeros_like(splits) if source.keeps_order else splits
        for turn in np.unique(order):
            tables.write(order == turn, splits)
        overlap, written = Overlap(texts, splits), tables.finish()
    notices = [f"{file.name}: {notice}" for file in files for notice in file.notices]
    if others := [name for name, kind in tables.types.items() if kind.is_left_out]:
        notices.insert(0, f"These hold lists or long texts, and are no tasks: {listed(others)}.")
    record = CorpusName(
        name=name,
        words_id=tables.words_id.result(),
        words=tables.words,
        sentences=len(splits),
        splits={split: tables.splits[split] for split in SPLIT_ORDER if split in tables.splits},
        word_table=written.pop("form"),
        sentence_table=written.pop("sentence"),
        labels=written,
        files=[file.name for file in files],
        source_id=source_id,
        notes=[f"Read {name} as {listed(sorted({f.description for f in files}), 3)}.", how_split],
        notices=[*notices[:_MOST_NOTICES], *overlap.notices(name)],
        warnings=overlap.warnings(name),
        sentence_labels=[name for name in written if tables.types[name].of_texts],
    )
    return Corpus(folder, record)


def _splits(
    source: Source[SentenceFile], texts: Texts, counts: list[int]
) -> tuple[NDArray[np.int8], str]:
    """An index into SPLIT_ORDER for each sentence, and how it came about."""
    if not texts.to_split:
        placed = []
        for split, group in groupby(source.files, lambda each: each[0]):
            names = [file.name for _, file in group]
            shown = names if len(names) < 4 else [f"{len(names):,} from {names[0]} to {names[-1]}"]
            placed += [f"{name} ({split})" for name in shown]
        codes = np.array([SPLIT_ORDER.index(str(split)) for split, _ in source.files], np.int8)
        return codes.repeat(counts), f"Files: {', '.join(placed)}."
    splits, how = texts.splits()
    sizes = dict.fromkeys(SPLITS, 0) | Counter(SPLIT_ORDER[code] for code in np.sort(splits))
    *others, last = (f"{size:,} {split}" for split, size in sizes.items())
    return splits, f"It was split {how}: {', '.join(others)} and {last} sentences."


def _batches(sentences: Iterable[Sentence]) -> Iterator[list[Sentence]]:
    batch, words, characters = [], 0, 0
    for sentence in sentences:
        if sentence.line:  # Lists have none, and are in memory already.
            limits.check_words(sentence.line, len(sentence.forms))
        batch.append(sentence)
        words, characters = words + len(sentence.forms), characters + sentence.characters
        if words >= GROUP_ROWS or characters > limits.LINE_CHARACTERS:
            yield batch
            batch, words, characters = [], 0, 0
    yield from [batch] if batch else []


def _label_columns(batch: list[Sentence]) -> Iterator[tuple[str, pa.DictionaryArray, bool]]:
    for name, holder in {name: s for s in batch for name in s.labels}.items():
        values: list[object] = []
        for s in batch:
            values += s.labels.get(name) or [None] * len(s.forms)
        kind = pa.int32() if name == "head" and str not in map(type, values) else pa.string()
        yield name, pa.array(values, kind).dictionary_encode(), holder.has_own_labels
    # Words have few different sets of features.
    sets: dict[Features, int] = defaultdict(count().__next__)
    features = chain.from_iterable(s.features or [()] * len(s.forms) for s in batch)
    codes = np.fromiter(map(sets.__getitem__, features), np.int32)
    for name in {name: None for each in sets for name, _ in each}:
        yield name, pa.array(dict(s).get(name) for s in sets).dictionary_encode().take(codes), False


def _check_lengths(batch: list[Sentence], sentences: pa.Table, words: pa.Table) -> None:
    edges = sentences["length"].to_numpy().cumsum()
    for column in (*sentences.select(["document_id", "sentence_id"]).columns, *words.columns):
        values = getattr(array := column.chunk(0), "dictionary", array)
        most = pc.max(pc.utf8_length(values)).as_py() if values.type == pa.string() else 0
        if (most or 0) > limits.VALUE_CHARACTERS and batch[-1].line:
            row = pc.index(pc.utf8_length(array.cast(pa.string())), most).as_py()
            line = batch[row if len(array) == len(batch) else edges.searchsorted(row, "right")].line
            problem = f"a word, label or id is over the limit of {limits.VALUE_CHARACTERS:,}"
            raise limits.BadLineError(line, f"{problem} characters. Split it or leave it out.")


class _Tables:
    """Batches wait in a temporary file until the splits and the types of labels are known."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self._folder, self._stack = folder, stack
        self._waiting = stack.enter_context(TemporaryFile(dir=folder))  # noqa: SIM115
        self._writers: dict[str, TableWriter] = {}
        self._document, self._has_texts = -1, False
        self.types: dict[str, LabelType] = {}
        self.splits: dict[str, list[int]] = {}
        self.words_id, self.words, self._sentences = ListFingerprint(), 0, 0

    def read(self, file: SentenceFile, number: int, texts: Texts, bar: progress.Bar) -> int:
        index, name = 0, None
        with blamed_on(file, file.unit):
            for batch in _batches(file.sentences(bar.advance)):
                rows = []
                for s in batch:
                    texts.add(s, is_first=not index)
                    if s.starts_document or not index:
                        self._document, name = self._document + 1, s.document_id
                    rows.append((len(s.forms), self._document, name, s.id, number, index, s.text))
                    index += 1
                sentences = pa.table(list(zip(*rows, strict=True)), schema=_SENTENCE_SCHEMA)
                self._has_texts |= sentences["text"].null_count < len(batch)
                words = pa.table(dict(self._columns(batch)))
                _check_lengths(batch, sentences, words)
                pickle.dump((sentences, words), self._waiting)
        return index

    def _columns(self, batch: list[Sentence]) -> Iterator[tuple[str, pa.Array]]:
        size = sum(len(s.forms) for s in batch)
        spaced, multiwords, start = np.ones(size, bool), np.full((2, size), None), 0
        for s in batch:
            for position in s.no_space_after:
                spaced[start + position] = False
            for position, multiword in s.multiwords.items():
                multiwords[:, start + position] = multiword
            start += len(s.forms)
        yield "form", pa.array(list(chain.from_iterable(s.forms for s in batch)), pa.string())
        yield "space_after", pa.array(spaced)
        yield "multiword", pa.array(multiwords[0], pa.string())
        yield "multiword_length", pa.array(multiwords[1], pa.int32())
        for name, labels, has_own_labels in _label_columns(batch):
            self.types.setdefault(name, LabelType(name, has_own_labels)).see(labels.dictionary)
            limits.check_columns(batch[0].line, len(self.types))
            yield name, labels

    def write(self, chosen: NDArray[np.bool_], splits: NDArray[np.int8]) -> None:
        self._waiting.seek(stop := 0)
        while stop < len(chosen):
            sentences, words = pickle.load(self._waiting)
            start, stop = stop, stop + len(sentences)
            if (own := chosen[start:stop]).any():
                words = words.filter(own.repeat(sentences["length"].to_numpy()))
                self._add(sentences.filter(own), words, splits[start:stop][own])

    def _add(self, sentences: pa.Table, words: pa.Table, splits: NDArray[np.int8]) -> None:
        lengths, forms = sentences["length"].to_numpy(), words["form"].to_pylist()
        edges = np.append(0, lengths.cumsum())
        self.words_id.extend([forms[start:stop] for start, stop in pairwise(edges.tolist())])
        numbers = (self._sentences + np.arange(len(lengths))).repeat(lengths)
        positions = (np.arange(len(forms)) - edges[:-1].repeat(lengths)).astype(np.int32)
        columns = [numbers, positions, *words.select(WORD_COLUMNS[2:]).columns]
        self._extend("form", "words", pa.table(columns, WORD_COLUMNS))
        sentences = sentences.add_column(0, "first_row", [self.words + edges[:-1]])
        sentences = sentences.add_column(2, "split", pa.array(SPLIT_ORDER).take(splits))
        self._extend("sentence", "sentences", sentences.drop_columns(["text"][self._has_texts :]))
        for code in np.unique(splits):
            first, last = np.flatnonzero(splits == code)[[0, -1]]
            span = self.splits.setdefault(SPLIT_ORDER[code], [self.words + int(edges[first]), 0])
            span[1] = self.words + int(edges[last + 1])
        for name in (n for n in words.column_names[4:] if not self.types[n].is_left_out):
            values = self.types[name].typed(words[name].combine_chunks())
            if values.null_count < len(values):
                self._extend(name, "label", pa.table({name: values}), self.words)
        self.words, self._sentences = self.words + len(forms), self._sentences + len(lengths)

    def _extend(self, name: str, kind: str, table: pa.Table, row: int = 0) -> None:
        if name not in self._writers:
            writer = TableWriter(self._folder, kind, table.schema)
            self._writers[name] = self._stack.enter_context(writer)
        self._writers[name].pad_to(row)
        self._writers[name].extend(*table.columns)

    def finish(self) -> dict[str, str]:
        for name in self.types.keys() & self._writers:
            self._writers[name].pad_to(self.words)
        return {name: writer.finish() for name, writer in sorted(self._writers.items())}
