"""Saved models: featstore's own LSTMs, and transformers in a folder or on the Hub.

Their files give their fingerprint, so torch is not imported until one must run.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from encoders.models.folders import (
    CHAT_TEMPLATE,
    CODE,
    CONFIG,
    Folder,
    ModelFolders,
    holds_transformer,
    is_hub_name,
    is_saved,
)
from encoders.models.hashes import LEAST_BYTES, hash_in_background, hash_once, remembered_hash
from encoders.models.lstm.saved import LstmModel
from encoders.models.protocol import (
    NOT_OURS,
    Activations,
    Capture,
    Model,
    ModelOptions,
    Site,
    Surprisals,
    TextReader,
)
from featstore.errors import FeatstoreError, SettingError, require_extra
from featstore.fingerprints import fingerprint
from featstore.paths import PathLike, WatchedFiles
from featstore.storage.row_table import Corpus
from featstore.storage.writing.requests import ModelInfo

if TYPE_CHECKING:
    from encoders.models.loading import Skeleton
    from encoders.models.protocol import Batch, Edit
    from encoders.models.token_model import TokenModel


NOT_FETCHED = "not fetched"
"""Stands for the hash of weights that a dry run has left on the Hub."""

_HALF_TYPES = ("bfloat16", "float16")
_SLOW_TO_HASH = 2 << 30


def open_saved(
    name: PathLike, options: ModelOptions, depth: int | None = None, *, only_plans: bool = False
) -> Model:
    """For the layers up to `depth`. With `only_plans`, it is described and not run."""
    if is_lstm(name):
        return LstmModel(Path(name).expanduser(), options)
    return SavedTransformer(name, options, depth, only_plans=only_plans)


def is_lstm(model: object) -> bool:
    return is_saved(model) and not (
        is_hub_name(model) or holds_transformer(Path(model).expanduser())
    )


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
            self._identity |= {"seed": seed, "library versions": versions}
            self._weights_hash: Callable[[], str] = lambda: "untrained"
            self._description |= {"untrained": True, "seed": seed}
        else:
            self._weights_hash = self._start_hash(folder)

    def _start_hash(self, folder: Folder) -> Callable[[], str]:
        """To fetch or hash a large model takes minutes, so first it must be known to fit."""
        if self._only_plans and not folder.has_weights():
            return lambda: NOT_FETCHED
        files = folder.weight_files() if folder.has_weights() else []
        unhashed = sum(path.stat().st_size for path in files if not remembered_hash(path))
        if not self._only_plans and (not files or unhashed > _SLOW_TO_HASH):
            from encoders.models.placement import place

            needs = self._skeleton.needs
            place(needs(self._depth), needs(1), self._options, folder.label)
        paths = list(map(self._files.watch, folder.weight_files()))
        hashes = hash_in_background(paths)  # While the corpus is read.

        @cache
        def finished() -> str:
            if unhashed >= LEAST_BYTES:  # Such weights are as a rule new, and so about to run.
                with suppress(FeatstoreError):  # It comes again, should they have to.
                    _ = self._skeleton
            return fingerprint(dict(zip((path.name for path in paths), hashes(), strict=True)))

        return finished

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
        return self._identity | {"weights": self._weights_hash()} | self._options.token_key(corpus)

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

    def score(self, batch: Batch, edits: Sequence[Edit] = ()) -> Surprisals:
        found = self._loaded.score(batch, edits)
        self._files.check_unchanged()
        return found

    @cached_property
    def _loaded(self) -> TokenModel:
        skeleton = self._skeleton
        from encoders.models.loading import load_saved

        loaded = load_saved(
            *(skeleton, self._folders, self._options),
            self._description | {"transformers": version("transformers")},
            1 if self._only_plans else self._depth,
            with_weights=self._weights_hash() != NOT_FETCHED,
        )
        self._files.check_unchanged()
        return loaded

    def _hash(self, paths: list[Path]) -> str:
        return fingerprint({path.name: hash_once(self._files.watch(path)) for path in paths})
