"""A model that reads tokens: a tokenizer and a network, behind the `Model` protocol."""

from __future__ import annotations

import logging
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from encoders.models.protocol import Activations, Capture, Model, ModelOptions
from encoders.tokens.alignment import (
    AUDIT_KEYS,
    Alignment,
    Tokenizer,
    align_text,
    align_words,
    audit_sentence,
)
from featstore import progress
from featstore.corpus.sentences import Sentence
from featstore.fingerprints import ListFingerprint
from featstore.storage.row_table import Corpus
from featstore.storage.writing.requests import ModelInfo

if TYPE_CHECKING:
    from encoders.models.network import Network, TokenRunner

log = logging.getLogger(__name__)

ALGORITHM = "pieces-1"
"""Change it when the same model, words and settings would give other values."""


class TokenModel(Model):
    """A subclass says which model it is, and opens it. torch is imported only then."""

    identity: dict[str, object]
    """The model's share of the fingerprint."""
    description: dict[str, object]
    """For `featstore info`."""
    _runner: TokenRunner

    def __init__(self, options: ModelOptions, *, distrust: bool) -> None:
        """`distrust` is for code that is not transformers'."""
        self._options, self._distrust = options, distrust

    @abstractmethod
    def _open(self) -> tuple[Network, Tokenizer]: ...

    def fingerprint(self, corpus: Corpus) -> dict[str, object]:
        made_from = self.identity | {"encoder": ALGORITHM} | self._options.key()
        if self._options.input == "text":
            made_from["spacing"] = _spacing_fingerprint(corpus)
        return made_from

    def info(self, corpus: Corpus) -> ModelInfo:
        self.load(corpus)
        runner, options = self._runner, self._options
        audit, first_seen = Counter[str](), dict[str, int]()
        for number, (sentence, aligned) in enumerate(self._scan(corpus)):
            counts = audit_sentence(sentence, aligned, runner.room, self._tokenizer.unknown)
            audit += counts
            first_seen = dict.fromkeys(counts, number) | first_seen
        keys = [k for k in AUDIT_KEYS if k != "words_sharing_pieces" or options.input == "text"]
        description = {
            "encoder": self.description | options.changed_among("precision"),
            "alignment": {
                "input": options.input,
                "pooling": options.pooling,
                "window": runner.window,
                **options.changed_among("bos", "language"),
            },
            "first_sentence": {key: first_seen[key] for key in keys if key in first_seen},
        }
        return ModelInfo(runner.behaviour.widths, description, {key: audit[key] for key in keys})

    def load(self, corpus: Corpus) -> None:
        if not hasattr(self, "_runner"):
            network, self._tokenizer = self._open()
            from encoders.models.network import TRIAL_TOKENS, TokenRunner

            first = self._align(corpus.sentences(range(min(corpus.record.sentences, TRIAL_TOKENS))))
            sample = [token for aligned in first for token in aligned.ids]
            self._runner = TokenRunner(
                network, self._tokenizer, sample, self._options, distrust=self._distrust
            )

    def run(self, batch: Sequence[Sentence], capture: Capture) -> Iterator[Activations]:
        yield from self._runner.run(self._align(batch), capture)

    def _align(self, sentences: Sequence[Sentence]) -> list[Alignment]:
        align = align_text if self._options.input == "text" else align_words
        return align(sentences, self._tokenizer)

    def _scan(self, corpus: Corpus) -> Iterator[tuple[Sentence, Alignment]]:
        with progress.track("Splitting words", corpus.record.words, "words") as bar:
            for sentences in corpus.scan():
                yield from zip(sentences, self._align(sentences), strict=True)
                bar.advance(sum(len(sentence.forms) for sentence in sentences))


def _spacing_fingerprint(corpus: Corpus) -> str:
    """The words' own fingerprint leaves out how they were written."""
    content, natural = ListFingerprint(), False
    for sentences in corpus.scan():
        content.extend([sentence.written() for sentence in sentences])
        natural = natural or any(each.no_space_after or each.multiwords for each in sentences)
    if not natural:
        log.warning(
            "%s has no SpaceAfter=No or multiword token, so its text is its words with spaces "
            "between them.",
            corpus.record.name,
        )
    return content.result()
