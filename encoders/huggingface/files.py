"""Which files of a saved model count. Needs no torch."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from encoders.folders import CONFIG, read_json
from featstore.errors import InputError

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
        return [self.path / name for name in matching(self._names(), patterns)]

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
        if not (names := weight_names(self._names())):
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


def matching(names: Iterable[str], patterns: Iterable[str]) -> list[str]:
    visible = (name for name in names if "/" not in name and not name.startswith("."))
    return sorted(name for name in visible if any(fnmatch(name, each) for each in patterns))


def weight_names(names: Collection[str]) -> list[str]:
    """The one set of weights that would be loaded, main file first."""
    for main, shards in _WEIGHTS.items():
        if main in names:
            return [main, *matching(names, shards)]
    return []


def _read_object(path: Path) -> dict[str, Any]:
    content = read_json(path, _ADVICE)
    if not isinstance(content, dict):
        raise InputError(f"{path} is damaged: it holds no JSON object. {_ADVICE}")
    return content


def require_usable(folder: Folder) -> None:
    """As far as the config tells, which spares the download of the weights."""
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


def not_a_text_model(label: str, kind: str) -> InputError:
    return InputError(
        f"{label} is not a text model: a {kind} model reads images or sound. "
        "Choose one that reads text, such as google-bert/bert-base-cased."
    )
