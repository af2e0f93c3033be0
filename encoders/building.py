"""Build: run a model over a corpus once, and store its layers."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from inspect import signature
from typing import TYPE_CHECKING, Any

from encoders.config import ModelConfig
from encoders.filling import fill_entry
from encoders.preparing import Arguments, config_of, prepared, source_of
from featstore import Features, Store
from featstore.compute.cluster import Cluster
from featstore.corpus.options import Columns, Given, LabelFiles
from featstore.layers import LayerChoice
from featstore.meta import MetaValue
from featstore.paths import PathLike
from featstore.storage.writing.entries import write_entry
from featstore.storage.writing.options import WriteOptions

if TYPE_CHECKING:
    from distributed import Client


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
    audit: dict[str, int] = field(default_factory=dict)
    """How many words and sentences needed each kind of care."""


def build(
    store: Store | PathLike | None,
    model: Any,
    corpus: Given = None,
    *,
    train: Given = None,
    dev: Given = None,
    test: Given = None,
    labels: LabelFiles = None,
    columns: Columns = None,
    corpus_format: str | None = None,
    encoding: str | None = None,
    text_column: str | None = None,
    split_column: str | None = None,
    header: bool | None = None,
    layers: LayerChoice = None,
    pooling: str = ModelConfig.pooling,
    input: str = ModelConfig.input,
    context: str = ModelConfig.context,
    precision: str = ModelConfig.precision,
    window: int | None = None,
    bos: bool = False,
    language: str | None = None,
    tokenizer: Any = None,
    revision: str | None = None,
    untrained: bool = False,
    seed: int = ModelConfig.seed,
    trust_remote_code: bool = False,
    format: str | None = None,
    dtype: str = WriteOptions.dtype,
    model_name: str | None = None,
    corpus_name: str | None = None,
    meta: Mapping[str, MetaValue] | None = None,
    overwrite: bool = False,
    device: str = ModelConfig.device,
    client: "Client | None" = None,
) -> BuildResult:
    """Store the model's layers over the corpus, computing only what the store lacks.

    The arguments are the flags of `featstore build`. `model` may also be a transformers model
    with its `tokenizer`, a `TappedModel` or an `Encoder`, and the corpus may be lists of words.
    The store is made if it does not exist. With a Dask `client`, its workers do the encoding.
    """
    given, started = dict(locals()), time.perf_counter()
    cluster = Cluster.of(client)
    with prepared(given, *source_of(given)) as ready:
        layout, request, facts, producer = ready
        chosen, staged = request.layers_among(facts.widths), request.corpus
        with write_entry(layout, request, facts) as entry:
            if cluster and entry.missing():
                from encoders.spreading import fill_on  # Dask takes a while to import.

                encoded = fill_on(cluster, entry, model, config_of(given), ready)
            else:
                encoded = fill_entry(entry, producer, staged)
    name, corpus_name = request.model_name, request.corpus_name
    unknown = entry.audit.get("unknown_words")
    return BuildResult(
        model=name,
        corpus=corpus_name,
        layers=chosen,
        sentences=staged.record.sentences,
        words=staged.record.words,
        encoded_sentences=encoded,
        seconds=round(time.perf_counter() - started, 3),
        unknown_share=None if unknown is None else unknown / staged.record.words,
        features=Store(layout).features(name, corpus_name),
        audit=dict(entry.audit),
    )


def arguments_of(*given: Any, **settings: Any) -> Arguments:
    """What `build` would be called with, defaults included."""
    bound = signature(build).bind(*given, **settings)
    bound.apply_defaults()
    return bound.arguments
