"""Which files of a transformer count, and their download from the Hub. Needs no torch."""

import logging
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatch
from importlib import import_module
from pathlib import Path
from typing import Any

from encoders.models.folders import CONFIG, is_hub_name, nearby_models, read_json
from encoders.models.protocol import ModelOptions
from featstore.errors import FeatstoreError, InputError, NotFoundError, SettingError, require_extra
from featstore.paths import PathLike

log = logging.getLogger(__name__)

ADAPTER = "adapter_config.json"
CODE = ("*.py",)
VOCABULARY = (
    *("tokenizer*.json", "*vocab*", "*merges*", "tekken.json"),
    *("*.model", "*.spm", "*.tiktoken", "*.codes"),
)
TOKENIZER = (*VOCABULARY, "special_tokens_map.json", "added_tokens.json", "dict.txt")

_WEIGHTS = {
    "model.safetensors": (),
    "model.safetensors.index.json": ("model*-of-*.safetensors",),
    "pytorch_model.bin": (),
    "pytorch_model.bin.index.json": ("pytorch_model*-of-*.bin",),
}
"""In the order that transformers prefers them, each with the names of its shards."""
_NOT_ABOUT_VALUES = ("_name_or_path", "transformers_version")
_ADVICE = "Download or save the model again."


@dataclass(frozen=True)
class Folder:
    path: Path
    label: str
    """As the user named it."""
    commit: str | None = None
    """Of a download from the Hub."""

    def files(self, patterns: Iterable[str]) -> list[Path]:
        return [self.path / name for name in _matching(self._names(), patterns)]

    def config(self) -> dict[str, Any]:
        config = _read_object(self.path / CONFIG)
        return {key: value for key, value in config.items() if key not in _NOT_ABOUT_VALUES}

    def tokenizer_files(self) -> list[Path]:
        # From a folder without them, transformers makes a tokenizer that knows no word.
        if not self.files(VOCABULARY):
            raise InputError(
                f"{self.label} has no tokenizer files. Name the model or folder that has its "
                "tokenizer with --tokenizer."
            )
        return self.files(TOKENIZER)

    def weight_files(self) -> list[Path]:
        if (self.path / ADAPTER).exists():
            raise InputError(
                f"{self.label} holds an adapter. Merge it into its model and save that, or pass "
                "the loaded model to encoders.build."
            )
        if not (names := _weight_names(self._names())):
            raise InputError(
                f"{self.label} has no PyTorch weights (model.safetensors or pytorch_model.bin). "
                "Save them with save_pretrained, or pass --untrained for random ones."
            )
        main = self.path / names[0]
        if main.suffix != ".json":
            return [main]
        shards = [
            self.path / name for name in set(_read_object(main).get("weight_map", {}).values())
        ]
        if absent := [shard for shard in shards if not shard.is_file()]:
            raise InputError(f"{absent[0]} is missing. {_ADVICE}")
        return [main, *sorted(shards)]

    def _names(self) -> list[str]:
        return [path.name for path in self.path.iterdir() if path.is_file()]


def _matching(names: Iterable[str], patterns: Iterable[str]) -> list[str]:
    visible = (name for name in names if "/" not in name and not name.startswith("."))
    return sorted(name for name in visible if any(fnmatch(name, each) for each in patterns))


def _weight_names(names: Collection[str]) -> list[str]:
    """The one set of weights that would be loaded, main file first."""
    for main, shards in _WEIGHTS.items():
        if main in names:
            return [main, *_matching(names, shards)]
    return []


def _read_object(path: Path) -> dict[str, Any]:
    content = read_json(path, _ADVICE)
    if not isinstance(content, dict):
        raise InputError(f"{path} is damaged: it holds no JSON object. {_ADVICE}")
    return content


def usable_config(folder: Folder) -> dict[str, Any]:
    """Refuses what the config rules out, which spares the download of the weights."""
    config = folder.config()
    if "model_type" not in config:
        raise InputError(
            f"{folder.label} is not a text model of the transformers library: its {CONFIG} has no "
            "model_type. For another PyTorch model, use encoders.TappedModel from Python."
        )
    if config.get("quantization_config"):
        raise InputError(
            f"{folder.label} is quantised, so it cannot run in float32 and may fetch kernels. "
            "Name the unquantised model, or load this one yourself and pass it to encoders.build."
        )
    reads_text = any("vocab" in key or key == "text_config" for key in config)
    senses = ("num_channels", "image_size", "patch_size", "num_mel_bins", "conv_kernel")
    if not reads_text and any(key in config for key in senses):
        raise not_a_text_model(folder.label, config["model_type"])
    return config


def not_a_text_model(label: str, kind: str) -> InputError:
    return InputError(
        f"{label} is not a text model: a {kind} model reads images or sound. "
        "Choose one that reads text, such as google-bert/bert-base-cased."
    )


class Repository:
    """A model on the Hub. Only the files needed are fetched, and all from one commit."""

    def __init__(self, name: str, revision: str | None, nearby: str) -> None:
        purpose = f"{name} is not a model folder.{nearby} Downloading it from the Hub"
        require_extra("huggingface_hub", "hf", purpose)
        self._hub = import_module("huggingface_hub")
        self._name, self._revision, self._nearby = name, revision, nearby
        # The cache keeps each commit's files in a folder of that name.
        path = self._download(CONFIG, revision).parent
        self.folder = Folder(path, name, commit=path.name)
        self._unreached: Exception | None = None
        try:
            timeout = self._hub.constants.HF_HUB_ETAG_TIMEOUT
            info = self._hub.HfApi().model_info(name, revision=path.name, timeout=timeout)
            self._names = [file.rfilename for file in info.siblings]
        except Exception as error:  # The HTTP library, and so its errors, vary by version.
            self._unreached, self._names = error, [file.name for file in path.iterdir()]
            log.warning("The Hub was not asked or did not answer. Using the cached %s.", name)

    def fetch(self, patterns: Iterable[str]) -> None:
        for name in _matching(self._names, patterns):
            self._download(name, self.folder.commit)

    def fetch_weights(self) -> None:
        names = _weight_names(self._names)
        if not names and self._unreached:
            raise self._explained(self._unreached) from self._unreached
        self.fetch([ADAPTER, *names])

    def _download(self, file: str, revision: str | None) -> Path:
        try:
            return Path(self._hub.hf_hub_download(self._name, file, revision=revision))
        except Exception as error:
            if isinstance(error, OSError) and error.errno:  # The disk, not the network
                raise
            raise self._explained(error) from error

    def _explained(self, error: Exception) -> FeatstoreError:
        name, errors, cause = self._name, self._hub.errors, error.__cause__ or error
        answers = (getattr(each, "response", None) for each in (error, cause))
        status = next((answer.status_code for answer in answers if answer is not None), None)
        if isinstance(error, errors.GatedRepoError):
            return InputError(
                f"{name} is gated. Accept its terms on the Hub, and log in with: hf auth login"
            )
        unknown = isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError)
        if status == 404 and self._revision and not unknown:
            return NotFoundError(
                f"The Hub has no revision {self._revision!r} of {name} with a {CONFIG}. "
                "Give --revision a branch, a tag or a whole commit hash."
            )
        if status in (401, 403, 404) or unknown:
            return NotFoundError(
                f"{name} is not a model: there is no such folder, and the Hub shows no model of "
                f"that name with a {CONFIG}. Check the spelling, as in google-bert/bert-base-cased;"
                f" for a private model, log in with: hf auth login.{self._nearby}"
            )
        reason = str(cause).partition("\n")[0][:120] or type(cause).__name__
        if self._hub.constants.HF_HUB_OFFLINE:
            reason = "HF_HUB_OFFLINE is set"
        return NotFoundError(
            f"{name} is not a model folder, is not whole in the cache, and the Hugging Face Hub "
            f"cannot be reached ({reason}). Check the name and the network, or download the model "
            f"elsewhere and name its folder.{self._nearby}"
        )


def tokenizer_folder(name: PathLike, options: ModelOptions) -> Folder:
    folder, repository = locate(name, None)
    if repository:
        repository.fetch([*TOKENIZER, *(CODE if options.trust_remote_code else ())])
    return folder


def locate(name: PathLike, revision: str | None) -> tuple[Folder, Repository | None]:
    path = Path(name).expanduser()
    if is_hub_name(name):
        repository = Repository(str(name), revision, nearby_models(path))
        return repository.folder, repository
    if not path.is_dir():
        raise NotFoundError(f"There is no folder {path}. Check the path.")
    if revision:
        raise SettingError(f"--revision is for a name on the Hub, and {path} is a folder.")
    return Folder(path, str(path)), None
