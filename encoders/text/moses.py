"""Moses tokenisation, and the way back to ordinary text. sacremoses is slow to import."""

import re
from collections.abc import Callable
from pathlib import Path

from encoders.lstm.vocabulary import Rules, composed, unescape

DEFAULT_LANGUAGE = "en"

_LANGUAGE_IN_NAME = re.compile(r"\.([a-z]{2})(\.txt)?(\.(gz|bz2|xz))?$", re.IGNORECASE)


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
