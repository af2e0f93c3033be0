"""What a build needs from a model."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from featstore.rows import Indices, Vectors
from featstore.writing.entry_writer import NumberWords


class Batch(NamedTuple):
    words: Indices
    """Which words these are, counted from 0 through all the sentences given."""
    layers: Mapping[int, Vectors]
    """For each layer asked for, shape (len(words), width)."""


class Encoder(Protocol):
    """Only `load` and `encode` may be slow or import torch: a cached build calls neither."""

    @property
    def widths(self) -> Sequence[int]:
        """Of every layer, from the embedding on."""

    @property
    def fingerprint(self) -> Mapping[str, object]:
        """Everything about the model that decides a value, under names fit for a message."""

    @property
    def description(self) -> dict[str, dict[str, Any]]:
        """Sections of facts for `featstore info`."""

    @property
    def number_words(self) -> NumberWords | None:
        """The vocabulary look-up of a word-level model."""

    def load(self, device: str) -> None: ...

    def encode(self, sentences: Sequence[Sequence[str]], layers: Sequence[int]) -> Iterator[Batch]:
        """Every word exactly once, in any order. No word's vector depends on other sentences."""
