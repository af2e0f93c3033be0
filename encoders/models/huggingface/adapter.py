"""A transformer in a folder or on the Hub. Nothing is imported or loaded until it must run."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from encoders.models.folders import CONFIG
from encoders.models.huggingface.files import (
    CODE,
    TOKENIZER,
    locate,
    tokenizer_folder,
    usable_config,
)
from encoders.models.protocol import Activations, Capture, ModelOptions
from encoders.models.token_model import TokenModel
from encoders.tokens.alignment import Tokenizer
from featstore.corpus.sentences import Sentence
from featstore.errors import SettingError, require_extra
from featstore.fingerprints import file_fingerprint, fingerprint
from featstore.paths import PathLike, WatchedFiles

if TYPE_CHECKING:
    from encoders.models.network import Network


class SavedTransformer(TokenModel):
    def __init__(self, name: PathLike, options: ModelOptions) -> None:
        super().__init__(options, distrust=options.trust_remote_code)
        if not isinstance(options.tokenizer, str | os.PathLike | None):
            raise SettingError("Give a saved model's tokenizer as a folder or a name on the Hub.")
        self._files = WatchedFiles("build")
        code = CODE if options.trust_remote_code else ()
        folder, repository = locate(name, options.revision)
        self._files.watch(folder.path / CONFIG)
        settings = usable_config(folder)
        if repository:
            repository.fetch([*code, *(() if options.tokenizer else TOKENIZER)])
        tokenizer = tokenizer_folder(options.tokenizer, options) if options.tokenizer else folder
        self._folders = folder, tokenizer
        self.identity = {
            # As text, since a config may hold Infinity, which canonical JSON refuses.
            "config": fingerprint(json.dumps(settings, sort_keys=True)),
            "tokenizer": self._hash(tokenizer.tokenizer_files()),
        }
        if re.search("mamba|rwkv|xlstm", settings["model_type"]):
            # Entries without this may have each layer under the number of the one before.
            self.identity["layer numbers"] = 2
        if sources := folder.files(code) + tokenizer.files(code):
            self.identity["code"] = self._hash(sources)
        self.description = {"type": settings["model_type"]}
        if folder.commit:
            self.description |= {"name": folder.label, "commit": folder.commit}
        if options.tokenizer and (commit := tokenizer.commit):
            self.description |= {"tokenizer_name": tokenizer.label, "tokenizer_commit": commit}
        if options.revision:
            self.description["revision"] = options.revision
        if options.untrained:
            require_extra("transformers", "hf", f"Running {folder.label}")
            # A seed gives the same weights only under the same versions.
            versions = {each: version(each).partition("+")[0] for each in ("torch", "transformers")}
            seed = options.seed
            self.identity |= {"weights": "untrained", "seed": seed, "library versions": versions}
            self.description |= {"untrained": True, "seed": seed}
        else:
            if repository:
                repository.fetch_weights()
            self.identity["weights"] = self._hash(folder.weight_files())

    def run(self, batch: Sequence[Sentence], capture: Capture) -> Iterator[Activations]:
        yield from super().run(batch, capture)
        self._files.check_unchanged()  # Loaded weights may still be mapped from their file.

    def _open(self) -> tuple[Network, Tokenizer]:
        require_extra("transformers", "hf", f"Running {self._folders[0].label}")
        from encoders.models.huggingface.network import load_saved

        opened = load_saved(*self._folders, self._options)
        self.description["transformers"] = version("transformers")
        self._files.check_unchanged()
        return opened

    def _hash(self, paths: list[Path]) -> str:
        return fingerprint({path.name: file_fingerprint(self._files.watch(path)) for path in paths})
