"""A saved LSTM as an encoder."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from encoders.config import ModelConfig
from encoders.evaluation.scores import read_scores
from encoders.lstm.folder import WEIGHTS, read_model, read_weights
from encoders.producer import Batch
from featstore.corpus.sentences import Sentence
from featstore.errors import SettingError
from featstore.fingerprints import bytes_fingerprint, file_fingerprint, fingerprint
from featstore.storage.row_table import Corpus
from featstore.storage.writing.requests import ModelInfo

if TYPE_CHECKING:
    from encoders.lstm.runners import Run

log = logging.getLogger(__name__)

ALGORITHM = "lstm-1"
"""Change it when the same weights and words would give other values."""


class LstmProducer:
    """From a zero state, each direction reads a boundary and then a sentence or a document."""

    _run: "Run"

    def __init__(self, folder: Path, config: ModelConfig) -> None:
        self._folder, self._model, self._config = folder, read_model(folder), config
        config.refuse(
            ("input", "window", "tokenizer", "revision", "bos", "language"), "a word-level LSTM"
        )
        self._by_document = config.context == "document"
        if self._by_document:
            self._check_document_context()
        if self._by_document or self._model.shape.directions == "joint":
            # torch's own LSTM would round the cell too, and a slow one would then stall.
            config.refuse(("precision",), "--context document or a bidirectional encoder")
        self._weights = "untrained" if config.untrained else file_fingerprint(folder / WEIGHTS)
        self.number_words = self._model.vocabularies.source.number
        self.scores = [] if config.untrained else read_scores(folder, self._weights)

    def fingerprint(self, corpus: Corpus) -> dict[str, object]:
        vocabulary = self._model.vocabularies.source
        parts: dict[str, object] = {
            "encoder": ALGORITHM,
            "config": self._model.shape.record(),
            "vocabulary": fingerprint(vocabulary.words),
            "weights": self._weights,
        }
        parts |= self._config.changed("precision")
        if self._config.untrained:
            parts["seed"] = self._config.seed
        if vocabulary.rules.escaped or vocabulary.rules.usual_forms:
            parts["rules"] = fingerprint(asdict(vocabulary.rules))
        if self._by_document:
            order, opens = corpus.documents()
            parts["context"] = self._config.context
            parts["documents"] = bytes_fingerprint(order.astype("<i8").tobytes() + opens.tobytes())
            if opens.sum() <= len(corpus.record.files):
                log.warning("%s marks no documents, so each file is one.", corpus.record.name)
        return parts

    def facts(self, corpus: Corpus) -> ModelInfo:
        shape, untrained = self._model.shape, {"untrained": True, "seed": self._config.seed}
        training = untrained if self._config.untrained else self._model.training
        description = {"shape": shape.record(), "training": training}
        if precision := self._config.changed("precision"):
            description["encoder"] = precision
        return ModelInfo(shape.layer_widths, description, {})

    def load(self, corpus: Corpus) -> None:
        import torch

        from encoders.arithmetic import note_precision
        from encoders.lstm.network import load_stacks, untrained_stacks
        from encoders.lstm.runners import by_document, by_sentence
        from featstore.devices import resolve_device

        device = resolve_device(self._config.device, torch.cuda.device_count())
        shape, vocabulary = self._model.shape, self._model.vocabularies.source
        if self._config.untrained:
            stacks = untrained_stacks(shape, self._config.seed)
        else:
            stacks = load_stacks(shape, read_weights(self._folder, self._weights, "build"))
        if device != "cpu":
            self._config.refuse(("precision",), "an LSTM on a GPU")
        note_precision(self._config, torch.device(device))
        stacks = [stack.to(device) for stack in stacks]
        if self._by_document:
            self._run = by_document(stacks, vocabulary, corpus)
        else:
            self._run = by_sentence(stacks, vocabulary, bf16=self._config.is_bf16)

    def encode(self, sentences: Sequence[Sentence], layers: Sequence[int]) -> Iterator[Batch]:
        return self._run(sentences, layers)

    def _check_document_context(self) -> None:
        objective = self._model.objective
        if objective.embeddings_only:
            self._config.refuse(("context",), "skipgram, which has no state")
        if self._model.shape.directions == "joint":
            raise SettingError(
                "--context document needs a forward model or a bilm: the directions of a "
                "--bidirectional encoder read each other, a sentence at a time. Leave it out."
            )
        if objective.decodes and not self._config.untrained:
            log.warning("A %s encoder was never trained across sentences.", objective.name)
