"""What every corpus reader yields."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

Label = str | int | None
Features = tuple[tuple[str, str], ...]
"""A word's, as in (("Case", "Nom"), ("Person", "1"))."""

NO_LABEL = ("_", "")

RESERVED_COLUMNS = frozenset(
    {
        *("split", "sentence", "position", "form", "text", "word", "row"),
        *("sentence_id", "document", "document_id"),
        *("space_after", "multiword", "multiword_length", "vocabulary_id"),
    }
)
"""Columns that the store provides itself, so no label may be named so."""


def as_labels(values: Sequence[str]) -> list[Label]:
    if "_" not in values and "" not in values:
        return list(values)
    if values.count("_") == len(values):
        return [None] * len(values)
    return [None if value in NO_LABEL else value for value in values]


class Multiword(NamedTuple):
    """A written token that stands for several words, as "don't" for "do" and "n't"."""

    form: str
    length: int


@dataclass(slots=True)
class Sentence:
    forms: list[str] = field(default_factory=list)
    labels: dict[str, list[Label]] = field(default_factory=dict)
    """A value per word for each column; one that labels no word here may be absent."""
    features: list[Features] = field(default_factory=list)
    """More labels, of which each word has only a few."""
    id: str | None = None
    starts_document: bool = False
    document_id: str | None = None
    no_space_after: set[int] = field(default_factory=set)
    multiwords: dict[int, Multiword] = field(default_factory=dict)
    """By the position of their first word."""
    number: int = field(default=-1, compare=False)
    """Its place in a stored corpus."""
    line: int = field(default=0, compare=False)
    """Where it begins in its file."""
    characters: int = field(default=0, compare=False)
    """Roughly, of its file."""
    text: str | None = None
    """Exactly as written, where the words were cut from it."""
    split: str | None = None
    """Where the file itself says so."""
    has_own_labels: bool = False
    """They belong to the whole sentence, and each word repeats them."""

    def all_labels(self) -> dict[str, list[Label]]:
        words = list(map(dict, self.features))
        names = {name for word in words for name in word}
        return self.labels | {name: [word.get(name) for word in words] for name in names}

    def written(self) -> tuple[str, list[tuple[int, int]]]:
        """The natural text, and where in it each word's token starts and stops."""
        text, spans = "", list[tuple[int, int]]()
        while (position := len(spans)) < len(self.forms):
            form, length = self.multiwords.get(position, (self.forms[position], 1))
            if position and position - 1 not in self.no_space_after:
                text += " "
            spans += [(len(text), len(text) + len(form))] * length
            text += form
        return text, spans

    def read_comment(self, line: str) -> None:
        key, _, value = map(str.strip, line.lstrip("#").partition("="))
        if key == "sent_id":
            self.id = value or None
        elif key in ("newdoc", "newdoc id", "newdoc_id"):
            self.starts_document, self.document_id = True, value or None
