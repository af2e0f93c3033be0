"""A model in a folder or on the Hub. Nothing is imported or loaded until it must run."""

from __future__ import annotations

import json
import os
import re
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from encoders.config import ModelConfig
from encoders.folders import CONFIG, nearby_models
from encoders.huggingface import files
from encoders.huggingface.files import CODE, TOKENIZER, Folder
from encoders.huggingface.hub import Repository, is_hub_name
from featstore.errors import NotFoundError, SettingError, require_extra
from featstore.fingerprints import file_fingerprint, fingerprint
from featstore.paths import PathLike, WatchedFiles

if TYPE_CHECKING:
    from encoders.pieces.network import Network
    from encoders.pieces.splitter import Splitter


class SavedTransformer:
    in_memory = False

    def __init__(self, name: PathLike, config: ModelConfig) -> None:
        if not isinstance(config.tokenizer, str | os.PathLike | None):
            raise SettingError("Give a saved model's tokenizer as a folder or a name on the Hub.")
        self._config, self._files = config, WatchedFiles("build")
        code = CODE if config.trust_remote_code else ()
        self._folder, repository = _locate(name, config.revision)
        self._files.watch(self._folder.path / CONFIG)
        files.require_usable(self._folder)
        if repository:
            repository.fetch([*code, *(() if config.tokenizer else TOKENIZER)])
        self._tokenizer = self._folder
        if config.tokenizer:
            self._tokenizer = tokenizer_folder(config.tokenizer, config)
        settings = self._folder.config()
        self.identity: dict[str, object] = {
            # As text, since a config may hold Infinity, which canonical JSON refuses.
            "config": fingerprint(json.dumps(settings, sort_keys=True)),
            "tokenizer": self._fingerprint(self._tokenizer.tokenizer_files()),
        }
        if re.search("mamba|rwkv|xlstm", settings["model_type"]):
            # Entries without this may have each layer under the number of the one before.
            self.identity["layer numbers"] = 2
        if sources := self._folder.files(code) + self._tokenizer.files(code):
            self.identity["code"] = self._fingerprint(sources)
        self.description: dict[str, object] = {"type": settings["model_type"]}
        for prefix, folder in (("", self._folder), ("tokenizer_", self._tokenizer)):
            if folder.commit and (not prefix or config.tokenizer):
                self.description |= {
                    f"{prefix}name": folder.label,
                    f"{prefix}commit": folder.commit,
                }
        if config.revision:
            self.description["revision"] = config.revision
        if config.untrained:
            self._describe_untrained()
        else:
            if repository:
                repository.fetch_weights()
            self.identity["weights"] = self._fingerprint(self._folder.weight_files())

    def open(self) -> tuple[Network, Splitter]:
        require_extra("transformers", "hf", f"Running {self._folder.label}")
        from encoders.huggingface.loading import load_saved

        opened = load_saved(self._folder, self._tokenizer, self._config)
        self.description["transformers"] = version("transformers")
        self.check_unchanged()
        return opened

    def check_unchanged(self) -> None:
        """Asked after every part too: loaded weights may still be mapped from their file."""
        self._files.check_unchanged()

    def _fingerprint(self, paths: list[Path]) -> str:
        return fingerprint({path.name: file_fingerprint(self._files.watch(path)) for path in paths})

    def _describe_untrained(self) -> None:
        # A seed gives the same weights only under the same versions.
        require_extra("transformers", "hf", f"Running {self._folder.label}")
        versions = {name: version(name).partition("+")[0] for name in ("torch", "transformers")}
        seed = self._config.seed
        self.identity |= {"weights": "untrained", "seed": seed, "library versions": versions}
        self.description |= {"untrained": True, "seed": seed}


def tokenizer_folder(name: PathLike, config: ModelConfig) -> Folder:
    folder, repository = _locate(name, None)
    if repository:
        repository.fetch([*TOKENIZER, *(CODE if config.trust_remote_code else ())])
    return folder


def _locate(name: PathLike, revision: str | None) -> tuple[Folder, Repository | None]:
    path = Path(name).expanduser()
    if is_hub_name(name):
        repository = Repository(str(name), revision, nearby_models(path))
        return repository.folder, repository
    if not path.is_dir():
        raise NotFoundError(f"There is no folder {path}. Check the path.")
    if revision:
        raise SettingError(f"--revision is for a name on the Hub, and {path} is a folder.")
    return Folder(path, str(path)), None
