"""Moses tokenisation, truecasing and vocabularies. sacremoses is slow to import."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

from encoders.models.lstm.folder import Vocabularies
from encoders.models.lstm.vocabulary import (
    ESCAPES,
    SPECIAL,
    UNKNOWN,
    Rules,
    Vocabulary,
    composed,
    unescape,
    with_beginnings,
)
from encoders.spec import TrainSpec
from encoders.training.files import TextFiles
from featstore.errors import InputError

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


def moses_languages(text: TextFiles, spec: TrainSpec) -> list[str | None]:
    """For the source and the target; None where a side is not to be tokenised."""
    looks = looks_of(text)
    if not looks and spec.tokenize == "moses":
        raise InputError(f"{text} has its words marked already. Leave out --tokenize moses.")
    languages: list[str | None] = [None, None]
    for side, look in enumerate(looks):
        path, given = text.paths[-side], (spec.source_language, spec.target_language)[side]
        if spec.tokenize == "moses" or (spec.tokenize == "auto" and look == "raw"):
            languages[side] = given or language_of(path) or DEFAULT_LANGUAGE
            log.info("%s is tokenised by Moses, with the rules for %s.", path.name, languages[side])
        elif spec.tokenize == "auto":
            log.info("%s looks tokenised, so it is split at spaces.", path.name)
    return languages


def learn_vocabularies(
    sentences: Callable[[str], Iterator[list[str]]], spec: TrainSpec, languages: list[str | None]
) -> Vocabularies:
    """`sentences` makes a pass over the "source" or the "target"."""
    source = _learn_vocabulary(partial(sentences, "source"), spec, languages[0])
    if spec.kind.tags:
        tags = Counter(chain.from_iterable(sentences("target")))
        return Vocabularies(source, Vocabulary(_ranked(tags), Rules()))
    if spec.kind.parallel:
        target = _learn_vocabulary(partial(sentences, "target"), spec, languages[1])
        return Vocabularies(source, target)
    return Vocabularies(source)


def _learn_vocabulary(
    sentences: Callable[[], Iterator[list[str]]], spec: TrainSpec, language: str | None
) -> Vocabulary:
    truecase = language is not None if spec.truecase is None else spec.truecase
    limit = max(MOST_WORDS_COUNTED, 10 * spec.vocab_size)
    usual, capitalized = _learn_casing(sentences(), limit) if truecase else ({}, False)

    def recased(words: list[str]) -> list[str]:
        return [usual.get(w.lower(), w) if begins else w for w, begins in with_beginnings(words)]

    counts = _count(map(recased, sentences()) if usual else sentences(), limit)
    words = _ranked(counts)[: spec.vocab_size]
    forms = [word for word in words[len(SPECIAL) :] if usual.get(word.lower()) == word]
    escaped = language is not None or _came_escaped(counts)
    return Vocabulary(words, Rules(language, escaped, forms if truecase else None, capitalized))


def _ranked(counts: Counter[str]) -> list[str]:
    return [*SPECIAL, *sorted(counts.keys() - {UNKNOWN}, key=lambda word: (-counts[word], word))]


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
