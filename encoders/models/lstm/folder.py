"""A saved model's files, and the scores and translations kept beside them. Needs no torch."""

import json
import logging
import re
import shutil
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from safetensors import SafetensorError, safe_open

from encoders.models.folders import CONFIG, nearby_models, read_json
from encoders.models.lstm.shape import BACKWARD, OBJECTIVES, Objective, Output, Shape
from encoders.models.lstm.vocabulary import SPECIAL, Rules, Vocabulary
from featstore.errors import InputError, NotFoundError, StoreError
from featstore.fingerprints import bytes_fingerprint, file_fingerprint
from featstore.storage.paths import sync, write_file
from featstore.storage.records import Record, merged_scores, read_record, write_record

log = logging.getLogger(__name__)

FORMAT = "featstore-lstm"
FORMAT_VERSION = 3

VOCABULARY = "vocabulary.json"
TARGET_VOCABULARY = "target_vocabulary.json"
RULES = "rules.json"
WEIGHTS = "model.safetensors"
FILES = (VOCABULARY, TARGET_VOCABULARY, RULES, WEIGHTS, CONFIG)

UNFINISHED = "unfinished"
"""The subfolder that a training works in."""

SCORES = "scores.json"
TRANSLATIONS = "translations"
ASIDE = ".saving"
_LOCK = ".scores.lock"
_ADVICE = "Copy the model again, or train it again."

Scored = tuple[Record, list[str] | None]
"""A score, and the lines that a decoder gave."""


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
        "output": model.output.record(),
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


def read_scores(folder: Path, weights: str) -> list[Record]:
    """Those of the weights with this fingerprint, a record per test text, the latest last."""
    record = read_record(folder / SCORES, "Delete that file, and run featstore evaluate again.")
    return record["scores"] if record and record["weights"] == weights else []


def translations_path(folder: Path, name: str) -> Path:
    return folder / TRANSLATIONS / (re.sub(r"[^\w.-]", "-", name)[:200] + ".txt")


def find_score(folder: Path, weights: str, name: str, key: str) -> Scored | None:
    path = translations_path(folder, name)
    for score in read_scores(folder, weights):
        if (score["name"], score["key"]) == (name, key):
            if "translations" not in score:
                return score, None
            if path.is_file() and file_fingerprint(path) == score["translations"]:
                return score, path.read_bytes().decode().split("\n")[:-1]
    return None


def save_score(folder: Path, weights: str, score: Record, lines: list[str] | None) -> Record | None:
    """It replaces one of the same name. None if the folder cannot be written."""
    try:
        with FileLock(folder / _LOCK):
            if lines is not None:
                text = "".join(f"{line}\n" for line in lines).encode()
                score = score | {"translations": bytes_fingerprint(text)}
                write_file(translations_path(folder, score["name"]), text)
            earlier, name = read_scores(folder, weights), score["name"]
            if any(s["name"] == name and s["key"] != score["key"] for s in earlier):
                log.warning("This replaces other scores named %s. --name keeps both.", name)
            scores = merged_scores(earlier, [score])
            write_record(folder / SCORES, {"weights": weights, "scores": scores})
    except OSError as error:
        log.warning("The scores are not saved with the model: %s", error)
        return None
    return score


def remove_scores(folder: Path) -> None:
    """With the translations that they name, and no other file."""
    with suppress(StoreError):
        for score in (read_record(folder / SCORES) or {}).get("scores", []):
            translations_path(folder, score["name"]).unlink(missing_ok=True)
    with suppress(OSError):
        (folder / TRANSLATIONS).rmdir()
    for name in (SCORES, _LOCK):
        (folder / name).unlink(missing_ok=True)
