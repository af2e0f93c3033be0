"""The text that a model is scored on: its files, its name, and what identifies its scores."""

import logging
from dataclasses import replace
from pathlib import Path

from encoders.config import DEFAULT_BEAM
from encoders.lstm.folder import SavedModel
from encoders.text.finding import files_of, find_text
from encoders.text.looks import looks_of
from encoders.text.moses import language_of
from encoders.text.reading import Text
from encoders.text.survey import survey
from featstore.corpus.files import without_extensions
from featstore.corpus.options import ReadOptions
from featstore.errors import SettingError
from featstore.fingerprints import file_fingerprint, fingerprint
from featstore.paths import PathLike, last_part

log = logging.getLogger(__name__)

ALGORITHM = 1
"""Raise it when the same model and text would give other scores."""


def held_out_text(
    saved: SavedModel,
    source: PathLike,
    target: PathLike | None,
    options: ReadOptions,
    task: str | None,
) -> Text:
    if task is not None and not saved.objective.tags:
        raise SettingError(f"--task does not apply to {saved.objective.name}. Leave it out.")
    task = task or saved.training.get("task")
    text = find_text(saved.objective, source, target, "test", options, task)
    if text.part:
        log.warning("Only %s is scored. For all of a file, put test in its name.", text)
    moses = saved.vocabularies.moses_languages
    for path, look, tokenises in zip(text.paths, looks_of(text), moses, strict=False):
        if look.tokenised if tokenises else look.raw:
            forms = ("tokenised", "raw") if tokenises else ("raw", "tokenised")
            log.warning("%s looks %s, but the model expects %s text.", path.name, *forms)
    return replace(text, cuts_lines=saved.training.get("cut_lines", True) and not moses[0])


def is_whole_corpus(source: PathLike, text: Text, options: ReadOptions) -> bool:
    """Whether `text` is the test split of what a build would store."""
    path = Path(source).expanduser()
    if text.part or (path.is_dir() and files_of(path, ("test",), options)):
        return True
    log.warning("No result is stored. For that, name a whole labelled corpus with --corpus.")
    return False


def default_name(saved: SavedModel, text: Text, beam: int) -> str:
    """With the folder, since most test files are called test."""
    path = text.paths[-1]
    parts = [
        f"{last_part(path.parent)}/{without_extensions(path.name)}",
        text.part and f"{text.part}-split",
        text.task != saved.training.get("task") and text.task,
        text.objective.decodes and beam != DEFAULT_BEAM and f"beam{beam}",
    ]
    return "-".join(part for part in parts if part)


def score_key(saved: SavedModel, text: Text, beam: int) -> str:
    content = survey(text).fingerprint
    if content == saved.training.get("text"):
        log.warning("The model was trained on %s, so these are no held-out scores.", text)
    # The files too: their blank lines count in BLEU, and their names may give the language.
    files = [[path.name, file_fingerprint(path)] for path in text.paths]
    # Stored scores of such files may have been made without it.
    files += [[str(language_of(path))] for path in text.paths if path.suffix in (".bz2", ".xz")]
    return fingerprint([ALGORITHM, content, files, beam if text.objective.decodes else None])
