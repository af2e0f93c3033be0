"""What every reader yields: sentences, whose labels are text until `columns` types them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from featstore.spec import plain_scalar

Label = str | int | None
Feats = tuple[tuple[str, str], ...]
"""A word's morphological features, as in (("Case", "Nom"), ("Person", "1"))."""

BLANKS = " \t\r\n\f\v"
"""str.strip() would also take a no-break space, which may be a word."""
NO_LABEL = ("_", "")
NO_CLASS = "\0"
"""Stands for a list or a long text, whose column is then left out."""

_LONGEST_CLASS = 1_000


class BadLineError(ValueError):
    """What a parser raises. Whoever opened the file adds its path."""

    def __init__(self, number: int, problem: str) -> None:
        super().__init__(problem)
        self.number = number


class Multiword(NamedTuple):
    """A written token that stands for several words, as "don't" for "do" and "n't"."""

    form: str
    length: int


@dataclass(slots=True)
class Sentence:
    forms: list[str] = field(default_factory=list)
    labels: dict[str, list[Label]] = field(default_factory=dict)
    """A value per word for each column; one that labels no word here may be absent."""
    features: list[Feats] = field(default_factory=list)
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
    text_columns: Sequence[str] = ()
    """Those of its table from which the words were cut."""
    cells: dict[str, Any] | None = None
    """Exactly as written, those that a pair, a template or a span needs."""
    messages: list[dict[str, Any]] | None = None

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

    def as_given(self) -> tuple[str, list[tuple[int, int]]]:
        """As `written`, but with the exact text where there is one.

        The words of a multiword token share it out if they spell it, as "do" and "n't" do.
        """
        text, spans = self.written() if self.text is None else (self.text, [])
        for form in self.forms[len(spans) :]:
            start = text.index(form, spans[-1][1] if spans else 0)
            spans.append((start, start + len(form)))
        for first, (whole, length) in self.multiwords.items():
            if "".join(forms := self.forms[first : first + length]) == whole:
                edges = accumulate(map(len, forms), initial=spans[first][0])
                spans[first : first + length] = pairwise(edges)
        return text, spans

    def read_comment(self, line: str) -> None:
        key, _, value = map(str.strip, line.lstrip("#").partition("="))
        if key == "sent_id":
            self.id = value or None
        elif key in ("newdoc", "newdoc id", "newdoc_id"):
            self.starts_document, self.document_id = True, value or None


def as_labels(values: Sequence[str]) -> list[Label]:
    if "_" not in values and "" not in values:
        return list(values)
    if values.count("_") == len(values):
        return [None] * len(values)
    return [None if value in NO_LABEL else value for value in values]


def is_unicode(text: str) -> bool:
    """Half of a surrogate pair cannot be stored."""
    return text.isascii() or text.encode(errors="replace").decode() == text


def label_of(value: Any) -> str | None:
    """Raises ValueError, to which the caller adds the place."""
    if type(value) is not str:
        value = plain_scalar(value)
        if isinstance(value, list | dict):
            raise ValueError(f"{value!r:.80} is no label. Leave its column out with --columns.")
        if value is None or value != value:
            return None
        # pandas turns whole numbers into floats wherever some are missing.
        value = str(
            int(value) if type(value) is float and value % 1 == 0 and abs(value) < 1e15 else value
        )
    if not (value.isascii() or is_unicode(value)):
        raise ValueError(f"the label {value!r:.80} is not Unicode text.")
    return None if (label := value.strip(BLANKS)) in NO_LABEL else label


def text_label_of(value: Any) -> str | None:
    """Of a whole text."""
    label = NO_CLASS if isinstance(value, (list, dict, bytes)) else label_of(value)
    return NO_CLASS if label and len(label) > _LONGEST_CLASS else label
