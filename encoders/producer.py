"""What a build needs from every kind of model."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from featstore.corpus.sentences import Sentence
from featstore.rows import Indices, Vectors
from featstore.storage.records import Record
from featstore.storage.row_table import Corpus
from featstore.storage.writing.requests import ModelInfo, NumberWords


class Batch(NamedTuple):
    """Its arrays are its own: the build may hold it while later batches are made."""

    words: Indices
    """Which words these are, counted from 0 through all the sentences given."""
    layers: Mapping[int, Vectors]
    """For each layer asked for, shape (len(words), width)."""


class Producer(Protocol):
    """A cached build calls only `fingerprint`, which must not import torch for a saved model."""

    @property
    def number_words(self) -> NumberWords | None:
        """The vocabulary look-up of a word-level model."""

    @property
    def scores(self) -> Sequence[Record]:
        """What `featstore evaluate` has saved with the model."""

    def fingerprint(self, corpus: Corpus) -> Mapping[str, object]:
        """Everything but the words that decides a value, under names fit for a message."""

    def facts(self, corpus: Corpus) -> ModelInfo:
        """Asked for by the first build of an entry only."""

    def load(self, corpus: Corpus) -> None: ...

    def encode(self, sentences: Sequence[Sentence], layers: Sequence[int]) -> Iterator[Batch]:
        """Every word exactly once, in any order. No word's vector depends on what else is asked."""
