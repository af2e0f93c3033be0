"""Learns a vocabulary and its rules from tokenised sentences, in bounded memory."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from encoders.lstm.vocabulary import (
    ESCAPES,
    SPECIAL,
    Rules,
    Vocabulary,
    commonest_words,
    with_beginnings,
)

MOST_WORDS_COUNTED = 500_000
"""Or ten times the vocabulary. Beyond it the rarer half is forgotten, and counted anew."""

Sentences = Callable[[], Iterator[list[str]]]


def learn_vocabulary(
    sentences: Sentences, size: int, moses_language: str | None, truecase: bool
) -> Vocabulary:
    limit = max(MOST_WORDS_COUNTED, 10 * size)
    usual, capitalized = _learn_casing(sentences(), limit) if truecase else ({}, False)

    def recased(words: list[str]) -> list[str]:
        return [usual.get(w.lower(), w) if begins else w for w, begins in with_beginnings(words)]

    counts = _count(map(recased, sentences()) if usual else sentences(), limit)
    words = commonest_words(counts, size)
    forms = (
        [word for word in words[len(SPECIAL) :] if usual.get(word.lower()) == word]
        if truecase
        else None
    )
    escaped = moses_language is not None or _came_escaped(counts)
    return Vocabulary(words, Rules(moses_language, escaped, forms, capitalized))


def all_words(sentences: Sentences) -> list[str]:
    counts = Counter(word for words in sentences() for word in words)
    return commonest_words(counts, len(counts) + len(SPECIAL))


def _count(sentences: Iterable[Iterable[str]], limit: int) -> Counter[str]:
    counts: Counter[str] = Counter()
    for words in sentences:
        counts.update(words)
        if len(counts) > limit:
            counts = Counter(dict(counts.most_common(limit // 2)))
    return counts


def _learn_casing(sentences: Iterable[list[str]], limit: int) -> tuple[dict[str, str], bool]:
    """Each word's usual form by its lower case, and whether sentences begin with a capital."""
    from sacremoses import MosesTruecaser

    # MosesTruecaser.train would hold the whole text in memory.
    moses, capitals = MosesTruecaser(), 0

    def evidence(words: list[str]) -> list[str]:
        nonlocal capitals
        capitals += words[0][0].isupper() - words[0][0].islower()
        return [form for _, form, _ in moses.learn_truecase_weights(words)]

    ranked = _count(map(evidence, sentences), limit).most_common()
    return {form.lower(): form for form, _ in reversed(ranked)}, capitals > 0


def _came_escaped(counts: Counter[str]) -> bool:
    """Text that its owner tokenised with Moses has &apos; and no apostrophe."""
    written = "".join(counts)
    plain = set(ESCAPES.values()) - {"&", "<", ">"}  # Those are in escapes and in <unk>.
    return any(escape in written for escape in ESCAPES) and not any(c in written for c in plain)
