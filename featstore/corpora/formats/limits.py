"""How much of a file is held at once. Each limit is far above what real corpora need."""

from collections.abc import Iterable
from itertools import chain

from featstore.corpora.sentence import Sentence

LINE_CHARACTERS = 4_000_000
SENTENCE_CHARACTERS = 16_000_000
SENTENCE_WORDS = 50_000
VALUE_CHARACTERS = 10_000
TREE_DEPTH = 1_000
COLUMNS = 200
BLANK_LINES = 2_000_000
"""In a row. A spreadsheet may export a million empty ones."""


class BadLineError(ValueError):
    """What a parser raises. Whoever opened the file adds its path."""

    def __init__(self, number: int, problem: str) -> None:
        super().__init__(f"line {number}: {problem}")


def check_size(line: int, words: int, characters: int = 0) -> None:
    """Of a sentence so far, so that an endless one is refused before it is read whole."""
    if words > SENTENCE_WORDS:
        limit = f"{SENTENCE_WORDS:,} words"
    elif characters > SENTENCE_CHARACTERS:
        limit = f"{SENTENCE_CHARACTERS:,} characters"
    else:
        return
    problem = f"this sentence is over the limit of {limit}. Check for missing sentence breaks."
    raise BadLineError(line, problem)


def check_columns(line: int, count: int) -> None:
    if count > COLUMNS:
        problem = f"there are more columns than the limit of {COLUMNS}. Keep those that you need."
        raise BadLineError(line, problem)


def check_values(line: int, values: Iterable[object]) -> None:
    for value in values:
        if isinstance(value, str) and len(value) > VALUE_CHARACTERS:
            raise BadLineError(
                line,
                f"{value[:30]!r}... is over the limit of {VALUE_CHARACTERS:,} characters for a "
                "word, label or id. Split it or leave it out.",
            )


def check_sentence(sentence: Sentence) -> None:
    """Before a store takes it. Training cuts or skips long sentences itself."""
    check_size(sentence.line, len(sentence.forms))
    ids = (sentence.id, sentence.document_id, *sentence.labels)
    values = chain(ids, sentence.forms, *sentence.labels.values())
    check_values(sentence.line, dict.fromkeys(values))  # Most labels repeat.
