"""Train: from a text to a model folder that `build` accepts."""

import logging
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from encoders.models.lstm.folder import SavedModel, read_model
from encoders.spec import TrainSpec
from encoders.training.dataset import Dataset, TrainingText
from encoders.training.files import find_dev_text, find_text
from encoders.training.workspace import Workspace
from featstore.compute.devices import memory_explained, resolve_device
from featstore.corpus.options import Columns, ReadOptions
from featstore.errors import require_extra
from featstore.paths import PathLike, output_path

if TYPE_CHECKING:
    from encoders.training.trainer import StepStats

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainResult:
    path: Path
    sentences: int
    words: int
    vocabulary: int
    train_perplexity: float | None
    """Over the last epoch, with dropout on. None for an untrained model and for skipgram."""
    cached: bool
    """The folder held a model from the same text and settings, so nothing was trained."""
    seconds: float
    dev_perplexity: float | None = None
    """Of the saved weights."""
    words_per_second: float | None = None
    """Predicted words, over the training steps alone. None where nothing was trained."""
    padding: float | None = None
    """The share of the batches that was padding."""
    unigram_perplexity: float | None = None
    """On the dev text, of word counts alone. A model that has learned anything is below it."""
    epochs: int | None = None
    """How many were begun."""
    converged: bool | None = None
    """Whether the dev loss ended the training, and not `epochs`. None for the linear schedule."""


def train(
    source: PathLike,
    out: PathLike,
    *,
    objective: str = TrainSpec.objective,
    recipe: str = TrainSpec.recipe,
    target: PathLike | None = None,
    dev_source: PathLike | None = None,
    dev_target: PathLike | None = None,
    columns: Columns = None,
    corpus_format: str | None = None,
    encoding: str | None = None,
    text_column: str | None = None,
    split_column: str | None = None,
    header: bool | None = None,
    task: str | None = None,
    tokenize: str | None = None,
    truecase: bool | None = None,
    source_language: str | None = None,
    target_language: str | None = None,
    cut_lines: bool | None = None,
    vocab_size: int | None = None,
    sentences: int | None = None,
    first: int | None = None,
    max_length: int | None = None,
    depth: int | None = None,
    width: int | None = None,
    embedding_width: int | None = None,
    bidirectional: bool | None = None,
    residual: bool | None = None,
    decoder_depth: int | None = None,
    decoder_width: int | None = None,
    attention: bool | None = None,
    input_feeding: bool | None = None,
    softmax: str | None = None,
    init: str | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    optimizer: str | None = None,
    learning_rate: float | None = None,
    schedule: str | None = None,
    min_learning_rate: float | None = None,
    validate_every: int | None = None,
    keep: str | None = None,
    dropout: float | None = None,
    precision: str | None = None,
    seed: int = TrainSpec.seed,
    keep_checkpoints: bool = TrainSpec.keep_checkpoints,
    overwrite: bool = TrainSpec.overwrite,
    device: str = TrainSpec.device,
) -> TrainResult:
    """Train a word-level model and save it in `out`, or go on with a training that was stopped.

    The arguments are `featstore train`'s flags. None takes the recipe's value.
    """
    started = time.perf_counter()
    spec = TrainSpec.resolve(
        objective,
        recipe,
        reading=ReadOptions(
            columns=columns,
            text_column=text_column,
            split_column=split_column,
            header=header,
            corpus_format=corpus_format,
            encoding=encoding,
        ),
        task=task,
        tokenize=tokenize,
        truecase=truecase,
        source_language=source_language,
        target_language=target_language,
        cut_lines=cut_lines,
        vocab_size=vocab_size,
        sentences=sentences,
        first=first,
        max_length=max_length,
        depth=depth,
        width=width,
        embedding_width=embedding_width,
        bidirectional=bidirectional,
        residual=residual,
        decoder_depth=decoder_depth,
        decoder_width=decoder_width,
        attention=attention,
        input_feeding=input_feeding,
        softmax=softmax,
        init=init,
        epochs=epochs,
        batch_size=batch_size,
        optimizer=optimizer,
        learning_rate=learning_rate,
        schedule=schedule,
        min_learning_rate=min_learning_rate,
        validate_every=validate_every,
        keep=keep,
        dropout=dropout,
        precision=precision,
        seed=seed,
        keep_checkpoints=keep_checkpoints,
        overwrite=overwrite,
        device=device,
    )
    if spec.kind.embeddings_only:
        require_extra("gensim", "skipgram", "The skipgram objective")
    files = find_text(spec.kind, source, target, "train", spec.reading, spec.task)
    spec, dev = replace(spec, task=files.task), None
    if spec.epochs and not spec.kind.embeddings_only:
        dev = find_dev_text(files, source, dev_source, dev_target, spec.reading)
    elif dev_source is not None and spec.kind.embeddings_only:
        log.warning("Left out, as %s has no use for it: --dev-source.", spec.objective)
    text = TrainingText(files, dev, spec, dev_was_named=dev_source is not None)
    folder = output_path(out)
    stats = _train_unless_saved(Workspace(folder, spec, text.fingerprints), text, spec)
    model = read_model(folder)
    if text.languages[0] and not model.vocabularies.source.rules.moses_language:
        log.warning("The model in %s was split at spaces. A new --out would use Moses.", folder)
    same_dev = model.training.get("dev_text") == text.fingerprints.get("dev_text")
    return TrainResult(
        path=folder,
        sentences=model.training["sentences"],
        words=model.training["words"],
        vocabulary=model.shape.vocabulary,
        train_perplexity=model.training.get("train_perplexity"),
        cached=stats is None,
        seconds=round(time.perf_counter() - started, 3),
        dev_perplexity=model.training.get("dev_perplexity") if same_dev else None,
        unigram_perplexity=model.training.get("unigram_perplexity") if same_dev else None,
        words_per_second=round(stats.words_per_second, 1) if stats and stats.words else None,
        epochs=model.training.get("epochs_run"),
        converged=model.training.get("converged"),
        padding=stats.padding_share if stats and stats.words else None,
    )


def _train_unless_saved(
    workspace: Workspace, text: TrainingText, spec: TrainSpec
) -> "StepStats | None":
    if workspace.same_model():
        workspace.tidy()
        return None
    advice = "this training. Choose a smaller --batch-size, --max-length or model."
    with workspace.entered() as saved_meanwhile, memory_explained(advice):
        if saved_meanwhile:
            return None
        import torch

        from encoders.training.trainer import TrainingLoop

        device = resolve_device(spec.device, torch.cuda.device_count())
        data = text.numbered_in(workspace.text)
        model = _planned_model(data, spec, workspace.identity)
        return TrainingLoop(model, data, spec, workspace, device).run()


def _planned_model(data: Dataset, spec: TrainSpec, identity: dict[str, Any]) -> SavedModel:
    source, vocabularies = data.train.source, data.vocabularies
    shape = spec.shape(len(vocabularies.source))
    facts: dict[str, float] = {"sentences": source.sentences, "words": source.words}
    if data.dev and not spec.kind.tags:
        facts["unigram_perplexity"] = data.train.target.unigram_perplexity(data.dev.target)
    log.info(
        "Training %s on %s sentences, %s words. Its layers are %s wide.",
        *(spec.objective, f"{source.sentences:,}", f"{source.words:,}"),
        ", ".join(map(str, shape.layer_widths)),
    )
    if spec.residual and shape.depth == 1:
        log.warning("--residual begins at the second LSTM, so it does nothing at --depth 1.")
    return SavedModel(shape, spec.output, vocabularies, identity | facts)
