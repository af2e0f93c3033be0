"""Train: from a text to a model folder that `build` accepts."""

import logging
import time
from dataclasses import dataclass, fields, replace
from pathlib import Path

from encoders.batching import memory_explained
from encoders.lstm.folder import SavedModel, read_model
from encoders.text.finding import find_dev_text, find_text
from encoders.text.reading import Text
from encoders.training.data import Data, TrainingText
from encoders.training.identity import Identity
from encoders.training.log import Tally
from encoders.training.settings import TrainConfig
from encoders.training.workspace import Workspace
from featstore.corpus.options import Columns, ReadOptions
from featstore.devices import check_device, resolve_device
from featstore.errors import SettingError, require_extra
from featstore.paths import PathLike, output_path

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


def train(
    source: PathLike,
    out: PathLike,
    *,
    objective: str = TrainConfig.objective,
    recipe: str = TrainConfig.recipe,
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
    seed: int = TrainConfig.seed,
    keep_checkpoints: bool = False,
    overwrite: bool = False,
    device: str = "auto",
) -> TrainResult:
    """Train a word-level model and save it in `out`, or go on with a training that was stopped.

    The arguments are `featstore train`'s flags. None takes the recipe's value.
    """
    arguments, started = locals() | {"sample": sentences}, time.perf_counter()
    settings = {field.name for field in fields(TrainConfig)} - {"objective", "recipe"}
    config = TrainConfig.resolve(objective, recipe, {name: arguments[name] for name in settings})
    check_device(device)
    if config.kind.embeddings_only:
        require_extra("gensim", "skipgram", "The skipgram objective")
    options = ReadOptions(
        columns=columns,
        text_column=text_column,
        split_column=split_column,
        header=header,
        corpus_format=corpus_format,
        encoding=encoding,
    )
    files = find_text(config.kind, source, target, "train", options, config.task)
    config = replace(config, task=files.task)
    dev = None
    if config.epochs and not config.kind.embeddings_only:
        dev = _dev_text(files, source, dev_source, dev_target, options)
    elif dev_source is not None and config.kind.embeddings_only:
        log.warning("Left out, as %s has no use for it: --dev-source.", config.objective)
    text = TrainingText(files, dev, config, dev_was_named=dev_source is not None)
    folder, identity = output_path(out), Identity(config, text.fingerprints)
    tally = _train_unless_saved(Workspace(folder, identity, overwrite), text, identity, device)
    model = read_model(folder)
    if text.languages[0] and not model.vocabularies.source.rules.moses_language:
        log.warning("The model in %s was split at spaces. A new --out would use Moses.", folder)
    same_dev = model.training.get("dev_text") == identity.fingerprints.get("dev_text")
    return TrainResult(
        path=folder,
        sentences=model.training["sentences"],
        words=model.training["words"],
        vocabulary=model.shape.vocabulary,
        train_perplexity=model.training.get("train_perplexity"),
        cached=tally is None,
        seconds=round(time.perf_counter() - started, 3),
        dev_perplexity=model.training.get("dev_perplexity") if same_dev else None,
        unigram_perplexity=model.training.get("unigram_perplexity") if same_dev else None,
        words_per_second=round(tally.words_per_second, 1) if tally and tally.words else None,
        padding=tally.padding_share if tally and tally.words else None,
    )


def _train_unless_saved(
    workspace: Workspace, text: TrainingText, identity: Identity, device: str
) -> Tally | None:
    if workspace.same_model():
        workspace.tidy()
        return None
    advice = "this training. Choose a smaller --batch-size, --max-length or model."
    with workspace.entered() as saved_meanwhile, memory_explained(advice):
        if saved_meanwhile:
            return None
        import torch

        from encoders.training.loop import Training

        device = resolve_device(device, torch.cuda.device_count())
        data = text.numbered_in(workspace.text)
        model = _planned_model(data, identity)
        return Training(model, data, identity.config, workspace, device).run()


def _dev_text(
    train: Text,
    source: PathLike,
    dev_source: PathLike | None,
    dev_target: PathLike | None,
    options: ReadOptions,
) -> Text | None:
    if dev_source is None and dev_target is None:
        return find_dev_text(train, source, options)
    if dev_source is None or (dev_target is None) != (train.target is None):
        raise SettingError("Give --dev-source, and --dev-target if and only if you give --target.")
    return find_text(train.objective, dev_source, dev_target, "dev", options, train.task)


def _planned_model(data: Data, identity: Identity) -> SavedModel:
    config, source, vocabularies = identity.config, data.train.source, data.vocabularies
    shape = config.shape(len(vocabularies.source))
    facts: dict[str, float] = {"sentences": source.sentences, "words": source.words}
    if data.dev and not config.kind.tags:
        facts["unigram_perplexity"] = data.train.target.unigram_perplexity(data.dev.target)
    log.info(
        "Training %s on %s sentences, %s words. Its layers are %s wide.",
        *(config.objective, f"{source.sentences:,}", f"{source.words:,}"),
        ", ".join(map(str, shape.layer_widths)),
    )
    if config.residual and shape.depth == 1:
        log.warning("--residual begins at the second LSTM, so it does nothing at --depth 1.")
    return SavedModel(shape, config.output, vocabularies, identity.of_model | facts)
