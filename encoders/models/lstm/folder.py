"""A saved model's files. Reading them needs no torch."""

import json
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from encoders.models.folders import CONFIG, nearby_models, read_json
from encoders.models.lstm.shape import BACKWARD, OBJECTIVES, Objective, Output, Shape
from encoders.models.lstm.vocabulary import SPECIAL, Rules, Vocabulary
from featstore.errors import InputError, NotFoundError
from featstore.fingerprints import bytes_fingerprint
from featstore.storage.paths import sync

FORMAT = "featstore-lstm"
FORMAT_VERSION = 2

VOCABULARY = "vocabulary.json"
TARGET_VOCABULARY = "target_vocabulary.json"
RULES = "rules.json"
WEIGHTS = "model.safetensors"
FILES = (VOCABULARY, TARGET_VOCABULARY, RULES, WEIGHTS, CONFIG)

UNFINISHED = "unfinished"
"""The subfolder that a training works in."""

ASIDE = ".saving"
_ADVICE = "Copy the model again, or train it again."


@dataclass(frozen=True)
class Vocabularies:
    source: Vocabulary
    target: Vocabulary | None = None
    """Only where the targets are other words: another language's, or tags."""

    @property
    def predicted(self) -> Vocabulary:
        return self.source if self.target is None else self.target

    @property
    def moses_languages(self) -> list[str | None]:
        return [side.rules.moses_language for side in (self.source, self.predicted)]

    def files(self) -> dict[str, bytes]:
        contents: dict[str, object] = {VOCABULARY: self.source.words}
        rules = contents[RULES] = {"source": asdict(self.source.rules)}
        if self.target is not None:
            contents[TARGET_VOCABULARY] = self.target.words
            rules["target"] = asdict(self.target.rules)
        return {
            name: json.dumps(content, ensure_ascii=False, indent=0).encode()
            for name, content in contents.items()
        }


@dataclass(frozen=True)
class SavedModel:
    shape: Shape
    output: Output
    vocabularies: Vocabularies
    training: dict[str, Any]

    @property
    def objective(self) -> Objective:
        return OBJECTIVES[self.training.get("objective", "lm")]

    @property
    def decoder_vocabulary(self) -> int | None:
        return len(self.vocabularies.predicted) if self.objective.decodes else None


def read_model(folder: Path) -> SavedModel:
    """Checks that the files agree, without reading the weights themselves."""
    config = _read_config(folder)
    try:
        if (version := config["version"]) > FORMAT_VERSION:
            raise InputError(
                f"{folder / CONFIG} has format version {version}, and this featstore reads up to "
                f"version {FORMAT_VERSION}. Upgrade featstore."
            )
        shape = Shape(**{"embedding_width": config["shape"]["width"], **config["shape"]})
        output, training = Output(**config.get("output", {})), dict(config["training"])
        objective = OBJECTIVES[training.get("objective", "lm")]
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{folder / CONFIG} is damaged ({error}). {_ADVICE}") from None
    if version == 1:
        vocabularies = Vocabularies(Vocabulary(_read_words(folder / VOCABULARY), Rules()))
    else:
        vocabularies = read_vocabularies(folder, objective)
    if len(vocabularies.source) != shape.vocabulary:
        raise InputError(f"{folder / VOCABULARY} does not match {CONFIG}. {_ADVICE}")
    _check_weights(folder / WEIGHTS, shape)
    return SavedModel(shape, output, vocabularies, training)


def read_vocabularies(folder: Path, objective: Objective) -> Vocabularies:
    rules = read_json(folder / RULES, _ADVICE)
    names = {"source": VOCABULARY} | ({"target": TARGET_VOCABULARY} if objective.parallel else {})
    words = {side: _read_words(folder / name) for side, name in names.items()}
    try:
        return Vocabularies(*(Vocabulary(words[side], Rules(**rules[side])) for side in names))
    except (AttributeError, KeyError, TypeError) as error:
        problem = f"is damaged, or does not match the vocabulary ({error})"
        raise InputError(f"{folder / RULES} {problem}. {_ADVICE}") from None


def read_weights(folder: Path, expected: str, job: str) -> bytes:
    """`expected` is the fingerprint under which the job will keep what it computes."""
    weights = (folder / WEIGHTS).read_bytes()
    if bytes_fingerprint(weights) != expected:
        raise InputError(f"{folder / WEIGHTS} changed during the {job}. Run the {job} again.")
    return weights


def write_model(folder: Path, model: SavedModel, weights: bytes) -> None:
    """The config goes first and comes back last, so no kill leaves a mix that passes as a model."""
    config = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "shape": model.shape.record(),
        "output": asdict(model.output),
        "training": model.training,
    }
    contents = model.vocabularies.files()
    contents |= {WEIGHTS: weights, CONFIG: json.dumps(config, indent=2).encode()}
    aside = folder / ASIDE
    aside.mkdir(parents=True, exist_ok=True)
    try:
        for name, content in contents.items():
            (aside / name).write_bytes(content)
            sync(aside / name)
        for name in reversed(FILES):
            (folder / name).unlink(missing_ok=True)
        for name in contents:
            (aside / name).replace(folder / name)
    finally:
        shutil.rmtree(aside)
    sync(folder)


def _read_config(folder: Path) -> dict[str, Any]:
    if not (folder / CONFIG).is_file():
        if (folder / UNFINISHED).is_dir():
            raise NotFoundError(
                f"The training of {folder} is unfinished. Wait for it, or if it was stopped, run "
                "the same featstore train command again."
            )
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
    return config


def _read_words(path: Path) -> list[str]:
    words = read_json(path, _ADVICE)
    if not (
        isinstance(words, list)
        and words[: len(SPECIAL)] == SPECIAL
        and all(isinstance(word, str) for word in words)
    ):
        raise InputError(f"{path} does not match {CONFIG}. {_ADVICE}")
    return words


def _check_weights(path: Path, shape: Shape) -> None:
    try:
        with safe_open(path, framework="numpy") as file:
            encoders = ("encoder.", f"{BACKWARD}encoder.")
            names = [name for name in file.keys() if name.startswith(encoders)]  # noqa: SIM118
            found = {name: file.get_slice(name).get_shape() for name in names}
    except (FileNotFoundError, SafetensorError) as error:
        raise InputError(f"{path} is missing or damaged ({error}). {_ADVICE}") from None
    if shape.depth > len(found) or found != {
        f"{prefix}encoder.{name}": sizes
        for prefix in shape.prefixes
        for name, sizes in shape.tensors().items()
    }:
        raise InputError(f"{path} does not match {CONFIG}. {_ADVICE}")
