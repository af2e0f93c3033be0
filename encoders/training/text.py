"""Training text as a vocabulary and one memory-mapped stream of word ids."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from encoders.lstm.vocabulary import BOUNDARY_ID, Vocabulary
from featstore import progress
from featstore.corpora.files import CorpusFile
from featstore.corpora.source import find_source
from featstore.errors import InputError
from featstore.fingerprints import ListFingerprint

_SENTENCE_ENDS = frozenset(".!?。\uff01\uff1f")
_CLOSERS = frozenset([")", "]", "''", "\u201d", "\u2019", "»"])


@dataclass(frozen=True)
class TextSummary:
    counts: Counter[str]
    sentences: int
    fingerprint: str

    def counts_by_id(self, vocabulary: Vocabulary) -> list[int]:
        counts = [0] * len(vocabulary)
        counts[BOUNDARY_ID] = self.sentences
        for word_id, count in zip(
            vocabulary.number(list(self.counts)), self.counts.values(), strict=True
        ):
            counts[word_id] += count
        return counts


def training_files(source: Path, columns: tuple[str, ...] | None) -> list[CorpusFile]:
    found = find_source(source, {}, columns).files
    files = [file for split, file in found if split in (None, "train")]
    if not files:
        raise InputError(f"{source} has no file with train in its name. Name the file to use.")
    return files


def summarize(files: list[CorpusFile]) -> TextSummary:
    counts: Counter[str] = Counter()
    content, sentences = ListFingerprint(), 0
    with progress.track("Counting words", sum(file.size for file in files), "bytes") as bar:
        for words in _sentences(files, bar):
            counts.update(words)
            content.extend([words])
            sentences += 1
    return TextSummary(counts, sentences, content.result())


def number_text(
    files: list[CorpusFile], vocabulary: Vocabulary, scratch: IO[bytes]
) -> NDArray[np.int32]:
    """Each sentence's ids, with a boundary before and after it."""
    scratch.write(np.int32(BOUNDARY_ID).tobytes())
    with progress.track("Numbering words", sum(file.size for file in files), "bytes") as bar:
        for words in _sentences(files, bar):
            scratch.write(np.array([*vocabulary.number(words), BOUNDARY_ID], np.int32).tobytes())
    scratch.flush()
    return np.memmap(scratch, np.int32, mode="r")


def split_paragraph(words: list[str]) -> Iterator[list[str]]:
    """Cut after . ! or ? and what closes with it, unless the sentence plainly goes on."""
    cased = any(word[0].isupper() for word in words)
    start, ended, quoted = 0, False, False
    for position, word in enumerate(words):
        closes = word in _CLOSERS or (word == '"' and quoted)
        if ended and not closes and word not in _SENTENCE_ENDS:
            ended = False
            if not (cased and word[0].islower()) and word not in (",", ";", ":"):
                yield words[start:position]
                start = position
        ended = ended or word in _SENTENCE_ENDS
        quoted ^= word == '"'
    yield words[start:]


def _sentences(files: list[CorpusFile], bar: progress.Bar) -> Iterator[list[str]]:
    for file in files:
        for sentence in file.sentences(bar.advance):
            if file.format == "text":
                yield from split_paragraph(sentence.forms)
            else:
                yield sentence.forms
