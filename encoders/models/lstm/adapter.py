"""A saved LSTM behind the `Model` protocol."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from encoders.models.lstm.folder import WEIGHTS, read_model, read_scores, read_weights
from encoders.models.protocol import Activations, Capture, Model, ModelOptions
from featstore.compute.devices import resolve_device
from featstore.corpus.sentences import Sentence
from featstore.errors import SettingError
from featstore.fingerprints import bytes_fingerprint, file_fingerprint, fingerprint
from featstore.storage.row_table import Corpus
from featstore.storage.writing.requests import ModelInfo

log = logging.getLogger(__name__)

ALGORITHM = "lstm-1"
"""Change it when the same weights and words would give other values."""


class LstmModel(Model):
    """From a zero state, each direction reads a boundary and then a sentence or a document."""

    def __init__(self, folder: Path, options: ModelOptions) -> None:
        self._folder, self._model, self._options = folder, read_model(folder), options
        options.refuse_all_but(
            "a word-level LSTM", "pooling", "context", "precision", "untrained", "seed"
        )
        self._by_document = options.context == "document"
        if self._by_document:
            self._check_document_context()
        if self._by_document or self._model.shape.directions == "joint":
            # torch's own LSTM would round the cell too, and a slow one would then stall.
            options.refuse("--context document or a bidirectional encoder", "precision")
        self._weights = "untrained" if options.untrained else file_fingerprint(folder / WEIGHTS)
        self.number_words = self._model.vocabularies.source.number
        self.scores = [] if options.untrained else read_scores(folder, self._weights)

    def fingerprint(self, corpus: Corpus) -> dict[str, object]:
        vocabulary = self._model.vocabularies.source
        made_from: dict[str, object] = {
            "encoder": ALGORITHM,
            "config": self._model.shape.record(),
            "vocabulary": fingerprint(vocabulary.words),
            "weights": self._weights,
        }
        made_from |= self._options.changed_among("precision")
        if self._options.untrained:
            made_from["seed"] = self._options.seed
        if vocabulary.rules.escaped or vocabulary.rules.usual_forms:
            made_from["rules"] = fingerprint(asdict(vocabulary.rules))
        if self._by_document:
            order, opens = corpus.documents()
            made_from["context"] = self._options.context
            made_from["documents"] = bytes_fingerprint(
                order.astype("<i8").tobytes() + opens.tobytes()
            )
            if opens.sum() <= len(corpus.record.files):
                log.warning("%s marks no documents, so each file is one.", corpus.record.name)
        return made_from

    def info(self, corpus: Corpus) -> ModelInfo:
        shape, untrained = self._model.shape, {"untrained": True, "seed": self._options.seed}
        training = untrained if self._options.untrained else self._model.training
        description = {"shape": shape.record(), "training": training}
        if precision := self._options.changed_among("precision"):
            description["encoder"] = precision
        return ModelInfo(shape.layer_widths, description, {})

    def load(self, corpus: Corpus) -> None:
        import torch

        from encoders.models.lstm.network import load_stacks, untrained_stacks
        from encoders.models.lstm.runners import by_document, by_sentence
        from featstore.compute.products import warn_without_bf16

        options, shape, vocabulary = (
            self._options,
            self._model.shape,
            self._model.vocabularies.source,
        )
        device = resolve_device(options.device, torch.cuda.device_count())
        if options.untrained:
            stacks = untrained_stacks(shape, options.seed)
        else:
            stacks = load_stacks(shape, read_weights(self._folder, self._weights, "build"))
        if device != "cpu":
            options.refuse("an LSTM on a GPU", "precision")
        if options.is_bf16:
            warn_without_bf16(torch.device(device))
        stacks = [stack.to(device) for stack in stacks]
        if self._by_document:
            self._run = by_document(stacks, vocabulary, corpus)
        else:
            self._run = by_sentence(stacks, vocabulary, bf16=options.is_bf16)

    def run(self, batch: Sequence[Sentence], capture: Capture) -> Iterator[Activations]:
        return self._run(batch, capture)

    def _check_document_context(self) -> None:
        objective = self._model.objective
        if objective.embeddings_only:
            self._options.refuse("skipgram, which has no state", "context")
        if self._model.shape.directions == "joint":
            raise SettingError(
                "--context document needs a forward model or a bilm: the directions of a "
                "--bidirectional encoder read each other, a sentence at a time. Leave it out."
            )
        if objective.decodes and not self._options.untrained:
            log.warning("A %s encoder was never trained across sentences.", objective.name)
