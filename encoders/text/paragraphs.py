"""Cuts a line of tokenised text into its sentences."""

from collections.abc import Iterator

_SENTENCE_ENDS = frozenset(".!?。\uff01\uff1f")
_CLOSERS = frozenset([")", "]", "''", "\u201d", "\u2019", "»"])


def split_paragraph(words: list[str]) -> Iterator[list[str]]:
    """Cut after . ! or ? and what closes with it, unless the sentence plainly goes on."""
    if _SENTENCE_ENDS.isdisjoint(words[:-1]):  # Most lines, and much faster.
        yield words
        return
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
