"""Saved models: featstore's own LSTMs, and transformers in a folder or on the Hub.

Their files give their fingerprint, so torch is not imported until one must run.
"""

from __future__ import annotations

import json
import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, cast

from encoders.models.folders import (
    CHAT_TEMPLATE,
    CODE,
    CONFIG,
    holds_transformer,
    is_hub_name,
    locate,
)
from encoders.models.lstm.folder import WEIGHTS, read_model, read_scores, read_weights
from encoders.models.lstm.vocabulary import splitter
from encoders.models.protocol import (
    NOT_OURS,
    Activations,
    Capture,
    Model,
    ModelOptions,
    TextReader,
    are_sentences,
)
from encoders.tokens.texts import Cut, Tokens, words_as_tokens
from featstore.compute.devices import resolve_device
from featstore.corpus.texts import Text
from featstore.errors import SettingError, require_extra
from featstore.fingerprints import bytes_fingerprint, file_fingerprint, fingerprint
from featstore.paths import PathLike, WatchedFiles
from featstore.storage.row_table import Corpus
from featstore.storage.writing.requests import UNKNOWN_ID, ModelInfo

if TYPE_CHECKING:
    from encoders.models.network import TokenModel
    from encoders.models.protocol import Batch
    from featstore.storage.entry_rows import TokenizedText


log = logging.getLogger(__name__)

ALGORITHM = "lstm-1"
"""Change it when the same LSTM and words would give other values."""


def open_saved(name: PathLike, options: ModelOptions) -> Model:
    folder = Path(name).expanduser()
    if not is_hub_name(name) and not holds_transformer(folder):
        return LstmModel(folder, options)
    return SavedTransformer(name, options)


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
        return ModelInfo(shape.layer_widths, description, {})

    def text_reader(self, corpus: Corpus) -> TextReader:
        vocabulary, shape = self._vocabulary, self._model.shape
        split = splitter(vocabulary.rules.moses_language)

        def tokenize(text: Text, _: Cut | None) -> Tokens:
            tokens = words_as_tokens(text, split)
            tokens.ids = vocabulary.number(tokens.strings)
            tokens.audit["unknown_words"] = tokens.ids.count(UNKNOWN_ID)
            return tokens

        causal = shape.directions == "forward" and shape.depth > 0
        return TextReader(tokenize, *self.info(corpus)[:2], causal, reads_words=True)

    def load(self, corpus: Corpus) -> None:
        import torch

        from encoders.models.lstm.network import load_stacks, untrained_stacks
        from encoders.models.lstm.runners import by_document, by_sentence
        from featstore.compute.products import warn_without_bf16

        options, shape = self._options, self._model.shape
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
            self._run = by_document(stacks, self._vocabulary, corpus)
        else:
            self._run = by_sentence(stacks, self._vocabulary, bf16=options.is_bf16)

    def run(self, batch: Batch, capture: Capture) -> Iterator[Activations]:
        from encoders.tokens.pooling import pool_word_rows

        if are_sentences(batch):
            return self._run(batch, capture)
        return pool_word_rows(self._run, cast("Sequence[TokenizedText]", batch), capture)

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


class SavedTransformer(Model):
    def __init__(self, name: PathLike, options: ModelOptions) -> None:
        options.refuse(NOT_OURS, "context")
        if not isinstance(options.tokenizer, str | os.PathLike | None):
            raise SettingError("Give a saved model's tokenizer as a folder or a name on the Hub.")
        self._options, self._files = options, WatchedFiles("build")
        code = CODE if options.trust_remote_code else ()
        folder = locate(name, options.revision)
        self._files.watch(folder.path / CONFIG)
        settings = folder.config()
        tokenizer = locate(options.tokenizer) if options.tokenizer else folder
        self._folders = folder, tokenizer
        self._identity: dict[str, object] = {
            # As text, since a config may hold Infinity, which canonical JSON refuses.
            "config": fingerprint(json.dumps(settings, sort_keys=True)),
            "tokenizer": self._hash(tokenizer.tokenizer_files()),
        }
        if re.search("mamba|rwkv|xlstm", settings["model_type"]):
            # Entries without this may have each layer under the number of the one before.
            self._identity["layer numbers"] = 2
        if sources := folder.files(code) + tokenizer.files(code):
            self._identity["code"] = self._hash(sources)
        self._description: dict[str, object] = {"type": settings["model_type"]}
        if folder.commit:
            self._description |= {"name": folder.label, "commit": folder.commit}
        if options.tokenizer and (commit := tokenizer.commit):
            self._description |= {"tokenizer_name": tokenizer.label, "tokenizer_commit": commit}
        if options.revision:
            self._description["revision"] = options.revision
        if options.untrained:
            require_extra("transformers", "hf", f"Running {folder.label}")
            # A seed gives the same weights only under the same versions.
            versions = {each: version(each).partition("+")[0] for each in ("torch", "transformers")}
            seed = options.seed
            self._identity |= {"weights": "untrained", "seed": seed, "library versions": versions}
            self._description |= {"untrained": True, "seed": seed}
        else:
            self._identity["weights"] = self._hash(folder.weight_files())

    def fingerprint(self, corpus: Corpus) -> dict[str, object]:
        return self._identity | self._options.token_key(corpus)

    def info(self, corpus: Corpus) -> ModelInfo:
        return self._loaded.info(corpus)

    def text_reader(self, corpus: Corpus) -> TextReader:
        return self._loaded.text_reader(corpus)

    def chat_fingerprint(self) -> str:
        return self._hash(self._folders[1].files(CHAT_TEMPLATE))

    def load(self, corpus: Corpus) -> None:
        self._loaded.load(corpus)

    def run(self, batch: Batch, capture: Capture) -> Iterator[Activations]:
        yield from self._loaded.run(batch, capture)
        self._files.check_unchanged()  # Loaded weights may still be mapped from their file.

    @cached_property
    def _loaded(self) -> TokenModel:
        require_extra("transformers", "hf", f"Running {self._folders[0].label}")
        from encoders.models.huggingface import load_saved

        description = self._description | {"transformers": version("transformers")}
        loaded = load_saved(*self._folders, self._options, description)
        self._files.check_unchanged()
        return loaded

    def _hash(self, paths: list[Path]) -> str:
        return fingerprint({path.name: file_fingerprint(self._files.watch(path)) for path in paths})
