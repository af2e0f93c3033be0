"""A folder from `featstore train` as a model. torch is not imported until it must run."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from encoders.models.lstm.folder import WEIGHTS, read_model, read_scores, read_weights
from encoders.models.lstm.vocabulary import Vocabulary, splitter
from encoders.models.protocol import (
    Activations,
    Capture,
    Model,
    ModelOptions,
    Site,
    Surprisals,
    TextReader,
    are_sentences,
)
from encoders.tokens.texts import Cut, Tokens, target_tokens, words_as_tokens
from featstore.compute.devices import resolve_device
from featstore.corpus.texts import Text
from featstore.errors import InputError, SettingError
from featstore.fingerprints import bytes_fingerprint, file_fingerprint, fingerprint
from featstore.storage.options import DECODER, LSTM_SITES
from featstore.storage.row_table import Corpus
from featstore.storage.writing.requests import UNKNOWN_ID, ModelInfo

if TYPE_CHECKING:
    from encoders.models.protocol import Batch, Edit
    from featstore.storage.entry_rows import TokenizedText


log = logging.getLogger(__name__)

ALGORITHM = "lstm-1"
"""Change it when the same LSTM and words would give other values."""

Split = Callable[[str], list[str]]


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
        if options.looks_inside:
            options.refuse("an LSTM's --site", "precision", *["untrained"] * options.decodes)
        self._check_use()
        self._weights = "untrained" if options.untrained else file_fingerprint(folder / WEIGHTS)
        self._vocabulary = self._model.vocabularies.source
        self.number_words = self._vocabulary.number
        self.scores = [] if options.untrained else read_scores(folder, self._weights)

    def fingerprint(self, corpus: Corpus) -> dict[str, object]:
        rules = self._vocabulary.rules
        made_from: dict[str, object] = {
            "encoder": ALGORITHM,
            "config": self._model.shape.record(),
            "vocabulary": fingerprint(self._vocabulary.words),
            "weights": self._weights,
        }
        made_from |= self._options.changed_among("precision")
        if self._options.untrained:
            made_from["seed"] = self._options.seed
        if rules.escaped or rules.usual_forms:
            made_from["rules"] = fingerprint(asdict(rules))
        if self._by_document:
            order, opens = corpus.documents()
            made_from["context"] = self._options.context
            documents = order.astype("<i8").tobytes() + opens.tobytes()
            made_from["documents"] = bytes_fingerprint(documents)
            if opens.sum() <= len(corpus.record.files):
                log.warning("%s marks no documents, so each file is one.", corpus.record.name)
        return made_from

    def info(self, corpus: Corpus) -> ModelInfo:
        shape, untrained = self._model.shape, {"untrained": True, "seed": self._options.seed}
        training = untrained if self._options.untrained else self._model.training
        description = {"shape": shape.record(), "training": training}
        if precision := self._options.changed_among("precision"):
            description["encoder"] = precision
        if self._options.decodes:
            shape = self._model.output.decoder(shape, len(self._model.vocabularies.predicted))
        return ModelInfo(shape.layer_widths, description, {})

    def sites(self, corpus: Corpus) -> dict[str, Site]:
        shape, objective = self._model.shape, self._model.objective
        sites = dict.fromkeys(LSTM_SITES * bool(shape.depth), Site([0, *shape.layer_widths[1:]]))
        # A tagger's decoder reads tags, and no text.
        return sites | ({DECODER: Site([])} if objective.decodes and not objective.tags else {})

    def text_reader(self, corpus: Corpus) -> TextReader:
        vocabulary, shape = self._vocabulary, self._model.shape
        split = splitter(vocabulary.rules.moses_language)
        if self._options.decodes:
            target = self._model.vocabularies.predicted
            tokenize = partial(_as_target, vocabulary, split, target)
            return TextReader(tokenize, *self.info(corpus)[:2], causal=True, reads_words=True)
        return TextReader(
            partial(_as_words, vocabulary, split),
            *self.info(corpus)[:2],
            causal=shape.directions == "forward" and shape.depth > 0,
            reads_words=True,
        )

    def load(self, corpus: Corpus) -> None:
        import torch
        from safetensors.torch import load

        from encoders.models.lstm.network import load_network, load_stacks, untrained_stacks
        from encoders.models.lstm.runners import by_document, by_sentence
        from featstore.compute.products import warn_without_bf16

        options, shape = self._options, self._model.shape
        device = resolve_device(options.device, torch.cuda.device_count())
        if options.decodes or options.predicts:
            tensors = load(read_weights(self._folder, self._weights, "build"))
            self._with_head: Any = load_network(self._model, tensors).to(device)
            return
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
            self._run = by_document(stacks, self._vocabulary, corpus)
        else:
            self._run = by_sentence(stacks, self._vocabulary, options)

    def run(self, batch: Batch, capture: Capture) -> Iterator[Activations]:
        from encoders.models.lstm.sites import DecoderRunner
        from encoders.tokens.pooling import pool_word_rows

        if are_sentences(batch):
            return self._run(batch, capture)
        texts = cast("Sequence[TokenizedText]", batch)
        if self._options.decodes:
            return DecoderRunner(self._with_head).run(texts, capture)
        return pool_word_rows(self._run, texts, capture)

    def score(self, batch: Batch, edits: Sequence[Edit] = ()) -> Surprisals:
        """An unknown word has no value of its own, though it counts in the totals."""
        import numpy as np

        from encoders.models.lstm.surprisal import word_nats
        from encoders.models.scoring import of_texts
        from featstore.storage.entry_rows import TokenizedText

        texts = cast("Sequence[TokenizedText]", batch)
        if are_sentences(batch):
            numbered = (self._vocabulary.number(sentence.forms) for sentence in batch)
            words = ((ids, [[n] for n in range(len(ids))]) for ids in numbered)
            texts = [TokenizedText(ids, None, None, each, 1, by_max=False) for ids, each in words]
        nats = word_nats(self._with_head, [text.token_ids for text in texts], edits)
        known = (
            np.where(np.equal(text.token_ids, UNKNOWN_ID), np.nan, own[:1])
            for text, own in zip(texts, nats, strict=True)
        )
        return of_texts(nats, texts)._replace(rows=of_texts(list(known), texts).rows)

    def _check_use(self) -> None:
        options, objective = self._options, self._model.objective
        if options.predicts and (objective.decodes or objective.embeddings_only):
            raise InputError(f"A {objective.name} model gives a text no probability. Train an lm.")
        if options.predicts:
            options.refuse("an LSTM's surprisal", "context", "precision", "untrained")
        if options.edited and self._model.shape.directions != "forward":
            raise InputError("Only an LSTM that reads forward alone can be edited.")
        if options.edited:
            options.refuse("an edited LSTM", "precision")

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


def _as_words(vocabulary: Vocabulary, split: Split, text: Text, _: Cut | None) -> Tokens:
    tokens = words_as_tokens(text, split)
    tokens.ids = vocabulary.number(tokens.strings)
    tokens.audit["unknown_words"] = tokens.ids.count(UNKNOWN_ID)
    return tokens


def _as_target(
    source: Vocabulary, split: Split, target: Vocabulary, text: Text, _: Cut | None
) -> Tokens:
    own = partial(_as_words, target, splitter(target.rules.moses_language))
    return target_tokens(text, own, lambda given: source.number(split(given)))
