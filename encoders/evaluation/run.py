"""Evaluate: answers from the model's saved scores, and computes what they lack."""

import logging
import time
from dataclasses import dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from encoders.models.folders import holds_transformer
from encoders.models.lstm.folder import (
    WEIGHTS,
    SavedModel,
    find_score,
    read_model,
    save_score,
    translations_path,
)
from encoders.spec import EvaluateSpec
from encoders.training.files import TextFiles, files_of, find_text
from encoders.training.preprocessing import language_of, looks_of
from featstore import Store
from featstore.corpus.files import without_extensions
from featstore.corpus.options import Columns, ReadOptions
from featstore.errors import InputError, SettingError
from featstore.fingerprints import file_fingerprint, fingerprint
from featstore.paths import PathLike, last_part
from featstore.storage.layout import Layout
from featstore.storage.records import Record
from featstore.storage.writing.entries import copy_scores
from featstore.store import layout_of

if TYPE_CHECKING:
    from encoders.evaluation.scoring import LoadedModel


log = logging.getLogger(__name__)

ALGORITHM = 1
"""Raise it when the same model and text would give other scores."""


@dataclass(frozen=True)
class EvaluateResult:
    name: str
    """The test text's, under which the scores are saved."""
    sentences: int
    words: int
    """On the side that is predicted."""
    unknown_share: float
    """Of those words. Each counts as the one unknown word, which flatters the perplexity."""
    perplexity: float
    cached: bool
    seconds: float
    forward_perplexity: float | None = None
    backward_perplexity: float | None = None
    bleu: float | None = None
    signature: str | None = None
    beam: int | None = None
    accuracy: float | None = None
    translations: list[str] | None = field(default=None, repr=False)
    """Any decoder's output, line for line."""
    translations_path: Path | None = None
    entries: list[str] = field(default_factory=list)
    """Those of the store that now show the scores."""
    result: dict[str, Any] | None = None
    """A word2tag model's, as `featstore probe --json` prints one."""


def evaluate(
    model: PathLike,
    source: PathLike,
    target: PathLike | None = None,
    *,
    columns: Columns = None,
    corpus_format: str | None = None,
    encoding: str | None = None,
    text_column: str | None = None,
    split_column: str | None = None,
    header: bool | None = None,
    task: str | None = None,
    beam: int = EvaluateSpec.beam,
    name: str | None = None,
    store: Store | PathLike | None = None,
    model_name: str | None = None,
    corpus_name: str | None = None,
    overwrite: bool = EvaluateSpec.overwrite,
    device: str = EvaluateSpec.device,
) -> EvaluateResult:
    """Score a model from `train` on held-out text. The arguments are `featstore evaluate`'s flags.

    The scores are saved with the model, and copied into its entries in the store.
    """
    started, folder = time.perf_counter(), Path(model).expanduser()
    spec = EvaluateSpec.parse(
        columns=columns,
        text_column=text_column,
        split_column=split_column,
        header=header,
        corpus_format=corpus_format,
        encoding=encoding,
        task=task,
        beam=beam,
        name=name,
        model_name=model_name,
        corpus_name=corpus_name,
        overwrite=overwrite,
        device=device,
    )
    saved = _read_scorable(folder)
    text = _held_out_text(saved, source, target, spec)
    weights = file_fingerprint(folder / WEIGHTS)

    @cache
    def loaded() -> "LoadedModel":
        from encoders.evaluation.scoring import LoadedModel

        return LoadedModel(folder, saved, weights, spec.device)

    layout = layout_of(store)
    stores_result = saved.objective.tags and _is_whole_corpus(source, text, spec.reading)
    if store is not None and not stores_result:
        layout.require()  # A mistyped store fails before the work, not after it.
    name = spec.name or _default_name(saved, text, spec.beam)
    key = _score_key(saved, text, spec.beam)
    found = find_score(folder, weights, name, key)
    score, lines = found or loaded().score(text, spec.beam)
    score, result = {"name": name, **score, "key": key}, None
    kept = save_score(folder, weights, score, lines)
    if stores_result:
        from encoders.evaluation.tagging import tagger_entry, tagger_result

        entry = tagger_entry(layout, folder, saved, weights, source, spec)
        result = tagger_result(entry, saved, loaded, str(text.task), spec.beam)
    shown = {each.name for each in fields(EvaluateResult)} - {"translations"}
    return EvaluateResult(
        **{field: value for field, value in score.items() if field in shown},
        cached=found is not None,
        translations=lines,
        translations_path=translations_path(folder, name) if lines and (kept or found) else None,
        entries=_copy_into_entries(layout, saved, weights, kept or score),
        result=result,
        seconds=round(time.perf_counter() - started, 3),
    )


def _read_scorable(folder: Path) -> SavedModel:
    if holds_transformer(folder):
        raise InputError(f"{folder} is a transformer. Name a model saved by featstore train.")
    saved = read_model(folder)
    if saved.objective.embeddings_only:
        raise InputError(f"{folder} is a skipgram model, which has no score. Build and probe it.")
    return saved


def _copy_into_entries(layout: Layout, saved: SavedModel, weights: str, score: Record) -> list[str]:
    # Untrained models of one shape and seed have the same weights.
    model = {"weights": weights, "vocabulary": fingerprint(saved.vocabularies.source.words)}
    try:
        return copy_scores(layout.local(), model, [score]) if layout.exists() else []
    except OSError as error:
        log.warning("The scores are not copied into %s: %s", layout, error)
        return []


def _held_out_text(
    saved: SavedModel, source: PathLike, target: PathLike | None, spec: EvaluateSpec
) -> TextFiles:
    if spec.task is not None and not saved.objective.tags:
        raise SettingError(f"--task does not apply to {saved.objective.name}. Leave it out.")
    task = spec.task or saved.training.get("task")
    text = find_text(saved.objective, source, target, "test", spec.reading, task)
    if text.part:
        log.warning("Only %s is scored. For all of a file, put test in its name.", text)
    moses = saved.vocabularies.moses_languages
    for path, look, tokenises in zip(text.paths, looks_of(text), moses, strict=False):
        expected = "raw" if tokenises else "tokenised"
        if look not in (None, expected):
            log.warning("%s looks %s, but the model expects %s text.", path.name, look, expected)
    return replace(text, cuts_lines=saved.training.get("cut_lines", True) and not moses[0])


def _is_whole_corpus(source: PathLike, text: TextFiles, options: ReadOptions) -> bool:
    """Whether `text` is the test split of what a build would store."""
    path = Path(source).expanduser()
    if text.part or (path.is_dir() and files_of(path, "test", options)):
        return True
    log.warning("No result is stored. For that, name a whole labelled corpus with --corpus.")
    return False


def _default_name(saved: SavedModel, text: TextFiles, beam: int) -> str:
    """With the folder, since most test files are called test."""
    path = text.paths[-1]
    parts = [
        f"{last_part(path.parent)}/{without_extensions(path.name)}",
        text.part and f"{text.part}-split",
        text.task != saved.training.get("task") and text.task,
        text.objective.decodes and beam != EvaluateSpec.beam and f"beam{beam}",
    ]
    return "-".join(part for part in parts if part)


def _score_key(saved: SavedModel, text: TextFiles, beam: int) -> str:
    content = text.summary.fingerprint
    if content == saved.training.get("text"):
        log.warning("The model was trained on %s, so these are no held-out scores.", text)
    # The files too: their blank lines count in BLEU, and their names may give the language.
    files = [[path.name, file_fingerprint(path)] for path in text.paths]
    # Stored scores of such files may have been made without it.
    files += [[str(language_of(path))] for path in text.paths if path.suffix in (".bz2", ".xz")]
    return fingerprint([ALGORITHM, content, files, beam if text.objective.decodes else None])
