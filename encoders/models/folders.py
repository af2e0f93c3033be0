"""Model folders, on disk or on the Hub: their names, and which files count. Needs no torch."""

import glob
import json
import logging
import os
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

from featstore.errors import InputError, NotFoundError, SettingError, listed, require_extra
from featstore.paths import PathLike, absolute
from featstore.wording import in_number_order

log = logging.getLogger(__name__)

CONFIG = "config.json"
ADAPTER = "adapter_config.json"
CODE = ("*.py",)
VOCABULARY = (
    *("tokenizer*.json", "*vocab*", "*merges*", "tekken.json"),
    *("*.model", "*.spm", "*.tiktoken", "*.codes"),
)
TOKENIZER = (*VOCABULARY, "special_tokens_map.json", "added_tokens.json", "dict.txt")
CHAT_TEMPLATE = ("chat_template.*",)

_WEIGHTS = {
    "model.safetensors": (),
    "model.safetensors.index.json": ("model*-of-*.safetensors",),
    "pytorch_model.bin": (),
    "pytorch_model.bin.index.json": ("pytorch_model*-of-*.bin",),
}
"""In the order that transformers prefers them, each with the names of its shards."""
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_NOT_ABOUT_VALUES = ("_name_or_path", "transformers_version")
_ADVICE = "Download or save the model again."
_NAME_SLOT = "{name}"
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_STEP = re.compile(r"(?:checkpoint|step)[-_]?([0-9]{1,15})")


def is_saved(model: object) -> TypeGuard[PathLike]:
    """In a folder or on the Hub, rather than in memory."""
    return isinstance(model, str | os.PathLike)


def is_hub_name(name: object) -> bool:
    """A Path is never one, and a folder of that name comes first."""
    return isinstance(name, str) and bool(_HUB_NAME.fullmatch(name)) and not Path(name).exists()


def holds_transformer(folder: Path) -> bool:
    with suppress(OSError, ValueError, TypeError):
        return "model_type" in json.loads((folder / CONFIG).read_bytes())
    return (folder / ADAPTER).is_file()


def nearby_models(folder: Path) -> str:
    """The end of a message about a model that is not there."""
    places = (folder, folder.parent)
    configs = [path for place in places for path in sorted(place.glob(f"*/{CONFIG}"))]
    nearby = [path.parent for path in configs if any(path.parent.glob("*model*"))]
    return f" Nearby: {listed(nearby, 10)}." if nearby else ""


def expand_models(patterns: Sequence[str]) -> list[str]:
    """Each model once. The matches of a pattern come in the order of their numbers."""
    models: dict[Path, str] = {}
    for pattern in patterns:
        for model in _matches(pattern):
            models.setdefault(absolute(Path(model).expanduser()), model)
    return list(models.values())


def distinct_names(models: Sequence[str], template: str | None, suffix: str) -> list[str]:
    """Each model's last part, with as many parts before it as tell the models apart."""
    template = _NAME_SLOT if template is None else template
    if len(models) > 1 and _NAME_SLOT not in template:
        raise SettingError(
            f"{len(models)} models cannot share one --model-name. Leave it out, or put "
            f"{_NAME_SLOT} in it, as in run1-{_NAME_SLOT}."
        )
    paths = [absolute(Path(model).expanduser()).parts for model in models]
    count = 1
    while len({parts[-count:] for parts in paths}) < len(paths):
        count += 1
    return [template.replace(_NAME_SLOT, "/".join(parts[-count:]) + suffix) for parts in paths]


def step_of(model: str, revision: str | None) -> int | None:
    """500 for a folder checkpoint-500 or a revision step500."""
    match = _STEP.fullmatch(revision or Path(model).name)
    return int(match[1]) if match else None


def read_json(path: Path, advice: str) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError) as error:
        raise InputError(f"{path} is missing or damaged ({error}). {advice}") from None


def _matches(pattern: str) -> list[str]:
    path = Path(pattern).expanduser()
    if path.exists() or not glob.has_magic(pattern):
        return [pattern]
    found = sorted(glob.glob(str(path), recursive=True), key=in_number_order)  # noqa: PTH207
    models = [each for each in found if any(Path(each, n).is_file() for n in (CONFIG, ADAPTER))]
    if not models:
        raise NotFoundError(f"No model folder matches {pattern}. Check the pattern.")
    if others := [each for each in found if each not in models and Path(each).is_dir()]:
        log.warning("Left out, as they have no %s: %s.", CONFIG, listed(others, 10))
    return models


class Folder:
    """Of a transformer or a tokenizer."""

    commit: str | None = None
    """Of a download from the Hub."""

    def __init__(self, path: Path, label: str) -> None:
        """`label` is how the user named it."""
        self.path, self.label = path, label

    def files(self, patterns: Collection[str]) -> list[Path]:
        return [self.path / name for name in _matching(self._names(), patterns)]

    def config(self) -> dict[str, Any]:
        """Refuses what the config rules out, which spares the download of the weights."""
        config = _read_object(self.path / CONFIG)
        if "model_type" not in config:
            raise InputError(
                f"{self.label} is not a text model of the transformers library: its {CONFIG} has "
                "no model_type. For another PyTorch model, use encoders.TappedModel from Python."
            )
        reads_text = any("vocab" in key or key == "text_config" for key in config)
        senses = ("num_channels", "image_size", "patch_size", "num_mel_bins", "conv_kernel")
        if not reads_text and any(key in config for key in senses):
            raise not_a_text_model(self.label, config["model_type"])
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
                f"{self.label} holds an adapter beside whole weights, which may have it merged in "
                "already. Move the adapter's files to a folder of their own."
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

    def has_weights(self) -> bool:
        """Whether they need no download."""
        return True

    def is_adapter(self) -> bool:
        return bool(self.files([ADAPTER])) and not _weight_names(self._offered())

    def base(self) -> "Folder":
        """Of an adapter."""
        settings = _read_object(self.path / ADAPTER)
        if settings.get("peft_type") != "LORA" or settings.get("alora_invocation_tokens"):
            raise InputError(
                f"{self.label} holds an adapter that is not plain LoRA. Load it with peft, and "
                "pass that model to encoders.build."
            )
        advice = f"Correct base_model_name_or_path in {self.path / ADAPTER}."
        if not isinstance(name := settings.get("base_model_name_or_path"), str) or not name:
            raise InputError(f"The adapter {self.label} names no base model. {advice}")
        try:
            return locate(name, settings.get("revision"))
        except NotFoundError as error:
            raise NotFoundError(f"{self.label} needs its base model. {error} {advice}") from None

    def adapter_files(self) -> list[Path]:
        if not (names := [name for name in _ADAPTER_WEIGHTS if name in self._offered()]):
            raise InputError(f"{self.path / _ADAPTER_WEIGHTS[0]} is missing. {_ADVICE}")
        return self.files([ADAPTER, names[0]])

    def _offered(self) -> list[str]:
        return self._names()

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


def not_a_text_model(label: str, kind: str) -> InputError:
    return InputError(
        f"{label} is not a text model: a {kind} model reads images or sound. "
        "Choose one that reads text, such as google-bert/bert-base-cased."
    )


class HubFolder(Folder):
    """Files are downloaded when they are asked for, and all from one commit."""

    def __init__(self, name: str, revision: str | None) -> None:
        self.label, self._revision, self._nearby = name, revision, nearby_models(Path(name))
        purpose = f"{name} is not a model folder.{self._nearby} Downloading it from the Hub"
        require_extra("huggingface_hub", "hf", purpose)
        self._hub = import_module("huggingface_hub")
        try:
            self.path = self._download(CONFIG, revision).parent
        except NotFoundError as error:
            try:
                self.path = self._download(ADAPTER, revision).parent
            except NotFoundError:
                raise error from error.__cause__
        self.commit = self.path.name  # The cache keeps each commit's files in such a folder.
        self._unreached: Exception | None = None
        try:
            timeout = self._hub.constants.HF_HUB_ETAG_TIMEOUT
            info = self._hub.HfApi().model_info(name, revision=self.commit, timeout=timeout)
            self._on_hub = [file.rfilename for file in info.siblings]
        except Exception as error:  # The HTTP library, and so its errors, vary by version.
            self._unreached, self._on_hub = error, [file.name for file in self.path.iterdir()]
            log.warning("The Hub was not asked or did not answer. Using the cached %s.", name)

    def files(self, patterns: Collection[str]) -> list[Path]:
        for name in _matching(self._on_hub, patterns):
            self._download(name, self.commit)
        return super().files(patterns)

    def weight_files(self) -> list[Path]:
        names = _weight_names(self._on_hub)
        if not names and self._unreached:
            raise self._explained(self._unreached) from self._unreached
        self.files([ADAPTER, *names])
        return super().weight_files()

    def has_weights(self) -> bool:
        return all((self.path / name).exists() for name in _weight_names(self._on_hub))

    def _offered(self) -> list[str]:
        return self._on_hub

    def _download(self, file: str, revision: str | None) -> Path:
        try:
            return Path(self._hub.hf_hub_download(self.label, file, revision=revision))
        except Exception as error:
            if isinstance(error, OSError) and error.errno:  # The disk, not the network
                raise
            raise self._explained(error) from error

    def _explained(self, error: Exception) -> InputError | NotFoundError:
        name, errors, cause = self.label, self._hub.errors, error.__cause__ or error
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


def locate(name: PathLike, revision: str | None = None) -> Folder:
    if is_hub_name(name):
        return HubFolder(str(name), revision)
    if not (path := Path(name).expanduser()).is_dir():
        raise NotFoundError(f"There is no folder {path}. Check the path.")
    if revision:
        raise SettingError(f"--revision is for a name on the Hub, and {path} is a folder.")
    return Folder(path, str(path))


class ModelFolders(NamedTuple):
    model: Folder
    tokenizer: Folder
    adapter: Folder | None

    @classmethod
    def of(cls, name: PathLike, revision: str | None, tokenizer: PathLike | None) -> "ModelFolders":
        named = locate(name, revision)
        model, adapter = (named.base(), named) if named.is_adapter() else (named, None)
        own = named if named.files(VOCABULARY) else model
        return cls(model, locate(tokenizer) if tokenizer else own, adapter)
