"""A text as word ids on disk."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from encoders.lstm.vocabulary import BOUNDARY_ID, Vocabulary
from featstore.rows import Indices

_SENTENCES_PER_WRITE = 4096


class Padded(NamedTuple):
    ids: Indices
    """(time, sequences), with padding at the end."""
    lengths: Indices

    @classmethod
    def cut_from(cls, ids: NDArray[np.integer], starts: Indices, lengths: Indices) -> "Padded":
        times = np.arange(lengths.max())[:, None]
        chosen = ids[np.minimum(starts + times, len(ids) - 1)]
        return cls(np.where(times < lengths, chosen, BOUNDARY_ID).astype(np.int64), lengths)


@dataclass(frozen=True)
class NumberedText:
    """Each use maps the files anew, so pages that were read do not add up in the process."""

    stem: Path

    @classmethod
    def write(
        cls, stem: Path, sentences: Iterable[list[str]], vocabulary: Vocabulary
    ) -> "NumberedText":
        text, rest = cls(stem), iter(sentences)
        counts, written = np.zeros(len(vocabulary), np.int64), 0
        with text._path("ids").open("wb") as ids, text._path("starts").open("wb") as starts:
            ids.write(array("i", [BOUNDARY_ID]))
            starts.write(array("q", [0]))
            while group := list(islice(rest, _SENTENCES_PER_WRITE)):
                numbers = array("i")
                for words in group:
                    numbers.extend([*vocabulary.number(words), BOUNDARY_ID])
                ends = written + np.cumsum([len(words) + 1 for words in group], dtype=np.int64)
                ids.write(numbers)
                starts.write(ends.tobytes())
                counts += np.bincount(numbers, minlength=len(counts))
                written += len(numbers)
        text._path("counts").write_bytes(counts.tobytes())  # tofile hides that a disk is full.
        return text

    @property
    def ids(self) -> NDArray[np.int32]:
        """The sentences, with one boundary before the first and one after each."""
        return mapped(self._path("ids"), np.int32)

    @property
    def starts(self) -> Indices:
        """The places of the boundaries."""
        return mapped(self._path("starts"), np.int64)

    @cached_property
    def counts(self) -> Indices:
        """How often each id is predicted."""
        return np.fromfile(self._path("counts"), np.int64)

    @property
    def sentences(self) -> int:
        return int(self.counts[BOUNDARY_ID])

    @property
    def words(self) -> int:
        return int(self.counts.sum()) - self.sentences

    def unigram_perplexity(self, other: "NumberedText") -> float:
        """Of `other`, under this text's counts, each raised by one."""
        surprises = np.log(self.counts.sum() + len(self.counts)) - np.log(self.counts + 1)
        return float(np.exp(np.average(surprises, weights=other.counts)))

    def lengths(self, sentences: Indices) -> Indices:
        """In words."""
        starts = self.starts
        return starts[sentences + 1] - starts[sentences] - 1

    def padded(self, sentences: Indices, *, closed: bool = True) -> Padded:
        """Each sentence after a boundary and, if `closed`, before one."""
        lengths = self.lengths(sentences) + 1 + closed
        return Padded.cut_from(self.ids, self.starts[sentences], lengths)

    def _path(self, kind: str) -> Path:
        return self.stem.with_name(f"{self.stem.name}.{kind}")


def mapped(path: Path, dtype: type[np.generic]) -> NDArray[Any]:
    return np.asarray(np.memmap(path, dtype, mode="r"))
