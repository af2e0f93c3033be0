"""A saved model: config.json, vocabulary.json and model.safetensors. Reading needs no torch."""

import json
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from encoders.folders import CONFIG, nearby_models, read_json
from encoders.lstm.vocabulary import SPECIAL, Vocabulary
from featstore.errors import InputError, NotFoundError, require_integer
from featstore.storage.records import sync

FORMAT = "featstore-lstm"
FORMAT_VERSION = 1

VOCABULARY = "vocabulary.json"
WEIGHTS = "model.safetensors"
FILES = (VOCABULARY, WEIGHTS, CONFIG)

_ADVICE = "Copy the model again, or train it again."


@dataclass(frozen=True)
class Shape:
    vocabulary: int
    depth: int
    width: int

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            require_integer(name, value, 1)

    def tensors(self) -> dict[str, list[int]]:
        """The shape of each of the encoder's tensors, by its name in the weights file."""
        shapes = {"encoder.embedding.weight": [self.vocabulary, self.width]}
        for block in range(self.depth):
            for side in ("ih", "hh"):
                shapes[f"encoder.blocks.{block}.weight_{side}_l0"] = [4 * self.width, self.width]
                shapes[f"encoder.blocks.{block}.bias_{side}_l0"] = [4 * self.width]
        return shapes


@dataclass(frozen=True)
class SavedModel:
    shape: Shape
    vocabulary: Vocabulary
    training: dict[str, Any]


def read_model(folder: Path) -> SavedModel:
    """Checks that the three files agree, without reading the weights themselves."""
    if not (folder / CONFIG).is_file():
        problem = f"it has no {CONFIG}" if folder.exists() else "there is no such folder"
        raise NotFoundError(
            f"{folder} is not a model: {problem}. Name a folder saved by featstore train or by "
            f"transformers, or a model on the Hugging Face Hub.{nearby_models(folder)}"
        )
    config = read_json(folder / CONFIG, _ADVICE)
    if not isinstance(config, dict) or config.get("format") != FORMAT:
        raise InputError(
            f"{folder} was not saved by featstore train or by transformers. For another PyTorch "
            "model, use encoders.TappedModel from Python."
        )
    try:
        if (version := config["version"]) > FORMAT_VERSION:
            raise InputError(
                f"{folder / CONFIG} has format version {version}, and this featstore reads up to "
                f"version {FORMAT_VERSION}. Upgrade featstore."
            )
        shape, training = Shape(**config["shape"]), dict(config["training"])
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{folder / CONFIG} is damaged ({error}). {_ADVICE}") from None
    words = read_json(folder / VOCABULARY, _ADVICE)
    if not (
        isinstance(words, list)
        and len(words) == shape.vocabulary
        and words[: len(SPECIAL)] == SPECIAL
        and all(isinstance(word, str) for word in words)
    ):
        raise InputError(f"{folder / VOCABULARY} does not match {CONFIG}. {_ADVICE}")
    _check_weights(folder / WEIGHTS, shape)
    return SavedModel(shape, Vocabulary(words), training)


def write_model(folder: Path, model: SavedModel, weights: bytes) -> None:
    """The config goes first and comes back last, so no kill leaves a mix that passes as a model."""
    config = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "shape": asdict(model.shape),
        "training": model.training,
    }
    contents = {
        VOCABULARY: json.dumps(model.vocabulary.words, ensure_ascii=False, indent=0).encode(),
        WEIGHTS: weights,
        CONFIG: json.dumps(config, indent=2).encode(),
    }
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as aside:
        for name in FILES:
            Path(aside, name).write_bytes(contents[name])
            sync(Path(aside, name))
        (folder / CONFIG).unlink(missing_ok=True)
        for name in FILES:
            Path(aside, name).replace(folder / name)
    sync(folder)


def _check_weights(path: Path, shape: Shape) -> None:
    try:
        with safe_open(path, framework="numpy") as file:
            names = [name for name in file.keys() if name.startswith("encoder.")]  # noqa: SIM118
            found = {name: file.get_slice(name).get_shape() for name in names}
    except (FileNotFoundError, SafetensorError) as error:
        raise InputError(f"{path} is missing or damaged ({error}). {_ADVICE}") from None
    if shape.depth > len(found) or found != shape.tensors():
        raise InputError(f"{path} does not match {CONFIG}. {_ADVICE}")
