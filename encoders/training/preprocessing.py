"""Moses tokenisation, truecasing and vocabularies. sacremoses is slow to import."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from encoders.models.lstm.vocabulary import (
    ESCAPES,
    SPECIAL,
    Rules,
    Vocabulary,
    commonest_words,
    composed,
    unescape,
    with_beginnings,
)
from encoders.training.files import TextFiles

log = logging.getLogger(__name__)

DEFAULT_LANGUAGE = "en"

_LANGUAGE_IN_NAME = re.compile(r"\.([a-z]{2})(\.txt)?(\.(gz|bz2|xz))?$", re.IGNORECASE)

_LINES = 10_000
_TELLING_SHARE = 0.2
_SIGNS = {
    # Two letters, so that "U.S." at the end of a tokenised line does not count.
    "attached": re.compile(r"""[^\W\d_]{2}([,;!?،؟]["'”»)]*( |$)|\.["'”»)]*$)"""),
    "detached": re.compile(r"\w [,.]( |$)"),
    "unspaced": re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]{8}|[\u0e00-\u0e7f]{25}"),
}

MOST_WORDS_COUNTED = 500_000
"""Or ten times the vocabulary. Beyond it the rarer half is forgotten, and counted anew."""


def language_of(path: Path) -> str | None:
    """de for train.de.gz."""
    match = _LANGUAGE_IN_NAME.search(path.name)
    return match[1].lower() if match and match[1].lower() not in ("gz", "xz") else None


def tokenizer(language: str | None) -> Callable[[list[str]], list[str]]:
    """From the words between a line's spaces to its tokens. Without a language, they stay."""
    if language is None:
        return lambda words: words
    from sacremoses import MosesTokenizer

    moses = MosesTokenizer(language)
    # Moses drops control characters, but no sentence may become empty.
    return lambda words: moses.tokenize(composed(" ".join(words))) or words


def detokenizer(rules: Rules) -> Callable[[list[str]], str]:
    """From a model's words to a line, written as its training files were."""
    from sacremoses import MosesDetokenizer, MosesDetruecaser

    moses, recaser = MosesDetokenizer(rules.moses_language or DEFAULT_LANGUAGE), MosesDetruecaser()

    def write(words: list[str]) -> str:
        if rules.capitalized:
            words = recaser.detruecase(" ".join(words))
        if rules.moses_language is None:
            return " ".join(words)
        return str(moses.detokenize([unescape(word) for word in words], unescape=False))

    return write


def looks_of(text: TextFiles) -> list[str | None]:
    """Either "raw" or "tokenised" for each side of plain words, going by its first lines.

    A side without punctuation is neither. Corpus files and tagged text have no such side.
    """
    if text.objective.tags or not text.sources[0].is_plain:
        return []
    whole_lines = replace(text, cuts_lines=False).examples("Reading")
    examples = [example for example in islice(whole_lines, _LINES) if example.complete]
    sides = [[e.source for e in examples], [e.target or [] for e in examples]]
    looks: list[str | None] = []
    for path, side in zip(filter(None, [text.paths[0], text.target]), sides, strict=False):
        lines = [unescape(" ".join(words)) for words in side]
        counts = Counter(name for name, sign in _SIGNS.items() for n in lines if sign.search(n))
        told = {name for name, count in counts.items() if count > _TELLING_SHARE * len(lines)}
        if "unspaced" in told:
            log.warning(
                "%s has no spaces between its words, and Moses adds none, so whole phrases will "
                "count as words. Split it into words or characters first.",
                path.name,
            )
        looks.append("raw" if "attached" in told else "tokenised" if "detached" in told else None)
    return looks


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
    forms = [word for word in words[len(SPECIAL) :] if usual.get(word.lower()) == word]
    escaped = moses_language is not None or _came_escaped(counts)
    return Vocabulary(
        words, Rules(moses_language, escaped, forms if truecase else None, capitalized)
    )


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
