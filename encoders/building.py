"""Build: run a model over a corpus once, and store its layers."""

import logging
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import featstore
from encoders.config import BuildConfig
from encoders.filling import fill_entry
from encoders.lstm.encoder import LstmEncoder
from encoders.protocol import Encoder
from featstore import Features, Store
from featstore.corpora.columns import parse_columns
from featstore.corpora.source import find_source, last_part
from featstore.errors import NotFoundError
from featstore.layers import LayerChoice, format_layers, parse_layers
from featstore.meta import MetaValue, checked_meta
from featstore.storage.layout import Layout
from featstore.writing.corpus_writer import staged_corpus
from featstore.writing.entry_writer import EntryRequest, write_entry

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class BuildResult:
    model: str
    corpus: str
    layers: list[int]
    """Those asked for. The entry may hold more."""
    sentences: int
    words: int
    encoded_sentences: int
    """0 when everything was stored already."""
    seconds: float
    unknown_share: float | None
    """The share of the corpus's words that a word-level model's vocabulary lacks."""
    features: Features = field(repr=False)


def build(
    store: Store | PathLike | None,
    model: PathLike,
    corpus: PathLike | None = None,
    *,
    train: PathLike | None = None,
    dev: PathLike | None = None,
    test: PathLike | None = None,
    columns: str | Sequence[str] | None = None,
    layers: LayerChoice = None,
    format: str | None = BuildConfig.format,
    dtype: str = BuildConfig.dtype,
    model_name: str | None = None,
    corpus_name: str | None = None,
    meta: Mapping[str, MetaValue] | None = None,
    overwrite: bool = False,
    device: str = BuildConfig.device,
) -> BuildResult:
    """Store the model's layers over the corpus, computing only what the store lacks.

    The arguments are the flags of `featstore build`. The store is made if it does not exist.
    """
    started = time.perf_counter()
    asked = parse_layers(layers)
    meta = checked_meta(meta or {})
    files = {"train": train, "dev": dev, "test": test}
    source = find_source(
        None if corpus is None else Path(corpus).expanduser(),
        {split: Path(path).expanduser() for split, path in files.items() if path is not None},
        None if columns is None else parse_columns(columns),
    )
    folder = Path(model).expanduser()
    config = BuildConfig(
        last_part(folder) if model_name is None else model_name,
        source.name if corpus_name is None else corpus_name,
        format,
        dtype,
        device,
    )
    layout = Layout.at(store.path if isinstance(store, Store) else store)
    layout.exists()  # Refuses a folder that is not a store before the corpus is read.
    encoder: Encoder = LstmEncoder(folder)
    chosen = _existing_layers(asked, config.model_name, len(encoder.widths))
    with staged_corpus(layout, source, config.corpus_name, reuse=not overwrite) as staged:
        for note in staged.record.notes:
            log.info("%s", note)
        for warning in staged.record.warnings:
            log.warning("%s", warning)
        request = EntryRequest(
            model=config.model_name,
            corpus=staged,
            model_fingerprint=encoder.fingerprint,
            description=encoder.description,
            widths=encoder.widths,
            number_words=encoder.number_words,
            layers=chosen,
            format=config.format,
            dtype=config.dtype,
            meta=meta,
            overwrite=overwrite,
        )
        with write_entry(layout, request) as entry:
            encoded = fill_entry(entry, encoder, staged, config.device)
    unknown = entry.audit.get("unknown_words")
    return BuildResult(
        model=config.model_name,
        corpus=config.corpus_name,
        layers=chosen,
        sentences=staged.record.sentences,
        words=staged.record.words,
        encoded_sentences=encoded,
        seconds=round(time.perf_counter() - started, 3),
        unknown_share=None if unknown is None else unknown / staged.record.words,
        features=featstore.open(layout.root).features(config.model_name, config.corpus_name),
    )


def _existing_layers(asked: list[int] | None, model: str, count: int) -> list[int]:
    if absent := [layer for layer in asked or [] if layer >= count]:
        raise NotFoundError(
            f"{model} has no layer {format_layers(absent)}. "
            f"Choose --layers from {format_layers(range(count))}."
        )
    return asked or list(range(count))
