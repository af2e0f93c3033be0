"""Evaluate: answers from the model's saved scores, and computes what they lack."""

import logging
import time
from dataclasses import dataclass, field, fields
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from encoders.config import DEFAULT_BEAM
from encoders.evaluation.held_out import default_name, held_out_text, is_whole_corpus, score_key
from encoders.evaluation.scores import find_score, save_score, translations_path
from encoders.lstm.folder import WEIGHTS, SavedModel, read_model
from encoders.opening import holds_transformer
from featstore import Store
from featstore.corpus.folders import name_of
from featstore.corpus.options import Columns, ReadOptions
from featstore.devices import check_device
from featstore.errors import InputError, require_integer
from featstore.fingerprints import file_fingerprint, fingerprint
from featstore.paths import PathLike, last_part
from featstore.spec import plain_scalar
from featstore.storage.layout import Layout
from featstore.storage.records import Record
from featstore.storage.writing.editing import copy_scores
from featstore.store import layout_of

if TYPE_CHECKING:
    from encoders.evaluation.loaded import LoadedModel

log = logging.getLogger(__name__)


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
    beam: int = DEFAULT_BEAM,
    name: str | None = None,
    store: Store | PathLike | None = None,
    model_name: str | None = None,
    corpus_name: str | None = None,
    overwrite: bool = False,
    device: str = "auto",
) -> EvaluateResult:
    """Score a model from `train` on held-out text. The arguments are `featstore evaluate`'s flags.

    The scores are saved with the model, and copied into its entries in the store.
    """
    started, beam, folder = time.perf_counter(), plain_scalar(beam), Path(model).expanduser()
    require_integer("beam", beam, 1)
    check_device(device)
    saved = _read_scorable(folder)
    options = ReadOptions(
        columns=columns,
        text_column=text_column,
        split_column=split_column,
        header=header,
        corpus_format=corpus_format,
        encoding=encoding,
    )
    text = held_out_text(saved, source, target, options, task)
    weights = file_fingerprint(folder / WEIGHTS)

    @cache
    def loaded() -> "LoadedModel":
        from encoders.evaluation.loaded import LoadedModel

        return LoadedModel(folder, saved, weights, device)

    layout = layout_of(store)
    stores_result = saved.objective.tags and is_whole_corpus(source, text, options)
    if store is not None and not stores_result:
        layout.require()  # A mistyped store fails before the work, not after it.
    name, key = name or default_name(saved, text, beam), score_key(saved, text, beam)
    found = find_score(folder, weights, name, key)
    if found is None:
        from encoders.evaluation.texts import score_text

    score, lines = found or score_text(loaded(), saved, text, beam)
    score, result = {"name": name, **score, "key": key}, None
    kept = save_score(folder, weights, score, lines)
    if stores_result:
        from encoders.evaluation.tagging import tagger_entry, tagger_result

        entry = tagger_entry(
            layout,
            folder,
            saved,
            weights,
            corpus=source,
            model_name=model_name or last_part(folder),
            corpus_name=corpus_name or name_of([Path(source).expanduser()], is_whole=True),
            columns=columns,
            corpus_format=corpus_format,
            encoding=encoding,
            text_column=text_column,
            split_column=split_column,
            header=header,
            overwrite=overwrite,
            device=device,
        )
        result = tagger_result(entry, saved, loaded, str(text.task), beam)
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
