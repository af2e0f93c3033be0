"""The words that a model knows, and the casing and escaping by which a word finds its id."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featstore.corpus.lines import split_words
from featstore.rows import Indices
from featstore.storage.writing.requests import UNKNOWN_ID

UNKNOWN = "<unk>"
BOUNDARY = "</s>"
BOUNDARY_ID = 1
SPECIAL = [UNKNOWN, BOUNDARY]

ESCAPES = {
    **{"&amp;": "&", "&#124;": "|", "&lt;": "<", "&gt;": ">"},
    **{"&apos;": "'", "&quot;": '"', "&#91;": "[", "&#93;": "]"},
}
"""As the Moses tokeniser writes these characters."""

_ESCAPE = re.compile("|".join(ESCAPES))
_SENTENCE_ENDS = frozenset(".:?!")
_OPENERS = frozenset(["(", "[", '"', "'", "&apos;", "&quot;", "&#91;", "&#93;"])


@dataclass(frozen=True)
class Rules:
    """How the training text was prepared."""

    moses_language: str | None = None
    """None for text that came tokenised."""
    escaped: bool = False
    usual_forms: Sequence[str] | None = None
    """The truecaser: each word in the case that it mostly has inside a sentence."""
    capitalized: bool = False
    """Sentences began with a capital before truecasing, so translations should too."""


class Vocabulary:
    """`<unk>` in a text is the unknown word, but `</s>` in a text is just a word."""

    def __init__(self, words: list[str], rules: Rules) -> None:
        self.words, self.rules = words, rules
        self._ids = {word: n for n, word in enumerate(words) if n >= len(SPECIAL)}
        usual = list(rules.usual_forms or [])
        if rules.escaped:
            self._ids = {unescape(word): n for word, n in self._ids.items()} | self._ids
            usual = [*map(unescape, usual), *usual]
        self._usual_ids = {form.lower(): self._ids[form] for form in usual}

    def __len__(self) -> int:
        return len(self.words)

    def number(self, sentence: Sequence[str]) -> list[int]:
        """An id per word. A truecaser recases words that begin a sentence or are unknown."""
        if self.rules.moses_language:
            sentence = [composed(word) for word in sentence]
        ids = [self._ids.get(word, UNKNOWN_ID) for word in sentence]
        if self._usual_ids:
            for n, (word, begins) in enumerate(with_beginnings(sentence)):
                if begins or ids[n] == UNKNOWN_ID:
                    ids[n] = self._usual_ids.get(word.lower(), ids[n])
        return ids


class Padded(NamedTuple):
    ids: Indices
    """(time, sequences), with padding at the end."""
    lengths: Indices

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]]) -> "Padded":
        lengths = np.array(list(map(len, sequences)))
        return cls.cut_from(np.concatenate(sequences), np.cumsum(lengths) - lengths, lengths)

    @classmethod
    def cut_from(cls, ids: NDArray[np.integer], starts: Indices, lengths: Indices) -> "Padded":
        times = np.arange(lengths.max())[:, None]
        chosen = ids[np.minimum(starts + times, len(ids) - 1)]
        return cls(np.where(times < lengths, chosen, BOUNDARY_ID).astype(np.int64), lengths)


@cache
def splitter(moses_language: str | None) -> Callable[[str], list[str]]:
    """From a text to words such as the model was trained on."""
    if moses_language is None:
        return split_words
    from sacremoses import MosesTokenizer

    moses = MosesTokenizer(moses_language)
    return lambda text: moses.tokenize(composed(text), escape=False)


def with_beginnings(words: Sequence[str]) -> Iterator[tuple[str, bool]]:
    """Each word, and whether Moses would say that it begins a sentence."""
    begins = True
    for word in words:
        yield word, begins
        begins = word in _SENTENCE_ENDS or (begins and word in _OPENERS)


def composed(text: str) -> str:
    """Moses would cut a word at an accent that is a character of its own."""
    return unicodedata.normalize("NFC", text)


def unescape(word: str) -> str:
    return _ESCAPE.sub(lambda match: ESCAPES[match[0]], word)
