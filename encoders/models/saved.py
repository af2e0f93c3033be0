"""Saved models: featstore's own LSTMs, and transformers in a folder or on the Hub.

Their files give their fingerprint, so torch is not imported until one must run.
"""

from __future__ import annotations

import json
import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, cast

from encoders.models.folders import (
    CHAT_TEMPLATE,
    CODE,
    CONFIG,
    Folder,
    ModelFolders,
    holds_transformer,
    is_hub_name,
)
from encoders.models.hashes import hash_once, remembered_hash
from encoders.models.lstm.folder import WEIGHTS, read_model, read_scores, read_weights
from encoders.models.lstm.vocabulary import Vocabulary, splitter
from encoders.models.protocol import (
    NOT_OURS,
    Activations,
    Capture,
    Model,
    ModelOptions,
    Site,
    TextReader,
    are_sentences,
)
from encoders.tokens.texts import Cut, Tokens, target_tokens, words_as_tokens
from featstore.compute.devices import resolve_device
from featstore.corpus.texts import Text
from featstore.errors import SettingError, require_extra
from featstore.fingerprints import bytes_fingerprint, file_fingerprint, fingerprint
from featstore.paths import PathLike, WatchedFiles
from featstore.storage.options import DECODER, LSTM_SITES
from featstore.storage.row_table import Corpus
from featstore.storage.writing.requests import UNKNOWN_ID, ModelInfo

if TYPE_CHECKING:
    from encoders.models.loading import Skeleton
    from encoders.models.network import TokenModel
    from encoders.models.protocol import Batch
    from featstore.storage.entry_rows import TokenizedText


log = logging.getLogger(__name__)

ALGORITHM = "lstm-1"
"""Change it when the same LSTM and words would give other values."""
NOT_FETCHED = "not fetched"
"""Stands for the hash of weights that a dry run has left on the Hub."""

_HALF_TYPES = ("bfloat16", "float16")
_SLOW_TO_HASH = 2 << 30

Split = Callable[[str], list[str]]


def open_saved(
    name: PathLike, options: ModelOptions, depth: int | None = None, *, only_plans: bool = False
) -> Model:
    """For the layers up to `depth`. With `only_plans`, it is described and not run."""
    folder = Path(name).expanduser()
    if not is_hub_name(name) and not holds_transformer(folder):
        return LstmModel(folder, options)
    return SavedTransformer(name, options, depth, only_plans=only_plans)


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
        # The decoder is as wide as the encoder's directions together.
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
        from encoders.models.lstm.sites import DecoderRunner
        from featstore.compute.products import warn_without_bf16

        options, shape = self._options, self._model.shape
        device = resolve_device(options.device, torch.cuda.device_count())
        if options.decodes:
            tensors = load(read_weights(self._folder, self._weights, "build"))
            self._decoder = DecoderRunner(load_network(self._model, tensors).to(device))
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
        from encoders.tokens.pooling import pool_word_rows

        if are_sentences(batch):
            return self._run(batch, capture)
        texts = cast("Sequence[TokenizedText]", batch)
        if self._options.decodes:
            return self._decoder.run(texts, capture)
        return pool_word_rows(self._run, texts, capture)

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


class SavedTransformer(Model):
    def __init__(
        self, name: PathLike, options: ModelOptions, depth: int | None, *, only_plans: bool
    ) -> None:
        options.refuse(NOT_OURS, "context")
        if not isinstance(options.tokenizer, str | os.PathLike | None):
            raise SettingError("Give a saved model's tokenizer as a folder or a name on the Hub.")
        self._depth, self._only_plans, self._files = depth, only_plans, WatchedFiles("build")
        code = CODE if options.trust_remote_code else ()
        self._folders = ModelFolders.of(name, options.revision, options.tokenizer)
        folder, tokenizer, adapter = self._folders
        self._files.watch(folder.path / CONFIG)
        settings = folder.config()
        if options.weights == "saved":
            saved = settings.get("dtype") or settings.get("torch_dtype")
            options = replace(options, weights=saved if saved in _HALF_TYPES else "float32")
        self._options = options
        self._identity: dict[str, object] = {
            # As text, since a config may hold Infinity, which canonical JSON refuses.
            "config": fingerprint(json.dumps(settings, sort_keys=True)),
            "tokenizer": self._hash(tokenizer.tokenizer_files()),
        }
        if re.search("mamba|rwkv|xlstm", settings["model_type"]):
            # Entries without this may have each layer under the number of the one before.
            self._identity["layer numbers"] = 2
        if options.weights != "float32":
            self._identity["weights_dtype"] = options.weights
        if sources := folder.files(code) + tokenizer.files(code):
            self._identity["code"] = self._hash(sources)
        self._description: dict[str, object] = {"type": settings["model_type"]}
        if folder.commit:
            self._description |= {"name": folder.label, "commit": folder.commit}
        if adapter:
            options.refuse("an adapter", "untrained")
            require_extra("peft", "lora", f"Running {adapter.label}")
            self._identity["adapter"] = self._hash(adapter.adapter_files())
            self._description |= {"base": folder.label, "name": adapter.commit and adapter.label}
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
            self._identity["weights"] = self._weights_hash(folder)

    def _weights_hash(self, folder: Folder) -> str:
        """To fetch or hash a large model takes minutes, so first it must be known to fit."""
        if self._only_plans and not folder.has_weights():
            return NOT_FETCHED
        files = folder.weight_files() if folder.has_weights() else []
        unhashed = sum(path.stat().st_size for path in files if not remembered_hash(path))
        if not self._only_plans and (not files or unhashed > _SLOW_TO_HASH):
            from encoders.models.placement import place

            needs = self._skeleton.needs
            place(needs(self._depth), needs(1), self._options, folder.label)
        return self._hash(folder.weight_files())

    @cached_property
    def _skeleton(self) -> Skeleton:
        require_extra("transformers", "hf", f"Running {self._folders.model.label}")
        from encoders.models.loading import Skeleton

        return Skeleton(self._folders.model, self._options)

    def weight_bytes(self) -> tuple[int, int]:
        from encoders.models.placement import devices_for, free_memory

        free = sum(map(free_memory, devices_for(self._options)))
        return self._skeleton.needs(self._depth).bytes(self._options.weights), free

    def sites(self, corpus: Corpus) -> dict[str, Site]:
        return self._loaded.sites(corpus)

    def fingerprint(self, corpus: Corpus) -> dict[str, object]:
        return self._identity | self._options.token_key(corpus)

    def info(self, corpus: Corpus) -> ModelInfo:
        return self._loaded.info(corpus)

    def text_reader(self, corpus: Corpus) -> TextReader:
        return self._loaded.text_reader(corpus)

    def chat_fingerprint(self) -> str:
        return self._hash(self._folders.tokenizer.files(CHAT_TEMPLATE))

    def load(self, corpus: Corpus) -> None:
        self._loaded.load(corpus)

    def run(self, batch: Batch, capture: Capture) -> Iterator[Activations]:
        yield from self._loaded.run(batch, capture)
        self._files.check_unchanged()  # Loaded weights may still be mapped from their file.

    @cached_property
    def _loaded(self) -> TokenModel:
        skeleton = self._skeleton
        from encoders.models.loading import load_saved

        loaded = load_saved(
            *(skeleton, self._folders, self._options),
            self._description | {"transformers": version("transformers")},
            1 if self._only_plans else self._depth,
            with_weights=self._identity["weights"] != NOT_FETCHED,
        )
        self._files.check_unchanged()
        return loaded

    def _hash(self, paths: list[Path]) -> str:
        return fingerprint({path.name: hash_once(self._files.watch(path)) for path in paths})
