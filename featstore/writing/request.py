"""What a build, an import or a copy asks the store to hold."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from featstore.corpora.corpus import Corpus
from featstore.errors import NotFoundError, SettingError, require_choice
from featstore.layers import format_layers
from featstore.meta import MetaValue
from featstore.reading.entry import OpenEntry
from featstore.storage.records import Record
from featstore.writing.choices import DTYPES, FORMATS

ENTRY_VERSION = 1
"""Raise it when the same model, words and settings would be stored as other values."""

NumberWords = Callable[[Sequence[str]], list[int]]


class ModelInfo(NamedTuple):
    """What the entry's plan keeps, since finding it out may take a loaded model."""

    widths: list[int]
    description: Record
    """Sections of facts for `featstore info`."""
    audit: dict[str, int]


@dataclass(frozen=True)
class WriteOptions:
    """Under which names an entry is stored, and how."""

    model_name: str
    corpus_name: str
    format: str | None
    """None keeps the format that the entry has."""
    dtype: str
    meta: Mapping[str, MetaValue]
    overwrite: bool

    def __post_init__(self) -> None:
        if self.format is not None:
            require_choice("format", self.format, FORMATS)
        require_choice("dtype", self.dtype, DTYPES)
        for kind, name in (("model", self.model_name), ("corpus", self.corpus_name)):
            if not isinstance(name, str) or not name.strip():
                raise SettingError(f"{name!r} will not do as a name. Give one with --{kind}-name.")


@dataclass(frozen=True)
class EntryRequest:
    storing: WriteOptions
    corpus: Corpus
    model_fingerprint: Mapping[str, object]
    layers: Sequence[int] | None = None
    number_words: NumberWords | None = None
    """A word-level model's vocabulary ids for a sentence, with 0 for the words it lacks."""
    scores: Sequence[Record] = ()
    original: OpenEntry | None = None
    """For a copy."""

    @property
    def fingerprint(self) -> Record:
        return {
            **self.model_fingerprint,
            "entry_version": self.model_fingerprint.get("entry_version", ENTRY_VERSION),
            "words": self.corpus.record.words_id,
            "dtype": self.storing.dtype,
        }

    def layers_among(self, widths: Sequence[int]) -> list[int]:
        existing = [layer for layer, width in enumerate(widths) if width]
        if absent := set(self.layers or []) - set(existing):
            raise NotFoundError(
                f"{self.storing.model_name} has no layer {format_layers(absent)}. "
                f"Choose --layers from {format_layers(existing)}."
            )
        return list(self.layers or existing)
