"""Train: from a text to a model folder that `build` accepts."""

import logging
import os
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from encoders.config import TrainConfig
from encoders.folders import CONFIG
from encoders.lstm.folder import FILES, SavedModel, Shape, read_model, write_model
from encoders.lstm.vocabulary import Vocabulary
from encoders.training.text import number_text, summarize, training_files
from featstore.corpora.columns import parse_columns
from featstore.devices import check_device
from featstore.errors import ConflictError, FeatstoreError, listed

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainResult:
    path: Path
    sentences: int
    words: int
    vocabulary: int
    train_perplexity: float | None
    """Over the last epoch, with dropout on. None for an untrained model."""
    cached: bool
    """The folder held a model from the same text and settings, so nothing was trained."""
    seconds: float


def train(
    source: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    objective: str = TrainConfig.objective,
    columns: str | Sequence[str] | None = None,
    depth: int = TrainConfig.depth,
    width: int = TrainConfig.width,
    vocab_size: int = TrainConfig.vocab_size,
    epochs: int = TrainConfig.epochs,
    learning_rate: float | None = TrainConfig.learning_rate,
    dropout: float = TrainConfig.dropout,
    seed: int = TrainConfig.seed,
    overwrite: bool = False,
    device: str = "auto",
) -> TrainResult:
    """Train a word-level LSTM and save it in `out`. The arguments are `featstore train`'s flags."""
    started = time.perf_counter()
    config = TrainConfig(objective, depth, width, vocab_size, epochs, learning_rate, dropout, seed)
    check_device(device)
    folder = Path(out).expanduser()
    files = training_files(
        Path(source).expanduser(), None if columns is None else parse_columns(columns)
    )
    text = summarize(files)
    words = text.counts.total()
    log.info(
        "Read %s as %s: %s sentences, %s words.",
        *(listed(file.path.name for file in files), files[0].describe()),
        *(f"{text.sentences:,}", f"{words:,}"),
    )
    recipe = {
        **asdict(config),
        "learning_rate": config.peak_learning_rate,
        "text": text.fingerprint,
    }
    model = _same_model(folder, recipe, overwrite)
    cached = model is not None
    if model is None:
        vocabulary = Vocabulary.of_commonest(text.counts, config.vocab_size)
        shape = Shape(len(vocabulary), config.depth, config.width)
        # Beside the output, so that a place that cannot be written fails now and not in an hour.
        with tempfile.TemporaryFile(dir=next(p for p in _upwards(folder) if p.exists())) as scratch:
            from encoders.training.loop import fit_weights

            ids = number_text(files, vocabulary, scratch)
            weights, perplexity = fit_weights(
                shape, ids, text.counts_by_id(vocabulary), config, device
            )
        facts = {"sentences": text.sentences, "words": words, "train_perplexity": perplexity}
        model = SavedModel(shape, vocabulary, recipe | facts)
        if not _same_model(folder, recipe, overwrite):  # Another run may have saved one since.
            write_model(folder, model, weights)
    return TrainResult(
        path=folder,
        sentences=text.sentences,
        words=words,
        vocabulary=len(model.vocabulary),
        train_perplexity=model.training.get("train_perplexity"),
        cached=cached,
        seconds=round(time.perf_counter() - started, 3),
    )


def _upwards(folder: Path) -> list[Path]:
    return [folder, *folder.absolute().parents]


def _same_model(folder: Path, recipe: dict[str, Any], overwrite: bool) -> SavedModel | None:
    """The folder's model if it was trained this way. Raises if saving there would lose anything."""
    if folder.exists() and not folder.is_dir():
        raise ConflictError(f"{folder} is a file. Name a folder with --out.")
    if not any((folder / name).exists() for name in FILES):
        return None
    try:
        model = read_model(folder)
    except FeatstoreError:
        problem = f"a {CONFIG}, vocabulary or weights of some other kind"
    else:
        changed = [key for key, value in recipe.items() if model.training.get(key) != value]
        if not changed:
            return model
        problem = f"another model (changed: {listed(changed)})"
    if not overwrite:
        raise ConflictError(f"{folder} holds {problem}. Choose a new --out, or pass --overwrite.")
    return None
