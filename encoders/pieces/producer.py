"""A model that reads pieces, as a build sees it."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

from encoders.config import ModelConfig
from encoders.pieces.alignment import Pieces, align_text, align_words
from encoders.pieces.audit import MEANINGS, audit_sentence
from encoders.pieces.splitter import Splitter
from encoders.producer import Batch
from featstore import progress
from featstore.corpus.sentences import Sentence
from featstore.fingerprints import ListFingerprint, fingerprint
from featstore.storage.records import Record
from featstore.storage.row_table import Corpus
from featstore.storage.writing.requests import ModelInfo

if TYPE_CHECKING:
    from encoders.pieces.network import Network
    from encoders.pieces.runner import PieceRunner

log = logging.getLogger(__name__)

ALGORITHM = "pieces-1"
"""Change it when the same model, words and settings would give other values."""


class PieceModel(Protocol):
    @property
    def identity(self) -> Mapping[str, object]:
        """The model's share of the fingerprint."""

    @property
    def description(self) -> Record: ...

    @property
    def in_memory(self) -> bool:
        """Then no files vouch for the tokenizer or the code, and their outputs are hashed."""

    def open(self) -> tuple[Network, Splitter]: ...

    def check_unchanged(self) -> None: ...


class PieceProducer:
    number_words = None
    scores = ()

    def __init__(self, model: PieceModel, config: ModelConfig) -> None:
        self._model, self._config = model, config
        self._runner: PieceRunner | None = None

    def fingerprint(self, corpus: Corpus) -> dict[str, object]:
        config = self._config
        made_from = dict(self._model.identity)
        made_from |= {"encoder": ALGORITHM, "pooling": config.pooling, "input": config.input}
        made_from |= config.changed("window", "precision", "bos", "language")
        if config.input == "text":
            made_from["spacing"] = _spacing_fingerprint(corpus)
        if self._model.in_memory:
            runner = self._loaded(corpus)
            made_from["window"] = runner.window
            made_from["tokenizer"] = self._pieces_fingerprint(corpus)
            made_from["outputs"] = fingerprint(runner.behaviour.signature)
        return made_from

    def facts(self, corpus: Corpus) -> ModelInfo:
        runner, config = self._loaded(corpus), self._config
        audit, first_seen = Counter[str](), dict[str, int]()
        for number, (sentence, pieces) in enumerate(self._scan(corpus)):
            counts = audit_sentence(sentence, pieces, runner.room, self._splitter.unknown)
            audit += counts
            first_seen = dict.fromkeys(counts, number) | first_seen
        keys = [key for key in MEANINGS if key != "words_sharing_pieces" or config.input == "text"]
        description = {
            "encoder": self._model.description | config.changed("precision"),
            "alignment": {
                "input": config.input,
                "pooling": config.pooling,
                "window": runner.window,
                **config.changed("bos", "language"),
            },
            "first_sentence": {key: first_seen[key] for key in keys if key in first_seen},
        }
        return ModelInfo(runner.behaviour.widths, description, {key: audit[key] for key in keys})

    def load(self, corpus: Corpus) -> None:
        self._loaded(corpus)

    def encode(self, sentences: Sequence[Sentence], layers: Sequence[int]) -> Iterator[Batch]:
        assert self._runner is not None
        yield from self._runner.run(self._align(sentences), layers)
        self._model.check_unchanged()

    def _loaded(self, corpus: Corpus) -> PieceRunner:
        if self._runner is None:
            network, self._splitter = self._model.open()
            from encoders.pieces.network import TRIAL_PIECES
            from encoders.pieces.runner import PieceRunner

            first = self._align(corpus.sentences(range(min(corpus.record.sentences, TRIAL_PIECES))))
            sample = [piece for pieces in first for piece in pieces.ids]
            own_code = self._model.in_memory or self._config.trust_remote_code
            self._runner = PieceRunner(
                network, self._splitter, sample, self._config, distrust=own_code
            )
        return self._runner

    def _align(self, sentences: Sequence[Sentence]) -> list[Pieces]:
        align = align_text if self._config.input == "text" else align_words
        return align(sentences, self._splitter)

    def _scan(self, corpus: Corpus) -> Iterator[tuple[Sentence, Pieces]]:
        with progress.track("Splitting words", corpus.record.words, "words") as bar:
            for sentences in corpus.scan():
                yield from zip(sentences, self._align(sentences), strict=True)
                bar.advance(sum(len(sentence.forms) for sentence in sentences))

    def _pieces_fingerprint(self, corpus: Corpus) -> str:
        content = ListFingerprint()
        content.extend([list(self._splitter.before), list(self._splitter.after)])
        for _, pieces in self._scan(corpus):
            content.extend([pieces.ids, pieces.starts, pieces.stops])
        return content.result()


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
